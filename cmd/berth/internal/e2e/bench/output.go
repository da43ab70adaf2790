package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// lineBytes counts the newline. The engine's cost is mostly for each line.
const lineBytes = 100

// measureOutput times a task that does nothing but write, from the request until
// its end is known. Nobody reads the output on either side.
func measureOutput(ctx context.Context, r *rig) ([]result, error) {
	n, err := r.startNode(ctx)
	if err != nil {
		return nil, err
	}
	size := r.size(1e9, 1e6)
	// dd writes in blocks, and so costs far less than the logging that is measured.
	script := fmt.Sprintf("yes %s | head -c 1000000 >/lines; for _ in $(seq %d); do dd if=/lines bs=64k status=none; done", strings.Repeat("x", lineBytes-1), size/1e6)
	rate := func(began time.Time) float64 { return float64(size) / megabyte / time.Since(began).Seconds() }

	var growth sample
	berth := func(ctx context.Context) (float64, error) {
		began := time.Now()
		task, err := n.api.Launch(ctx, shellTask(0, script))
		if err != nil {
			return 0, err
		}
		memory := make(chan sample, 1)
		go func() { memory <- n.executorMemory(ctx, task.GetId()) }()
		if err := n.finish(ctx, task.GetId()); err != nil {
			return 0, err
		}
		speed := rate(began)
		growth = append(growth, grownBy(<-memory))
		return speed, errors.Join(n.expectOutput(ctx, task.GetId(), size), n.removeTasks(ctx), pause(ctx, rest))
	}
	docker := func(ctx context.Context) (float64, error) {
		const name = "writer"
		began := time.Now()
		if _, err := r.engine.Docker("run", "--detach", "--name", name, image, "sh", "-c", script); err != nil {
			return 0, err
		}
		code, err := r.engine.Docker("wait", name)
		speed := rate(began)
		if err == nil && code != "0" {
			err = fmt.Errorf("docker's container exited with %s", code)
		}
		_, removal := r.engine.Docker("rm", name)
		return speed, errors.Join(err, removal, pause(ctx, rest))
	}
	samples, err := r.interleave(ctx, 1, berth, docker)
	if err != nil {
		return nil, err
	}
	what := fmt.Sprintf("%d MB of output", size/1e6)
	return []result{
		{what: what, unit: "MB a second", berth: samples[0], peerName: "`docker run -d`", peer: samples[1], atLeast: 1},
		{what: what + ": the executor's growth after the first tenth", unit: "MB", berth: growth, atMost: 1},
	}, nil
}

// executorMemory samples a task's executor for as long as that lives.
func (n *node) executorMemory(ctx context.Context, id string) (readings sample) {
	pid, err := n.executorOf(ctx, id)
	for err == nil {
		var now float64
		if now, err = privateMemory(pid); err == nil {
			readings, err = append(readings, now), pause(ctx, rest)
		}
	}
	return readings
}

// grownBy is how far the readings rise above the one that ends their first tenth.
func grownBy(readings sample) float64 {
	if len(readings) == 0 {
		return 0 // Only under -tiny can a task end so soon.
	}
	return slices.Max(readings) - readings[len(readings)/10]
}

// expectOutput fails unless the task's log ends after size bytes.
func (n *node) expectOutput(ctx context.Context, id string, size int) error {
	end, err := n.api.LogEnd(ctx, id)
	if err == nil && end != uint64(size) {
		return fmt.Errorf("the log ends after %d bytes, not %d", end, size)
	}
	return err
}
