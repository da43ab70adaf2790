package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/messages/berthv1"
)

const (
	sleeperScript = "echo started; exec sleep 86400"
	// sleeperNetwork is the private engine's own, which halves the time that they take to start.
	sleeperNetwork = "host"
	// idleWindow holds one turn of the daemon's slowest frequent chore, the search for orphans.
	idleWindow = 30 * time.Second
)

// measureMemory has berth and Nomad run the same sleeping tasks. Nomad starts
// its own while berth's daemon is watched idling.
func measureMemory(ctx context.Context, r *rig) ([]result, error) {
	count := r.size(50, 2)
	n, err := r.startNode(ctx)
	if err != nil {
		return nil, err
	}
	alone, private, err := n.memoryAfterATask(ctx)
	if err != nil {
		return nil, err
	}
	executors, err := n.startSleepers(ctx, count)
	if err != nil {
		return nil, err
	}
	own, err := n.ownProcesses(executors)
	if err != nil {
		return nil, err
	}
	var (
		agent    *nomad
		starting errgroup.Group
	)
	starting.Go(func() (err error) {
		agent, err = r.nomadSleepers(ctx, count)
		return err
	})
	load, err := percentOfCore(ctx, time.Duration(r.size(int(idleWindow), int(rest))), own)
	if err := errors.Join(err, starting.Wait()); err != nil {
		return nil, err
	}
	daemon, err := pss(own...)
	if err != nil {
		return nil, err
	}
	each, err := pss(executors...)
	if err != nil {
		return nil, err
	}
	berth, helpers := sample{each / float64(count)}, sample(nil)
	if agent != nil {
		total, err := agent.helpersMemory()
		if err != nil {
			return nil, err
		}
		helpers = sample{total / float64(count)}
	}
	what, idle := fmt.Sprintf("Memory for each of %d running tasks", count), fmt.Sprintf("Idle daemon, %d tasks running", count)
	return []result{
		{what: what, unit: "MB", berth: berth, atMost: 6},
		{what: what, unit: "MB", berth: berth, peerName: "Nomad's helpers", peer: helpers, atMost: 0.15},
		{what: fmt.Sprintf("Idle daemon, after one task; %.0f MB of it is not files' pages", private), unit: "MB", berth: sample{alone}, atMost: 40},
		{what: idle, unit: "MB", berth: sample{daemon}, atMost: 40},
		{what: idle, unit: "% of a core", berth: sample{load}, atMost: 0.5},
	}, nil
}

// memoryAfterATask counts the spare executor too. No other process shares the program's pages.
func (n *node) memoryAfterATask(ctx context.Context) (all, private float64, err error) {
	task, err := n.api.Launch(ctx, shellTask(1, "true"))
	if err == nil {
		err = errors.Join(n.finish(ctx, task.GetId()), n.removeTasks(ctx), pause(ctx, rest))
	}
	if err != nil {
		return 0, 0, err
	}
	own, err := n.ownProcesses(nil)
	for _, pid := range own {
		held, failure := privateMemory(pid)
		private, err = private+held, errors.Join(err, failure)
	}
	all, failure := pss(own...)
	return all, private, errors.Join(err, failure)
}

// startSleepers returns the executors' pids once all the tasks run. The first holds the GPU.
func (n *node) startSleepers(ctx context.Context, count int) ([]int, error) {
	pids := make([]int, count)
	var group errgroup.Group
	group.SetLimit(4)
	for i := range count {
		group.Go(func() error {
			spec := shellTask(float64(max(1-i, 0)), sleeperScript)
			spec.Network = sleeperNetwork
			task, err := n.api.Launch(ctx, spec)
			if err == nil {
				pids[i], err = n.executorOf(ctx, task.GetId())
			}
			return err
		})
	}
	return pids, group.Wait()
}

// executorOf waits until a task runs.
func (n *node) executorOf(ctx context.Context, id string) (pid int, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	task, err := n.api.Watch(ctx, id, func(task *berthv1.Task) {
		if task.GetState() == berthv1.TaskRunning {
			pid = int(task.GetExecutorPid())
			cancel()
		}
	})
	switch {
	case pid != 0:
		return pid, nil
	case err != nil:
		return 0, err
	default:
		return 0, fmt.Errorf("task %s is %s: %s", id, task.GetState(), task.GetReason())
	}
}

// nomadSleepers returns nil if Nomad is not installed.
func (r *rig) nomadSleepers(ctx context.Context, count int) (*nomad, error) {
	agent, err := r.startNomad(ctx)
	if agent == nil {
		return nil, err
	}
	for range count {
		if err := agent.submit(ctx, nomadMemory/128, sleeperNetwork, sleeperScript); err != nil {
			return nil, err
		}
	}
	return agent, until(ctx, 500*time.Millisecond, func() error {
		running, err := agent.allocations(ctx, "running")
		if err == nil && running < count {
			return fmt.Errorf("only %d of Nomad's %d jobs run", running, count)
		}
		return err
	})
}

// helpersMemory is that of the logmon and the docker_logger which the agent starts for each task.
func (n *nomad) helpersMemory() (float64, error) {
	helpers, err := children(n.agent.pid)
	if err != nil {
		return 0, err
	}
	if len(helpers) == 0 {
		return 0, errors.New("found no helper of Nomad's agent")
	}
	return pss(helpers...)
}

func percentOfCore(ctx context.Context, window time.Duration, pids []int) (float64, error) {
	began := time.Now()
	before, err := cpuTime(pids...)
	if err = errors.Join(err, pause(ctx, window)); err != nil {
		return 0, err
	}
	after, err := cpuTime(pids...)
	return 100 * (after - before).Seconds() / time.Since(began).Seconds(), err
}
