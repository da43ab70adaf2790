package actors

import (
	"context"
	"errors"
	"testing"

	"github.com/berth/berth/actors/internal/isolation"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// A stubborn isolator counts its drains, and fails the first.
type stubborn struct {
	isolation.Isolator
	drains int
}

func (s *stubborn) Drain(ctx context.Context, attempt messages.AttemptID) error {
	if s.drains++; s.drains == 1 {
		return errors.New("pid 7 will not die")
	}
	return s.Isolator.Drain(ctx, attempt)
}

func TestTheSweepLeavesAnEndedTaskAloneOnceItHasFoundItEmpty(t *testing.T) {
	r := newRig(t)
	id := r.launch(t, "true")
	r.await(t, id, in(berthv1.TaskFinished))

	// A crew of its own keeps the node's sweeps out of the count.
	nodes, counter := r.crew.Load(), &stubborn{Isolator: r.isolator}
	c := &crew{supervisor: nodes.supervisor, Env: nodes.Env}
	c.Isolation = isolation.Spawn(nodes.system, counter)
	for range 4 {
		must(t, r.sweep(t.Context(), c))
	}
	if counter.drains != 2 {
		t.Errorf("four sweeps drained it %d times", counter.drains)
	}

	must(t, r.Remove(t.Context(), root, id, false))
	if must(t, r.sweep(t.Context(), c)); len(c.spent) > 0 {
		t.Errorf("the sweep remembers %v", c.spent)
	}
}
