package main

import (
	"bufio"
	"context"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/berth/berth/cmd/berth/internal/e2e/rig"
	"github.com/berth/berth/messages/berthv1"
)

// measureNoImage repeats the launch and the hand-off for tasks with no image, beside Slurm.
func measureNoImage(ctx context.Context, b *bench) []result {
	n, cluster := b.startNode(ctx), b.startSlurm(ctx)
	launch, handOff := newProfile("Launch with no image"), newProfile("Hand-off with no image")
	command := func() float64 {
		defer n.RemoveTasks(ctx)
		return timeFirstLine(n.berth(ctx, "run", "--no-image", "--gpus", "1", "sh", "-c", "echo first"))
	}
	launches := b.interleave(ctx, 20, n.launches(ctx, nodeTask("echo first"), launch), command, cluster.launches())

	floor := n.floorHandOffs(ctx, newProfile(""), sideFloor)
	own := n.handOffs(ctx, handOff, func(l *relay) *berthv1.TaskSpec { return nodeTask(l.nodeScript()) })
	handOffs := b.interleave(ctx, 20, own, floor, cluster.handOffs(ctx))
	const gap = "Hand-off of a GPU, with no image"
	return []result{
		{what: "Launch with no image, to the first output", unit: "ms", berth: launches[0], atMost: 50, profile: launch},
		{what: "`berth run --no-image`, to the first output", unit: "ms", berth: launches[1], peerName: "`srun`", peer: launches[2], atMost: 50, absolute: true},
		{what: gap, unit: "ms", berth: handOffs[0], peerName: "floor", peer: handOffs[1], atMost: 0.10, profile: handOff},
		{what: gap, unit: "ms", berth: handOffs[0], peerName: "Slurm", peer: handOffs[2], atMost: 0.10},
	}
}

// nodeTask runs a script on one GPU, with no image.
func nodeTask(script string) *berthv1.TaskSpec {
	spec := shellTask(1, script)
	spec.Image, spec.NoImage = "", true
	return spec
}

// nodeScript is relayScript for a task that sees the node's files.
func (l *relay) nodeScript() string { return strings.ReplaceAll(relayScript, relayPath, l.dir) }

// timeFirstLine gives the milliseconds from a command's fork to its first output. It has to succeed.
func timeFirstLine(cmd *exec.Cmd) float64 {
	var complaints strings.Builder
	output := rig.Must(cmd.StdoutPipe())
	cmd.Stderr = &complaints
	began := time.Now()
	rig.Check(cmd.Start())
	line, _ := bufio.NewReader(output).ReadString('\n')
	took := time.Since(began)
	if err := cmd.Wait(); err != nil || line != "first\n" {
		rig.Check(fmt.Errorf("%s printed %q, and ended as %s: %s", cmd, line, cmd.ProcessState, &complaints))
	}
	return milliseconds(took)
}
