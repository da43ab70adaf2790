package actors

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/berth/berth/actors/internal/store"
)

const (
	collectInterval = 5 * time.Second
	orphanInterval  = 30 * time.Second
	// minKeep lets a client that is attached read the task's end and its last output.
	minKeep = 10 * time.Second

	// The disk is under pressure when less than both of these is free.
	pressureShare = 0.05
	pressureBytes = 2 << 30
)

// tidy applies the policy, collects ended tasks and destroys orphans, until ctx or the crew ends.
func (n *Node) tidy(ctx context.Context, c *crew) {
	ctx, cancel := context.WithCancel(ctx)
	var chores sync.WaitGroup
	every := func(interval time.Duration, name string, chore func() error) {
		chores.Go(func() {
			for ticks := time.Tick(interval); ; {
				select {
				case <-ctx.Done():
					return
				case <-ticks:
				}
				if err := chore(); err != nil && ctx.Err() == nil {
					c.Log.Warn("could not "+name+"; will try again", "error", err)
				}
			}
		})
	}
	chores.Go(func() { n.govern(ctx, c) })
	every(collectInterval, "collect ended tasks", func() error { return n.collect(ctx, c, time.Now()) })
	every(collectInterval, "free the GPUs of orphans that have ended", func() error { return n.burySpared(ctx, c) })
	every(orphanInterval, "destroy orphans", func() error { return n.destroyOrphans(ctx, c, n.current) })

	select {
	case <-ctx.Done():
	case <-c.system.Done():
	}
	cancel()
	chores.Wait()
}

// collect removes ended tasks, oldest first.
func (n *Node) collect(ctx context.Context, c *crew, now time.Time) error {
	endings, err := n.store.Endings()
	if err != nil {
		return err
	}
	var removals errgroup.Group
	removals.SetLimit(parallelism)
	// An array counts as one, so that a sweep doesn't push out everyone's results.
	counted := len(slices.DeleteFunc(slices.Clone(endings), func(e store.Ending) bool { return e.OfArray }))
	roomy := !n.diskIsTight()
	for _, ending := range endings {
		surplus := !ending.OfArray && counted > n.config.KeepCount
		if !ending.OfArray {
			counted--
		}
		age := now.Sub(ending.At)
		if age < minKeep {
			break
		}
		if age < n.config.KeepFor && !surplus {
			if !roomy {
				// One at a time, so that no more go than the disk needs.
				_ = removals.Wait() // The last Wait returns its error too.
				roomy = !n.diskIsTight()
			}
			if roomy {
				continue
			}
			c.Log.Warn("collecting an ended task early, since the disk is nearly full", "task", ending.Task)
		}
		removals.Go(func() error { return c.supervisor.Discard(ctx, ending.Task) })
	}
	return removals.Wait()
}

func (n *Node) diskIsTight() bool {
	var disk unix.Statfs_t
	if err := unix.Statfs(n.config.WorkDir, &disk); err != nil {
		return false
	}
	free := float64(disk.Bavail)
	return free < pressureShare*float64(disk.Blocks) && free*float64(disk.Bsize) < pressureBytes
}
