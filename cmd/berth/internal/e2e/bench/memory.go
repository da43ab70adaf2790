package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/cmd/berth/internal/e2e/rig"
	"github.com/berth/berth/messages/berthv1"
)

const (
	sleeperScript = "echo started; exec sleep 86400"
	// sleeperNetwork is the private engine's own, which halves the time that they take to start.
	sleeperNetwork = "host"
	// idleWindow holds one turn of the daemon's slowest frequent chore, the search for orphans.
	idleWindow  = 30 * time.Second
	restingTime = 10 * time.Second
)

// measureMemory has berth and Nomad run the same sleeping tasks. Nomad starts
// its own while berth's daemon is watched idling.
func measureMemory(ctx context.Context, b *bench) []result {
	n, count := b.startNode(ctx), b.size(50, 2)
	n.Finish(ctx, n.launch(ctx, shellTask(1, "true")))
	n.RemoveTasks(ctx)
	private, alone := n.restingMemory(ctx), pss(n.ownProcesses(nil)...) // No other process shares the program's pages yet.
	executors := n.startSleepers(ctx, count)
	own := n.ownProcesses(executors)
	var (
		agent    *nomad
		starting errgroup.Group
		load     float64
	)
	starting.Go(func() error { return rig.Try(func() { agent = b.nomadSleepers(ctx, count) }) })
	window := time.Duration(b.size(int(idleWindow), int(rest)))
	rig.Check(rig.Try(func() { load = percentOfCore(ctx, window, own) }), starting.Wait())
	daemon, berth, helpers := pss(own...), sample{pss(executors...) / float64(count)}, sample(nil)
	if agent != nil {
		helpers = sample{agent.helpersMemory() / float64(count)}
	}
	what, idle := fmt.Sprintf("Memory for each of %d running tasks", count), fmt.Sprintf("Idle daemon, %d tasks running", count)
	return []result{
		{what: what, unit: "MB", berth: berth, atMost: 6},
		{what: what, unit: "MB", berth: berth, peerName: "Nomad's helpers", peer: helpers, atMost: 0.15},
		{what: fmt.Sprintf("Idle daemon after one task, files' pages aside; with them %.0f MB", alone), unit: "MB", berth: sample{private}, atMost: 16},
		{what: idle, unit: "MB", berth: sample{daemon}, atMost: 40},
		{what: idle, unit: "% of a core", berth: sample{load}, atMost: 0.5},
	}
}

// restingMemory is the MB of the daemon and its helpers that are not files' pages, after a while with no call.
func (n node) restingMemory(ctx context.Context) (private float64) {
	rig.Check(rig.Pause(ctx, time.Duration(n.bench.size(int(restingTime), int(rest)))))
	for _, pid := range n.ownProcesses(nil) {
		private += privateMemory(pid)
	}
	return private
}

// startSleepers returns the executors' pids once all the tasks run. The first holds the GPU.
func (n node) startSleepers(ctx context.Context, count int) []int {
	pids := make([]int, count)
	sideBySide(count, 4, func(i int) {
		spec := shellTask(float64(max(1-i, 0)), sleeperScript)
		spec.Network = sleeperNetwork
		pids[i] = n.executorOf(ctx, n.launch(ctx, spec))
	})
	return pids
}

// executorOf waits until a task runs.
func (n node) executorOf(ctx context.Context, id string) (pid int) {
	ctx, cancel := context.WithTimeout(ctx, rig.Patience)
	defer cancel()
	task, err := n.API.Watch(ctx, id, func(task *berthv1.Task) {
		if task.GetState() == berthv1.TaskRunning {
			pid = int(task.GetExecutorPid())
			cancel()
		}
	})
	if pid == 0 {
		rig.Check(cmp.Or(err, fmt.Errorf("task %s is %s: %s", id, task.GetState(), task.GetReason())))
	}
	return pid
}

// nomadSleepers returns nil if Nomad is not installed.
func (b *bench) nomadSleepers(ctx context.Context, count int) *nomad {
	agent := b.startNomad(ctx)
	if agent != nil {
		for range count {
			agent.submit(ctx, nomadMemory/128, sleeperNetwork, sleeperScript)
		}
		rig.Check(agent.awaitAllocations(ctx, count, "running"))
	}
	return agent
}

// helpersMemory is that of the logmon and the docker_logger which the agent starts for each task.
func (n *nomad) helpersMemory() float64 {
	helpers := children(n.agent.Pid)
	if len(helpers) == 0 {
		rig.Check(errors.New("found no helper of Nomad's agent"))
	}
	return pss(helpers...)
}

func percentOfCore(ctx context.Context, window time.Duration, pids []int) float64 {
	began, before := time.Now(), cpuTime(pids...)
	rig.Check(rig.Pause(ctx, window))
	return 100 * (cpuTime(pids...) - before).Seconds() / time.Since(began).Seconds()
}
