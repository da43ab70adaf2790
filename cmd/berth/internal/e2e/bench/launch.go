package main

import (
	"context"
	"errors"
	"time"

	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/messages/berthv1"
)

// rest follows each trial, since the kernel takes a network namespace apart in the background.
const rest = 100 * time.Millisecond

// measureLaunch times both sides from before their first request until the
// task's first output has reached the benchmark.
func measureLaunch(ctx context.Context, r *rig) ([]result, error) {
	n, err := r.startNode(ctx)
	if err != nil {
		return nil, err
	}
	spec := shellTask(1, "echo first")
	f, err := n.newFloor(ctx, spec, nil)
	if err != nil {
		return nil, err
	}
	p := newProfile("Launch", sideFloor)
	berth := func(ctx context.Context) (float64, error) {
		var heard time.Time
		began := time.Now()
		task, err := n.api.Launch(ctx, spec)
		if err != nil {
			return 0, err
		}
		err = n.api.Logs(ctx, task.GetId(), client.LogOptions{Follow: true}, func(piece *berthv1.ReadLogsResponse) error {
			if heard.IsZero() && piece.GetStream() == berthv1.StreamStdout {
				heard = time.Now()
			}
			return nil
		})
		if err == nil && heard.IsZero() {
			err = errors.New("the task's output was lost")
		}
		if err := errors.Join(err, n.finish(ctx, task.GetId())); err != nil {
			return 0, err
		}
		s, err := n.spansOf(ctx, task.GetId(), "destroy")
		p.add(sideBerth, began, append([]moment{
			{"Admit the task, and record it", s.start("pull")},
			{"Find the image, and grant the GPU", s.end("allocate")},
		}, s.fromGrant(heard)...))
		return milliseconds(heard.Sub(began)), errors.Join(err, n.removeTasks(ctx), pause(ctx, rest))
	}
	floor := func(ctx context.Context) (float64, error) {
		began := time.Now()
		b, started, err := f.launch(ctx)
		if err != nil {
			return 0, err
		}
		_, err = b.output.Peek(1)
		heard := time.Now()
		p.add(sideFloor, began, append(b.moments, moment{stretchStart, heard}))
		return milliseconds(heard.Sub(began)), errors.Join(err, started(), b.finish(ctx), b.remove(ctx), pause(ctx, rest))
	}
	samples, err := r.interleave(ctx, 20, berth, floor)
	if err != nil {
		return nil, err
	}
	return []result{{what: "Launch, to the first output", unit: "ms", berth: samples[0], peerName: "floor", peer: samples[1], atMost: 1.10, profile: p}}, nil
}
