package main

import (
	"context"
	"fmt"
	"time"

	"github.com/berth/berth/cmd/berth/internal/e2e/rig"
	"github.com/berth/berth/messages/berthv1"
)

// measureRestart times a full node from the old daemon's SIGTERM until the new
// one has accepted a task, which needs its store, its tasks' actors and its queue.
func measureRestart(ctx context.Context, b *bench) []result {
	n, running, queued := b.startNode(ctx), b.size(100, 1), b.size(10_000, 3)
	n.startSleepers(ctx, running)
	waiting := shellTask(1, "true")
	model := n.launch(ctx, waiting)
	n.expect(ctx, running, 1)
	n.multiply(ctx, model, queued-1)
	n.expect(ctx, running, queued)

	p, unlimited := newProfile("Restart"), n.as(admin) // A user can't queue so many.
	berth := func() float64 {
		began := time.Now()
		n.Daemon.Stop()
		stopped := time.Now()
		n.Start(ctx)
		answered := time.Now()
		id := unlimited.launch(ctx, waiting)
		took := time.Since(began)
		p.add(sideBerth, began, []moment{{"Stop the old daemon", stopped}, {"Start the new one, until it answers", answered}, {"Accept a task", began.Add(took)}})
		rig.Check(n.API.Remove(ctx, id, true))
		n.expect(ctx, running, queued)
		rig.Check(rig.Pause(ctx, time.Second+4*rest)) // for the daemon's garbage collector, which would slow docker
		return milliseconds(took)
	}
	samples := b.interleave(ctx, 10, berth, func() float64 { return timeCommand(n.dockerRun()) })
	what := fmt.Sprintf("Restart, with %d running and %d queued", running, queued)
	return []result{{what: what, unit: "ms", berth: samples[0], peerName: "`docker run --rm`", peer: samples[1], atMost: 1.5, profile: p}}
}

// expect waits until just so many tasks run, and just so many have a place in the queue.
func (n node) expect(ctx context.Context, running, queued int) {
	rig.Check(rig.Until(ctx, rest, func() error {
		tasks, err := n.API.Tasks(ctx, false)
		var runs, waits int
		for _, task := range tasks {
			if task.GetState() == berthv1.TaskRunning {
				runs++
			} else if task.GetQueuePosition() > 0 {
				waits++
			}
		}
		if err == nil && (runs != running || waits != queued) {
			return fmt.Errorf("%d tasks run and %d are queued, not %d and %d", runs, waits, running, queued)
		}
		return err
	}))
}
