package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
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
	p := newProfile("Launch")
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
		p.addBerth(began, append([]moment{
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
		p.addFloor(began, append(b.moments, moment{stretchStart, heard}))
		return milliseconds(heard.Sub(began)), errors.Join(err, started(), b.finish(ctx), b.remove(ctx), pause(ctx, rest))
	}
	samples, err := r.interleave(ctx, 30, berth, floor)
	if err != nil {
		return nil, err
	}
	return []result{{what: "Launch, to the first output", unit: "ms", berth: samples[0], peerName: "floor", peer: samples[1], atMost: 1.10, profile: p}}, nil
}

// measureCommand times both commands from their fork to their exit.
func measureCommand(ctx context.Context, r *rig) ([]result, error) {
	n, err := r.startNode(ctx)
	if err != nil {
		return nil, err
	}
	berth := func(ctx context.Context) (float64, error) {
		took, err := timeCommand(n.command("run", "--rm", "--gpus", "1", image, "true"))
		return took, errors.Join(err, n.removeTasks(ctx), pause(ctx, rest))
	}
	docker := func(ctx context.Context) (float64, error) {
		took, err := timeCommand(r.dockerCommand(n.dir, "run", "--rm", image, "true"))
		return took, errors.Join(err, pause(ctx, rest))
	}
	samples, err := r.interleave(ctx, 30, berth, docker)
	if err != nil {
		return nil, err
	}
	return []result{{what: "`berth run --rm --gpus 1 … true`", unit: "ms", berth: samples[0], peerName: "`docker run --rm`", peer: samples[1], atMost: 1}}, nil
}

// dockerCommand prepares docker to run against the engine, with no settings of the user's.
func (r *rig) dockerCommand(home string, args ...string) *exec.Cmd {
	cmd := exec.Command("docker", args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "DOCKER_HOST=" + r.engine.Host()}
	return cmd
}

// timeCommand gives the milliseconds of a command that has to succeed.
func timeCommand(cmd *exec.Cmd) (float64, error) {
	began := time.Now()
	if output, err := cmd.CombinedOutput(); err != nil {
		return 0, fmt.Errorf("%s: %w: %s", cmd, err, output)
	}
	return milliseconds(time.Since(began)), nil
}
