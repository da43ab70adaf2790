package fleet

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/berth/berth/actors/internal/fleet/registry"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/clock"
)

// An agent keeps the node's tasks and their entries in step, for one session. It
// goes by what is, not by what has happened, so that it can begin from any crash.
type agent struct {
	*Member
	session *registry.Session
	// accepting makes the node judge one offer at a time.
	accepting *semaphore.Weighted
	// reporting guards the last report that is known to be in etcd.
	reporting  *semaphore.Weighted
	reportedAt time.Time

	ctx     context.Context
	work    sync.WaitGroup
	mu      sync.Mutex
	workers map[messages.TaskID]*worker
}

// A worker is the one goroutine that acts on a task.
type worker struct {
	again bool
	// flushers wait for a pass that has yet to begin.
	flushers []chan struct{}
}

func newAgent(m *Member) *agent {
	return &agent{Member: m, accepting: semaphore.NewWeighted(1), reporting: semaphore.NewWeighted(1), workers: map[messages.TaskID]*worker{}}
}

// start looks at every task that concerns the node. stop must follow the end of ctx.
func (a *agent) start(ctx context.Context, end context.CancelCauseFunc) (stop func()) {
	a.ctx = ctx
	// The member must have the agent by now, or a task that is stored meanwhile would be missed.
	a.agent.Store(a)
	due, err := a.host.IDs()
	if err != nil {
		end(err)
	}
	unsubscribe := a.Subscribe(true, func(news registry.News) {
		for _, change := range news.Tasks {
			if a.concerns(change.Before) || a.concerns(change.After) {
				due = append(due, change.ID())
			}
		}
		for _, stale := range news.Stale {
			if stale.Node == a.Name {
				due = append(due, stale.Task)
			}
		}
		a.visit(nil, due...)
		if due = nil; len(news.Nodes) > 0 && !a.Node(a.Name).Live {
			end(registry.ErrLeaseEnded)
		}
	})
	a.work.Go(func() { end(a.keepReporting(ctx)) })
	return func() {
		a.agent.Store(nil)
		unsubscribe()
		a.mu.Lock()
		a.workers = nil
		a.mu.Unlock()
		a.work.Wait()
	}
}

func (a *agent) concerns(entry *registry.Entry) bool { return entry != nil && entry.Node() == a.Name }

// visit has tasks looked at again. With one task, it then closes done, if there is one.
func (a *agent) visit(done chan struct{}, ids ...messages.TaskID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.workers == nil {
		return
	}
	for _, id := range ids {
		w := a.workers[id]
		if w == nil {
			w = &worker{}
			a.workers[id] = w
			a.work.Go(func() { a.reconcileUntilDone(id, w) })
		}
		if w.again = true; done != nil {
			w.flushers = append(w.flushers, done)
		}
	}
}

func (a *agent) reconcileUntilDone(id messages.TaskID, w *worker) {
	for logged := false; ; {
		a.mu.Lock()
		if !w.again || a.ctx.Err() != nil {
			delete(a.workers, id)
			a.mu.Unlock()
			return
		}
		flushers := w.flushers
		w.again, w.flushers = false, nil
		a.mu.Unlock()

		err := a.reconcile(a.ctx, id)
		for errors.Is(err, errOvertaken) {
			err = a.reconcile(a.ctx, id)
		}
		for _, done := range flushers {
			close(done)
		}
		if err != nil {
			if !logged && a.ctx.Err() == nil && a.Connected() {
				logged = true
				a.Log.Warn("could not bring a task and the fleet into step; will try again", "task", id, "error", err)
			}
			clock.Sleep(a.ctx, retryPause)
			a.visit(nil, id)
		}
	}
}

// Changed says that one of the node's tasks has. It never blocks.
func (m *Member) Changed(id messages.TaskID) {
	if a := m.agent.Load(); a != nil {
		a.visit(nil, id)
	}
}

// Flush returns when a task and its entry are in step, so that a user who has
// heard of a change here will find it on any node. It waits little for etcd.
func (m *Member) Flush(ctx context.Context, id messages.TaskID) {
	a := m.agent.Load()
	if a == nil || !m.Connected() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, courtesyLimit)
	defer cancel()
	done := make(chan struct{})
	a.visit(done, id)
	select {
	case <-done:
	case <-ctx.Done():
	}
}
