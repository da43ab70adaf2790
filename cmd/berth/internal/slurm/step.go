package slurm

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"
)

// An exit is that of one task of a step, or the highest of so many tasks on another node.
type exit struct {
	rank, code, tasks int
	err               error
}

// relayed are the signals that srun passes on to its tasks.
var relayed = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGXCPU}

// A runner runs one part of a step, on this node or on another. It sends its tasks' exits to the step.
type runner interface {
	// acquire waits until the part has its slots and its GPUs.
	acquire() error
	start() error
	signal(syscall.Signal)
}

// supervise runs a step's parts, and ends with the highest of its tasks' codes. A lone task takes this process's place.
func (f *front) supervise(ctx context.Context, parts []part, end ending) error {
	tasks := parts[0].Env.number("SLURM_NTASKS")
	if only := parts[0]; tasks == 1 && !only.Label && only.isHere() {
		return (&localRunner{part: only}).become()
	}
	// Every step acquires its nodes in one order, so that no two each hold what the other waits for.
	slices.SortFunc(parts, func(a, b part) int { return a.rank() - b.rank() })
	runners, exits := make([]runner, len(parts)), make(chan exit, tasks)
	for i, p := range parts {
		if p.isHere() {
			runners[i] = &localRunner{part: p, stdin: os.Stdin, stdout: f.stdout, stderr: f.stderr, exits: exits}
		} else {
			runners[i] = f.enter(ctx, order{Part: p, Ending: end}, exits)
		}
	}
	for _, r := range runners {
		if err := r.acquire(); err != nil {
			return err
		}
	}
	return f.follow(runners, tasks, end, exits, make(chan os.Signal, len(relayed)))
}

func (p part) isHere() bool { return p.rank() == ownEnvironment().number("BERTH_NODE_RANK") }

// follow starts the runners' tasks, and passes them the signals that it gets, from the kernel or by way of caught.
func (f *front) follow(runners []runner, tasks int, end ending, exits <-chan exit, caught chan os.Signal) error {
	for _, r := range runners {
		if err := r.start(); err != nil {
			return err
		}
	}
	signal.Notify(caught, relayed...)
	send := func(signal syscall.Signal) {
		for _, r := range runners {
			r.signal(signal)
		}
	}

	// After the SIGTERM that this timer brings, it brings SIGKILL.
	var overdue <-chan time.Time
	highest, next := 0, syscall.SIGTERM
	for tasks > 0 {
		select {
		case received := <-caught:
			send(received.(syscall.Signal))
		case <-overdue:
			send(next)
			overdue, next = time.After(killWait), syscall.SIGKILL
		case e := <-exits:
			if e.err != nil {
				return e.err
			}
			if tasks, highest = tasks-max(e.tasks, 1), max(highest, e.code); e.code != 0 && e.tasks == 0 {
				f.note("error: task %d: exited with code %d", e.rank, e.code)
			}
			if e.code != 0 && end.AtFailure && next == syscall.SIGTERM {
				overdue = time.After(0)
			} else if overdue == nil && end.AfterExit > 0 {
				overdue = time.After(end.AfterExit)
			}
		}
	}
	return exitError(highest)
}
