package actors

import (
	"context"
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
	every(orphanInterval, "destroy orphans", func() error { return n.sweep(ctx, c) })

	select {
	case <-ctx.Done():
	case <-c.system.Done():
	}
	cancel()
	chores.Wait()
}

// collect removes ended tasks, oldest first.
func (n *Node) collect(ctx context.Context, c *crew, now time.Time) error {
	roomy := !n.diskIsTight()
	expired := func(ending store.Ending) bool { return now.Sub(ending.At) >= n.config.KeepFor }
	crowded := func(ending store.Ending) bool { return ending.Newer >= n.config.KeepCount }
	endings, err := n.store.Endings(func(ending store.Ending) bool {
		return now.Sub(ending.At) >= minKeep && (expired(ending) || crowded(ending) || !roomy)
	})
	if err != nil {
		return err
	}
	var removals errgroup.Group
	removals.SetLimit(parallelism)
	for _, ending := range endings {
		if !expired(ending) && (ending.OfArray || !crowded(ending)) {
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
