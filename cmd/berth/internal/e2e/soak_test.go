package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/executor/enginetest"
	"github.com/berth/berth/messages/berthv1"
)

const (
	soakTasksInCI = 30
	soakClients   = 8
)

// A tally counts what happened, for the report at the end.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *tally) add(what string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[what]++
}

// TestSoak runs tasks while the daemon, the executors and the engine are killed
// at random. `make soak` sets BERTH_SOAK_TASKS to 1000.
func TestSoak(t *testing.T) {
	t.Parallel()
	count := soakTasksInCI
	if text := os.Getenv("BERTH_SOAK_TASKS"); text != "" {
		var err error
		count, err = strconv.Atoi(text)
		check(t, err)
	}
	random := seeded(t)
	jobs := randomJobs(random, count)
	n := newNode(t, enginetest.Start(t), fourGPUs)
	n.start()
	seen := &tally{counts: map[string]int{}}

	clients, ctx := errgroup.WithContext(t.Context())
	clients.SetLimit(soakClients)
	done := make(chan error, 1)
	go func() {
		for _, j := range jobs {
			clients.Go(func() error { return n.soakJob(ctx, j, seen) })
		}
		done <- clients.Wait()
	}()
	check(t, n.wreakHavoc(random, done, seen))

	t.Logf("%d tasks: %v", count, seen.counts)
	n.wantNoOverlap()
	n.wantNothingLeft()
}

// wreakHavoc kills something every second or so, until done.
func (n *node) wreakHavoc(random *rand.Rand, done <-chan error, seen *tally) error {
	pause := func(most time.Duration) time.Duration { return time.Duration(random.Int64N(int64(most))) }
	killDaemon := func() {
		n.crash()
		time.Sleep(pause(500 * time.Millisecond))
		n.start()
		seen.add("daemon kills")
	}
	killExecutors := func() {
		for _, pid := range n.executors() {
			if random.IntN(2) == 0 && syscall.Kill(pid, syscall.SIGKILL) == nil {
				seen.add("executor kills")
			}
		}
	}
	killEngine := func() {
		check(n.t, n.engine.Kill())
		time.Sleep(pause(500 * time.Millisecond))
		check(n.t, n.engine.Resume())
		seen.add("engine kills")
	}

	// Dealt from a deck, so that even a short run has each kind.
	deck := []func(){killDaemon, killDaemon, killExecutors, killExecutors, killExecutors, killEngine}
	for {
		for _, card := range random.Perm(len(deck)) {
			select {
			case err := <-done:
				return err
			case <-time.After(pause(2 * time.Second)):
				deck[card]()
			}
		}
	}
}

// soakJob sees one job from its launch to its removal.
func (n *node) soakJob(ctx context.Context, j job, seen *tally) error {
	ctx, cancel := context.WithTimeout(ctx, 3*patience)
	defer cancel()

	var task *berthv1.Task
	err := onceTheEngineIsBack(func() (err error) {
		task, err = n.api.Launch(ctx, n.spec(j.script(), j.gpus))
		return err
	})
	if err != nil {
		return fmt.Errorf("launch %s: %w", j.name, err)
	}
	id := task.GetId()
	if task, err = n.see(ctx, j, id); err != nil {
		return fmt.Errorf("%s, task %s: %w", j.name, id, err)
	}

	complete, err := n.judge(j, task)
	switch {
	case err != nil:
		return err
	case lostWithTheEngine(task):
		seen.add(fmt.Sprint("lost with the engine as ", task.GetExitCode()))
	case complete:
		seen.add("ran to their end")
	case task.GetState() == berthv1.TaskKilled:
		seen.add("killed on request")
	default:
		return fmt.Errorf("%s was lost: %v", j.name, task)
	}
	// A removal that was refused goes on by itself, and may be done by the next try.
	err = onceTheEngineIsBack(func() error { return n.api.Remove(ctx, id, false) })
	if err != nil && connect.CodeOf(err) != connect.CodeNotFound {
		return fmt.Errorf("remove %s, task %s: %w", j.name, id, err)
	}
	return nil
}

func onceTheEngineIsBack(call func() error) error {
	for {
		if err := call(); connect.CodeOf(err) != connect.CodeFailedPrecondition {
			return err
		}
		time.Sleep(5 * pollInterval)
	}
}
