package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/berth/berth/messages/berthv1"
)

// measureRestart times a full node from the old daemon's SIGTERM until the new
// one has accepted a task, which needs its store, its tasks' actors and its queue.
func measureRestart(ctx context.Context, r *rig) ([]result, error) {
	running, queued := r.size(100, 1), r.size(10_000, 3)
	n, err := r.startNode(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := n.startSleepers(ctx, running); err != nil {
		return nil, err
	}
	waiting := shellTask(1, "true")
	model, err := n.api.Launch(ctx, waiting)
	if err != nil {
		return nil, err
	}
	if err := n.expect(ctx, running, 1); err != nil {
		return nil, err
	}
	if err := n.multiply(ctx, model.GetId(), queued-1); err != nil {
		return nil, err
	}
	if err := n.expect(ctx, running, queued); err != nil {
		return nil, err
	}

	p := newProfile("Restart")
	berth := func(ctx context.Context) (float64, error) {
		began := time.Now()
		n.daemon.stop()
		stopped := time.Now()
		if err := n.start(ctx); err != nil {
			return 0, err
		}
		answered := time.Now()
		task, err := n.api.Launch(ctx, waiting)
		took := time.Since(began)
		if err != nil {
			return 0, err
		}
		p.add(sideBerth, began, []moment{{"Stop the old daemon", stopped}, {"Start the new one, until it answers", answered}, {"Accept a task", began.Add(took)}})
		// The long rest is for the daemon's garbage collector, which would slow docker.
		return milliseconds(took), errors.Join(n.api.Remove(ctx, task.GetId(), true), n.expect(ctx, running, queued), pause(ctx, 5*rest))
	}
	docker := func(ctx context.Context) (float64, error) {
		took, err := timeCommand(r.dockerCommand(n.dir, "run", "--rm", image, "true"))
		return took, errors.Join(err, pause(ctx, rest))
	}
	samples, err := r.interleave(ctx, 10, berth, docker)
	if err != nil {
		return nil, err
	}
	what := fmt.Sprintf("Restart, with %d running and %d queued", running, queued)
	return []result{{what: what, unit: "ms", berth: samples[0], peerName: "`docker run --rm`", peer: samples[1], atMost: 3, profile: p}}, nil
}

// expect waits until just so many tasks run, and just so many have a place in the queue.
func (n *node) expect(ctx context.Context, running, queued int) error {
	return until(ctx, rest, func() error {
		tasks, err := n.api.Tasks(ctx, false)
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
	})
}
