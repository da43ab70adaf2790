package main

import (
	"context"
	"errors"
	"time"

	"github.com/berth/berth/cmd/berth/internal/e2e/rig"
	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/messages/berthv1"
)

// measureLaunch times both sides from before their first request until the
// task's first output has reached the benchmark.
func measureLaunch(ctx context.Context, b *bench) []result {
	n, spec := b.startNode(ctx), shellTask(1, "echo first")
	f, p := n.newFloor(ctx, spec, func() {}), newProfile("Launch", sideFloor)
	floor := func() float64 {
		began := time.Now()
		c, started := f.launch(ctx)
		_, err := c.output.Peek(1)
		heard := time.Now()
		p.add(sideFloor, began, append(c.moments, moment{stretchStart, heard}))
		started()
		c.finish(ctx)
		rig.Check(err, c.remove(ctx))
		return milliseconds(heard.Sub(began))
	}
	samples := b.interleave(ctx, 20, n.launches(ctx, spec, p), floor)
	return []result{{what: "Launch, to the first output", unit: "ms", berth: samples[0], peerName: "floor", peer: samples[1], atMost: 1.05, profile: p}}
}

func (n node) launches(ctx context.Context, spec *berthv1.TaskSpec, p *profile) trial {
	return func() float64 {
		var heard time.Time
		began := time.Now()
		id := n.launch(ctx, spec)
		rig.Check(n.api.Logs(ctx, id, client.LogOptions{Follow: true}, func(piece *berthv1.ReadLogsResponse) error {
			if heard.IsZero() && piece.GetStream() == berthv1.StreamStdout {
				heard = time.Now()
			}
			return nil
		}))
		if n.Finish(ctx, id); heard.IsZero() {
			rig.Check(errors.New("the task's output was lost"))
		}
		s := n.spansOf(ctx, id, "destroy")
		p.add(sideBerth, began, append([]moment{
			{"Admit the task, and record it", s.admitted()},
			{"Find the image, and grant the GPU", s.end("allocate")},
		}, s.fromGrant(heard)...))
		n.RemoveTasks(ctx)
		return milliseconds(heard.Sub(began))
	}
}
