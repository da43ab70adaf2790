package main

import (
	"context"
	"fmt"
	"time"

	"github.com/berth/berth/cmd/berth/internal/e2e/rig"
)

// measureBurst times both sides from the moment that all the tasks are asked
// for until the last is known to have succeeded. Removing them is not timed.
func measureBurst(ctx context.Context, b *bench) []result {
	n, count, spec := b.startNode(ctx), b.size(100, 2), shellTask(0, "true")
	f := n.newFloor(ctx, spec, func() {})
	p := newProfile("Processor time for each of the tasks at once", sideFloor)
	rateOf := func(side string, do func(int)) float64 {
		before, began := n.processorTimes(), time.Now()
		sideBySide(count, count, do)
		took, after := time.Since(began), n.processorTimes()
		for i, spender := range spenders {
			p.note(cell{side, spender}, (after[i]-before[i])/time.Duration(count))
		}
		return float64(count) / took.Seconds()
	}
	berth := func() float64 {
		rate := rateOf(sideBerth, func(int) { n.Finish(ctx, n.launch(ctx, spec)) })
		n.RemoveTasks(ctx)
		return rate
	}
	floor := func() float64 {
		containers := make([]*bare, count)
		rate := rateOf(sideFloor, func(i int) {
			containers[i] = f.run(ctx)
			containers[i].finish(ctx)
		})
		sideBySide(count, count, func(i int) { rig.Check(containers[i].remove(ctx)) })
		return rate
	}
	samples := b.interleave(ctx, 4, berth, floor)
	what := fmt.Sprintf("%d short tasks at once", count)
	return []result{{what: what, unit: "a second", berth: samples[0], peerName: "floor", peer: samples[1], atLeast: 0.95, profile: p}}
}
