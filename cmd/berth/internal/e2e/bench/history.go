package main

import (
	"context"
	"fmt"
)

// measureHistory times the same commands on two nodes, which differ only in how
// many ended tasks they keep.
func measureHistory(ctx context.Context, b *bench) []result {
	many, few := b.size(100_000, 20), b.size(100, 2)
	long, short := b.nodeWithHistory(ctx, many), b.nodeWithHistory(ctx, few)
	// With their rests, the trials last through several of the daemon's collections of ended tasks.
	timed := func(n node, args ...string) trial {
		return func() float64 { return timeCommand(n.berth(ctx, args...)) }
	}
	submit := []string{"run", "-d", "--gpus", "1", image, "true"}
	samples := b.interleave(ctx, 30, timed(long, "ps"), timed(short, "ps"), timed(long, submit...), timed(short, submit...))
	with, peer := fmt.Sprintf(", with %d ended tasks", many), fmt.Sprint("with ", few)
	return []result{
		{what: "`berth ps`" + with, unit: "ms", berth: samples[0], peerName: peer, peer: samples[1], atMost: 2},
		{what: "`berth run -d`" + with, unit: "ms", berth: samples[2], peerName: peer, peer: samples[3], atMost: 2},
	}
}

// nodeWithHistory has a task hold its GPU, so that a new one only joins the queue.
func (b *bench) nodeWithHistory(ctx context.Context, ended int) node {
	n, spec := b.startNode(ctx, "--keep-count", fmt.Sprint(ended)), shellTask(1, "true")
	spec.AutoRemove = true
	model := n.launch(ctx, spec)
	n.Finish(ctx, model)
	// By the time that this runs, the first task's container is gone and its record complete.
	n.startSleepers(ctx, 1)
	n.multiply(ctx, model, ended-1)
	return n
}
