package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// measureHistory times the same commands on two nodes, which differ only in how
// many ended tasks they keep.
func measureHistory(ctx context.Context, r *rig) ([]result, error) {
	many, few := r.size(100_000, 20), r.size(100, 2)
	long, err := r.nodeWithHistory(ctx, many)
	if err != nil {
		return nil, err
	}
	short, err := r.nodeWithHistory(ctx, few)
	if err != nil {
		return nil, err
	}
	// With their pauses, the trials last through several of the daemon's collections of ended tasks.
	timed := func(n *node, args ...string) trial {
		return func(ctx context.Context) (float64, error) {
			took, err := timeCommand(n.command(args...))
			return took, errors.Join(err, pause(ctx, 50*time.Millisecond))
		}
	}
	submit := []string{"run", "-d", "--gpus", "1", image, "true"}
	samples, err := r.interleave(ctx, 30, timed(long, "ps"), timed(short, "ps"), timed(long, submit...), timed(short, submit...))
	if err != nil {
		return nil, err
	}
	with, peer := fmt.Sprintf(", with %d ended tasks", many), fmt.Sprint("with ", few)
	return []result{
		{what: "`berth ps`" + with, unit: "ms", berth: samples[0], peerName: peer, peer: samples[1], atMost: 2},
		{what: "`berth run -d`" + with, unit: "ms", berth: samples[2], peerName: peer, peer: samples[3], atMost: 2},
	}, nil
}

// nodeWithHistory has a task hold its GPU, so that a new one only joins the queue.
func (r *rig) nodeWithHistory(ctx context.Context, ended int) (*node, error) {
	n, err := r.startNode(ctx, "--keep-count", fmt.Sprint(ended))
	if err != nil {
		return nil, err
	}
	spec := shellTask(1, "true")
	spec.AutoRemove = true
	model, err := n.api.Launch(ctx, spec)
	if err != nil {
		return nil, err
	}
	if err := n.finish(ctx, model.GetId()); err != nil {
		return nil, err
	}
	// By the time that this runs, the first task's container is gone and its record complete.
	if _, err := n.startSleepers(ctx, 1); err != nil {
		return nil, err
	}
	return n, n.multiply(ctx, model.GetId(), ended-1)
}
