package ledger

import (
	"strings"
	"testing"

	"github.com/berth/berth/gpu"
	"github.com/berth/berth/messages"
)

var (
	first  = messages.AttemptID{Task: "first", Number: 1}
	second = messages.AttemptID{Task: "second", Number: 1}
	four   = []gpu.GPU{{UUID: "a"}, {UUID: "b"}, {UUID: "c"}, {UUID: "d"}}
)

func lowest(free []gpu.GPU, count int) []gpu.GPU { return free[:count] }

// owners gives the first letter of each GPU's owner.
func owners(l *Ledger) string {
	var text strings.Builder
	for _, g := range four {
		owner, _ := l.Owner(g.UUID)
		text.WriteByte((owner.Task + "-")[0])
	}
	return text.String()
}

func TestEachChangeIsAllOrNothing(t *testing.T) {
	l := New()
	count := func(owner messages.AttemptID, n int) error {
		_, err := l.Allocate(owner, n, four, lowest)
		return err
	}
	for i, step := range []struct {
		do            func() error
		error, owners string
	}{
		{func() error { return count(first, 2) }, "", "ff--"},
		{func() error { return count(second, 3) }, "Requested 3 gpus but only 2 available", "ff--"},
		{func() error { return count(second, 0) }, "", "ff--"},
		{func() error { return l.AllocateSet(second, []string{"d", "b"}) }, "gpus { b } are not available", "ff--"},
		{func() error { return l.AllocateSet(second, []string{"d"}) }, "", "ff-s"},
		{func() error { return l.Deallocate(first, []string{"a", "c", "d"}) }, "gpus { c, d } are not allocated to first.1", "ff-s"},
		{func() error { return l.Deallocate(first, []string{"a", "b"}) }, "", "---s"},
		{func() error { return count(second, 1) }, "", "s--s"},
		{func() error { return l.Deallocate(first, []string{"a", "b"}) }, "gpus { a, b } are not allocated to first.1", "s--s"},
	} {
		got := ""
		if err := step.do(); err != nil {
			got = err.Error()
		}
		if got != step.error || owners(l) != step.owners {
			t.Fatalf("step %d gave %q and owners %s, want %q and %s", i, got, owners(l), step.error, step.owners)
		}
	}
}
