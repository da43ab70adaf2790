package actors

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"

	"github.com/berth/berth/actors/internal/schedule"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/messages"
)

// spared are the orphans that are left running, with the GPUs that each can open.
type spared struct {
	mu   sync.Mutex
	gpus map[messages.AttemptID][]string
}

func (s *spared) all() map[messages.AttemptID][]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.gpus)
}

func (s *spared) has(attempt messages.AttemptID) bool {
	_, found := s.all()[attempt]
	return found
}

func (s *spared) drop(attempt messages.AttemptID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.gpus, attempt)
}

// withhold keeps their GPUs from the scheduler.
func (s *spared) withhold(view schedule.View) schedule.View {
	view.Withheld = map[string]string{}
	for attempt, uuids := range s.all() {
		for _, uuid := range uuids {
			view.Withheld[uuid] = fmt.Sprintf("held by the container berth-%s, which no task owns and --docker-kill-orphans=false leaves running", attempt)
		}
	}
	return view
}

// spareOrphans finds what runs and has no record, before the crew serves. An attempt
// of a task that does have one is not spared, since the task will need its name.
func (n *Node) spareOrphans(ctx context.Context, c *crew) error {
	if !n.config.SpareOrphans {
		return nil
	}
	attempts, err := n.isolator.Attempts(ctx)
	if err != nil {
		return fmt.Errorf("list the tasks' cgroups: %w", err)
	}
	c.spared.gpus = map[messages.AttemptID][]string{}
	for _, attempt := range attempts {
		if _, err := n.store.Get(attempt.Task); !errors.Is(err, store.ErrNotFound) {
			continue
		}
		uuids, alive, err := n.isolator.Holding(attempt)
		if err != nil {
			return fmt.Errorf("see whether the orphan %s runs: %w", attempt, err)
		}
		if alive {
			c.Log.Warn("leaving a container that no task owns; its GPUs are out of use until it ends", "attempt", attempt.String(), "gpus", uuids)
			c.spared.gpus[attempt] = uuids
		}
	}
	return nil
}

// burySpared frees the GPUs of those that have ended.
func (n *Node) burySpared(ctx context.Context, c *crew) (failures error) {
	for attempt := range c.spared.all() {
		_, alive, err := n.isolator.Holding(attempt)
		if err == nil && !alive {
			if err = n.destroyOrphan(ctx, c, attempt); err == nil {
				c.spared.drop(attempt)
			}
		}
		failures = errors.Join(failures, err)
	}
	return failures
}
