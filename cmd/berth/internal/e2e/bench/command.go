package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/client"
)

// measureCommand times both commands from their fork to their exit.
func measureCommand(ctx context.Context, r *rig) ([]result, error) {
	n, err := r.startNode(ctx)
	if err != nil {
		return nil, err
	}
	api, err := r.dialEngine()
	if err != nil {
		return nil, err
	}
	p := newProfile("The whole command", sideDocker)
	timed := func(side string, command func() *exec.Cmd) trial {
		return func(ctx context.Context) (float64, error) {
			began := time.Now()
			took, err := timeCommand(command())
			exited := time.Now()
			if err != nil {
				return 0, err
			}
			moments, err := lifeOfContainer(ctx, api, began)
			p.add(side, began, append(moments, moment{"Conclude, until the command exits", exited}))
			return took, errors.Join(err, n.removeTasks(ctx), pause(ctx, rest))
		}
	}
	samples, err := r.interleave(ctx, 20,
		timed(sideBerth, func() *exec.Cmd { return n.command("run", "--rm", "--gpus", "1", image, "true") }),
		timed(sideDocker, func() *exec.Cmd { return r.dockerCommand(n.dir, "run", "--rm", image, "true") }))
	if err != nil {
		return nil, err
	}
	return []result{{what: "`berth run --rm --gpus 1 … true`", unit: "ms", berth: samples[0], peerName: "`docker run --rm`", peer: samples[1], atMost: 1, profile: p}}, nil
}

// lifeOfContainer gives the engine's own dates for the one container made since a time.
func lifeOfContainer(ctx context.Context, api *client.Client, since time.Time) (moments []moment, err error) {
	stretches := map[events.Action]string{
		events.ActionCreate: "Start the command, until the container exists",
		events.ActionStart:  stretchStart,
		events.ActionDie:    "The engine takes it apart",
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	received, errs := api.Events(ctx, events.ListOptions{Since: since.Format(time.RFC3339Nano)})
	for len(moments) < len(stretches) {
		select {
		case event := <-received:
			if stretch := stretches[event.Action]; stretch != "" && event.Type == events.ContainerEventType {
				moments = append(moments, moment{stretch, time.Unix(0, event.TimeNano)})
			}
		case err := <-errs:
			return nil, err
		}
	}
	return moments, nil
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
