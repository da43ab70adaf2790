package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/berth/berth/cmd/berth/internal/e2e/rig"
)

// screenLines is a tall terminal's.
const screenLines = 60

// measureQueue times `berth ps` on two nodes, which differ only in the length of their queues.
func measureQueue(ctx context.Context, b *bench) []result {
	// With the task that holds the GPU, and one that comes and goes, the first is full.
	many, few := b.size(19_998, 200), 100
	long, short := b.nodeWithQueue(ctx, many), b.nodeWithQueue(ctx, few)
	each := (long.restingMemory(ctx) - short.restingMemory(ctx)) * 1000 / float64(many-few)
	samples := b.interleave(ctx, 20, func() float64 { return long.timeFirstScreen(ctx) }, func() float64 { return short.timeFirstScreen(ctx) })
	what := fmt.Sprintf("The first screen of `berth ps`, with %d queued", many)
	return []result{
		{what: what, unit: "ms", berth: samples[0], peerName: fmt.Sprint("with ", few), peer: samples[1], atMost: 2},
		{what: fmt.Sprintf("Memory for each of %d queued tasks", many), unit: "KB", berth: sample{each}, atMost: 8},
	}
}

func (b *bench) nodeWithQueue(ctx context.Context, queued int) node {
	n := b.startNode(ctx)
	n.startSleepers(ctx, 1)
	model := n.launch(ctx, shellTask(1, "true"))
	n.expect(ctx, 1, 1)
	n.multiply(ctx, model, queued-1)
	n.expect(ctx, 1, queued)
	return n
}

// timeFirstScreen first changes the queue, so that the daemon has no answer ready.
func (n node) timeFirstScreen(ctx context.Context) float64 {
	rig.Check(n.API.Remove(ctx, n.as(admin).launch(ctx, shellTask(1, "true")), true))
	rig.Check(rig.Pause(ctx, rest))
	cmd := n.berth(ctx, "ps")
	output, began := bufio.NewReader(rig.Must(cmd.StdoutPipe())), time.Now()
	rig.Check(cmd.Start())
	for range screenLines {
		rig.Must(output.ReadString('\n'))
	}
	took := milliseconds(time.Since(began))
	rig.Must(io.Copy(io.Discard, output))
	rig.Check(cmd.Wait())
	return took
}
