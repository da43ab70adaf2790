package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/client"

	"github.com/berth/berth/cmd/berth/internal/e2e/rig"
)

// measureCommand times both commands from their fork to their exit.
func measureCommand(ctx context.Context, b *bench) []result {
	n, api := b.startNode(ctx), b.dialEngine()
	p := newProfile("The whole command", sideDocker)
	timed := func(side string, cmd *exec.Cmd) float64 {
		began := time.Now()
		took := timeCommand(cmd)
		exited := moment{"From there until the command exits", time.Now()}
		p.add(side, began, append(lifeOfContainer(ctx, api, began), exited))
		n.RemoveTasks(ctx)
		return took
	}
	samples := b.interleave(ctx, 20,
		func() float64 { return timed(sideBerth, n.berth(ctx, "run", "--rm", "--gpus", "1", image, "true")) },
		func() float64 { return timed(sideDocker, n.dockerRun()) })
	return []result{{what: "`berth run --rm --gpus 1 … true`", unit: "ms", berth: samples[0], peerName: "`docker run --rm`", peer: samples[1], atMost: 0.80, profile: p}}
}

// measureDocker times one docker command, through berth and on the engine itself.
func measureDocker(ctx context.Context, b *bench) []result {
	n := b.startNode(ctx)
	through := func() float64 {
		defer n.RemoveTasks(ctx)
		return timeCommand(n.docker(ctx, "run", "--rm", image, "true"))
	}
	samples := b.interleave(ctx, 20, through, func() float64 { return timeCommand(n.dockerRun()) })
	return []result{{what: "`docker run --rm … true` through berth", unit: "ms", berth: samples[0], peerName: "on the engine", peer: samples[1], atMost: 1.10}}
}

// lifeOfContainer gives the engine's own dates for the one container made since a time.
func lifeOfContainer(ctx context.Context, api *client.Client, since time.Time) (moments []moment) {
	stretches := map[events.Action]string{
		events.ActionCreate: "Start the command, until the container exists",
		events.ActionStart:  stretchStart,
	}
	ctx, cancel := context.WithTimeout(ctx, rig.Patience)
	defer cancel()
	received, errs := api.Events(ctx, events.ListOptions{Since: since.Format(time.RFC3339Nano)})
	for len(moments) < len(stretches) {
		select {
		case event := <-received:
			if stretch := stretches[event.Action]; stretch != "" && event.Type == events.ContainerEventType {
				moments = append(moments, moment{stretch, time.Unix(0, event.TimeNano)})
			}
		case err := <-errs:
			rig.Check(err)
		}
	}
	return moments
}

// dockerRun prepares the command that berth's is compared with. It has no settings of the user's.
func (n node) dockerRun() *exec.Cmd {
	cmd := exec.Command("docker", "run", "--rm", image, "true")
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + n.Dir, "DOCKER_HOST=" + n.bench.DockerHost}
	return cmd
}

// timeCommand gives the milliseconds of a command that has to succeed.
func timeCommand(cmd *exec.Cmd) float64 {
	began := time.Now()
	if output, err := cmd.CombinedOutput(); err != nil {
		rig.Check(fmt.Errorf("%s: %w: %s", cmd, err, output))
	}
	return milliseconds(time.Since(began))
}
