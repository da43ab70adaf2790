package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/messages/berthv1"
)

// A job is a task that keeps its own record of which GPUs it held and when, so
// that the tests need not take berth's word for it.
type job struct {
	name        string
	gpus, beats int
	exitCode    int
	// A job with a killIn state is stopped killAfter it gets there, and never ends by itself.
	killIn               string
	killAfter, killGrace time.Duration
}

// seeded returns random numbers that BERTH_SEED can repeat.
func seeded(t testing.TB) *rand.Rand {
	t.Helper()
	seed := rand.Uint64()
	if text := os.Getenv("BERTH_SEED"); text != "" {
		var err error
		seed, err = strconv.ParseUint(text, 10, 64)
		check(t, err)
	}
	t.Logf("BERTH_SEED=%d", seed)
	return rand.New(rand.NewPCG(seed, 0))
}

// randomJobs want 1 to 3 GPUs each, and every third is killed at a random moment.
func randomJobs(random *rand.Rand, count int) []job {
	jobs := make([]job, count)
	for i := range jobs {
		j := job{name: fmt.Sprint("job", i), gpus: 1 + random.IntN(3), beats: 1 + random.IntN(4), exitCode: random.IntN(3)}
		if i%3 == 0 {
			j.killIn = []string{berthv1.TaskQueued, berthv1.TaskStarting, berthv1.TaskRunning, berthv1.TaskRunning}[random.IntN(4)]
			j.killAfter = time.Duration(random.IntN(1<<random.IntN(10))) * time.Millisecond
			// Long enough for the next task to start, were the GPUs released early.
			j.killGrace = time.Duration(random.IntN(2)) * 2 * time.Second
		}
		jobs[i] = j
	}
	return jobs
}

// heartbeat is shell for after probe. Each beat adds name to the file of every GPU that the task can open.
func heartbeat(name, condition string) string {
	return fmt.Sprintf("beats=0; while %s; do for minor in $open; do echo %s >>/shared/gpu$minor; done; beats=$((beats + 1)); sleep 0.05; done", condition, name)
}

// script ignores the stop signal, and so goes on using its GPUs through the grace period.
func (j job) script() string {
	condition := "true"
	if j.killIn == "" {
		condition = fmt.Sprintf("[ $beats -lt %d ]", j.beats)
	}
	return steps("trap '' TERM", "echo began >>/shared/"+j.name, "{ "+probe+"; } >>/shared/"+j.name,
		heartbeat(j.name, condition), "echo goodbye", "echo ended >>/shared/"+j.name, fmt.Sprint("exit ", j.exitCode))
}

// see returns the job's task once it has ended, killing it if that is the plan.
// It rides through restarts of the daemon.
func (n *node) see(ctx context.Context, j job, id string) (*berthv1.Task, error) {
	if j.killIn == "" {
		return n.api.Wait(ctx, id)
	}
	if err := n.watchUntil(ctx, id, j.killIn); err != nil {
		return nil, err
	}
	time.Sleep(j.killAfter)
	return n.api.Stop(ctx, id, j.killGrace)
}

// watchUntil returns once the task has come to state, or past it.
func (n *node) watchUntil(ctx context.Context, id, state string) error {
	order := []string{berthv1.TaskPulling, berthv1.TaskQueued, berthv1.TaskStarting, berthv1.TaskRunning}
	arrived := errors.New("arrived")
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	_, err := n.api.Watch(ctx, id, func(task *berthv1.Task) {
		if !slices.Contains(order[:slices.Index(order, state)], task.GetState()) {
			cancel(arrived)
		}
	})
	if errors.Is(context.Cause(ctx), arrived) {
		return nil
	}
	return err
}

// judge compares an ended task with what its job recorded. It reports whether the job ran to its end.
func (n *node) judge(j job, task *berthv1.Task) (complete bool, err error) {
	record := n.readShared(j.name)
	fault := func(problem string) error {
		return fmt.Errorf("%s %s: it recorded %q, and berth has it as %v", j.name, problem, record, task)
	}
	_, probed, _ := strings.Cut(record, "opens:")
	probed, _, _ = strings.Cut(probed, "\n")
	own := strings.Fields(opensOwn(task))
	complete = strings.HasSuffix(record, "ended\n")

	switch {
	case strings.Count(record, "began") > 1:
		return false, fault("ran twice")
	// A kill can take the GPUs away in the middle of the probe, so it may have seen fewer.
	case slices.ContainsFunc(strings.Fields(probed), func(minor string) bool { return !slices.Contains(own, minor) }):
		return false, fault("opened a GPU that was not its own")
	case !complete:
		if task.GetState() == berthv1.TaskFinished {
			return false, fault("was cut short, yet counts as finished")
		}
		return false, nil
	case len(task.GetGpus()) != j.gpus || record != "began\n"+opensOwn(task)+"ended\n":
		return true, fault("could not open all the GPUs that it asked for")
	case int(task.GetExitCode()) != j.exitCode && !lostWithTheEngine(task):
		return true, fault(fmt.Sprint("exited with ", j.exitCode))
	}
	return true, nil
}

// lostWithTheEngine reports whether the task says that the engine died in the
// middle of its start or its exit. Nobody can then know its exit code.
func lostWithTheEngine(task *berthv1.Task) bool {
	return task.GetExitCode() == 125 && strings.Contains(task.GetReason(), "engine stopped while it started") ||
		task.GetExitCode() == 255 && strings.Contains(task.GetReason(), "lost the exit code")
}

// wantNoOverlap fails the test if a task's heartbeat on a GPU follows that of a task that began there after it.
func (n *node) wantNoOverlap() {
	n.t.Helper()
	beats := 0
	for minor := range 16 {
		names := strings.Fields(n.readShared(fmt.Sprint("gpu", minor)))
		beats += len(names)
		turns := slices.Compact(names)
		for i, name := range turns {
			if slices.Index(turns, name) < i {
				n.t.Errorf("%s and %s held minor %d at the same time", name, turns[i-1], minor)
				break
			}
		}
	}
	if beats == 0 {
		n.t.Error("no task recorded holding a GPU")
	}
}
