package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
)

// measureBurst times both sides from the moment that all the tasks are asked
// for until the last is known to have succeeded. Removing them is not timed.
func measureBurst(ctx context.Context, r *rig) ([]result, error) {
	n, err := r.startNode(ctx)
	if err != nil {
		return nil, err
	}
	count, spec := r.size(100, 2), shellTask(0, "true")
	f, err := n.newFloor(ctx, spec, nil)
	if err != nil {
		return nil, err
	}
	p := newProfile("Processor time for each of the tasks at once", sideFloor)
	metered := func(side string, do func(int) error) (float64, error) {
		before, errBefore := n.processorTimes()
		rate, err := atOnce(count, do)
		after, errAfter := n.processorTimes()
		for i, spender := range spenders {
			p.note(cell{side, spender}, (after[i]-before[i])/time.Duration(count))
		}
		return rate, errors.Join(err, errBefore, errAfter)
	}
	berth := func(ctx context.Context) (float64, error) {
		rate, err := metered(sideBerth, func(int) error {
			task, err := n.api.Launch(ctx, spec)
			if err != nil {
				return err
			}
			return n.finish(ctx, task.GetId())
		})
		return rate, errors.Join(err, n.removeTasks(ctx), pause(ctx, rest))
	}
	floor := func(ctx context.Context) (float64, error) {
		containers := make([]*bare, count)
		rate, err := metered(sideFloor, func(i int) (err error) {
			if containers[i], err = f.run(ctx); err != nil {
				return err
			}
			return containers[i].finish(ctx)
		})
		if err != nil {
			return 0, err
		}
		_, err = atOnce(count, func(i int) error { return containers[i].remove(ctx) })
		return rate, errors.Join(err, pause(ctx, rest))
	}
	samples, err := r.interleave(ctx, 4, berth, floor)
	if err != nil {
		return nil, err
	}
	what := fmt.Sprintf("%d short tasks at once", count)
	return []result{{what: what, unit: "a second", berth: samples[0], peerName: "floor", peer: samples[1], atLeast: 0.90, profile: p}}, nil
}

// atOnce calls do count times side by side, and returns the calls completed in a second.
func atOnce(count int, do func(int) error) (float64, error) {
	began := time.Now()
	var group errgroup.Group
	for i := range count {
		group.Go(func() error { return do(i) })
	}
	err := group.Wait()
	return float64(count) / time.Since(began).Seconds(), err
}
