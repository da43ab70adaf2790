package actors

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/messages"
)

// engineTimeout bounds what the node waits for outside a task's own steps.
const engineTimeout = 30 * time.Second

// An ownership is a test of whether a task owns an attempt.
type ownership func(context.Context, *crew, messages.AttemptID) (bool, error)

// destroyOrphans destroys this instance's containers and cgroups that no task
// owns. It fails only if an orphan might still hold a GPU.
func (n *Node) destroyOrphans(ctx context.Context, c *crew, isOwned ownership) error {
	listing, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	cgroups, err := n.isolator.Attempts(listing)
	if err != nil {
		return fmt.Errorf("list the tasks' cgroups: %w", err)
	}
	// Whatever runs has a cgroup, so an engine that is down hides no GPU.
	containers, err := n.executor.Containers(listing)
	if err != nil && ctx.Err() == nil {
		c.Log.Warn("could not look for orphaned containers", "error", err)
	}

	var work errgroup.Group
	work.SetLimit(parallelism)
	seen := map[messages.AttemptID]bool{}
	for _, attempt := range append(cgroups, containers...) {
		if seen[attempt] || c.spared.has(attempt) {
			continue
		}
		seen[attempt] = true
		work.Go(func() error {
			if owned, err := isOwned(ctx, c, attempt); owned || err != nil {
				return err
			}
			return n.destroyOrphan(ctx, c, attempt)
		})
	}
	return work.Wait()
}

func (n *Node) destroyOrphan(ctx context.Context, c *crew, attempt messages.AttemptID) error {
	c.Log.Warn("destroying a container or cgroup that no task owns", "attempt", attempt.String())
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	if err := errors.Join(n.executor.Fence(ctx, attempt), c.Isolation.Revoke(ctx, attempt), c.Isolation.Drain(ctx, attempt)); err != nil {
		return fmt.Errorf("destroy the orphan %s, which may hold GPUs: %w; a process that won't die is often stuck in the driver, and needs a GPU reset or a reboot", attempt, err)
	}
	err := n.executor.RemoveContainer(ctx, attempt)
	if err == nil {
		err = c.Isolation.Destroy(ctx, attempt)
	}
	if err != nil {
		c.Log.Warn("could not remove a dead orphan; will try again", "attempt", attempt.String(), "error", err)
	}
	return nil
}

// launched is the test of ownership while no task has an actor. What was made
// for a launch that never reached its record is rolled back with the orphans.
func (n *Node) launched(ctx context.Context, c *crew, attempt messages.AttemptID) (bool, error) {
	record, err := n.store.Get(attempt.Task)
	if errors.Is(err, store.ErrNotFound) {
		return false, nil
	}
	if err != nil || !owns(record, attempt) || !record.Facts.Attempt.Launched {
		return false, err
	}
	if facts := record.Facts.Attempt; facts.Released && !facts.Ran() {
		c.killLateStart(ctx, attempt)
	}
	return true, nil
}

// sweep destroys orphans while tasks are being launched. A node keeps the
// containers of many ended tasks, so it looks at each of those only until it is spent.
func (n *Node) sweep(ctx context.Context, c *crew) error {
	var mu sync.Mutex
	before, spent := c.spent, map[messages.AttemptID]bool{}
	c.spent = spent
	return n.destroyOrphans(ctx, c, func(ctx context.Context, c *crew, attempt messages.AttemptID) (bool, error) {
		if !before[attempt] {
			record, err := c.supervisor.Record(ctx, attempt.Task)
			if errors.Is(err, store.ErrNotFound) {
				return false, nil
			}
			if err != nil || !owns(record, attempt) {
				return false, err
			}
			if facts := record.Facts.Attempt; !facts.Released || !c.killLateStart(ctx, attempt) || !facts.Ran() {
				return true, nil
			}
		}
		mu.Lock()
		defer mu.Unlock()
		spent[attempt] = true
		return true, nil
	})
}

// killLateStart is for an attempt that has been released. A start that hung in
// the engine may have landed since, with no GPUs.
func (c *crew) killLateStart(ctx context.Context, attempt messages.AttemptID) (empty bool) {
	draining, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	err := c.Isolation.Drain(draining, attempt)
	if err != nil && ctx.Err() == nil {
		c.Log.Warn("could not kill what is left of an ended task", "task", attempt.Task, "error", err)
	}
	return err == nil
}

func owns(record store.Record, attempt messages.AttemptID) bool {
	return record.AttemptID() == attempt && !record.Facts.Attempt.Removed
}
