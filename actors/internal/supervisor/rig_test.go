package supervisor

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/berth/berth/actors/internal/allocator"
	"github.com/berth/berth/actors/internal/container"
	"github.com/berth/berth/actors/internal/isolation"
	"github.com/berth/berth/actors/internal/kit"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/monitor"
	"github.com/berth/berth/actors/internal/policy"
	"github.com/berth/berth/actors/internal/schedule"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/executor"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// A rig is the real actors and store of a node with one cpu, over a machine that does nothing.
type rig struct {
	Supervisor
	tb     testing.TB
	system *kit.System
	env    *container.Env
}

// newRig resumes the records, as a restarted daemon would.
func newRig(tb testing.TB, machine fakeMachine, records ...store.Record) *rig {
	dir, log := tb.TempDir(), slog.New(slog.DiscardHandler)
	must(tb, store.Create(dir, "test"))
	db, err := store.Open(dir)
	must(tb, err)
	for _, record := range records {
		must(tb, <-db.Insert(record))
	}
	scheduler, err := container.Reschedule(schedule.Scalars{MilliCPUs: 1000}, policy.Policy{}, schedule.View{}, records, schedule.History{}, time.Now())
	must(tb, err)

	r := &rig{tb: tb, system: kit.NewSystem(log)}
	tb.Cleanup(func() {
		r.system.Stop()
		must(tb, db.Close())
	})
	r.Supervisor = Spawn(r.system, db, "boot")
	r.env = &container.Env{
		Store: db, Allocator: allocator.Spawn(r.system, scheduler, r.Evict, db.SetHistory), Isolation: isolation.Spawn(r.system, fakeIsolator{}),
		Readiness: monitor.NewReadiness(monitor.ReadinessConfig{Probe: machine, Log: log}, ""), Images: machine, Executor: machine, Tasks: r.Supervisor, Turns: container.NewTurns(1),
		Used: func(messages.AttemptID) *lifecycle.Used { return nil }, Stepped: func(store.Record, lifecycle.State, lifecycle.State) {},
		ShuttingDown: func(context.Context) bool { return false }, Export: func(messages.Trace, *berthv1.Span) {}, Log: log,
	}
	r.Resume(r.env, records)
	return r
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// newTask asks for all of the node.
func newTask(id messages.TaskID, after ...lifecycle.Dependency) store.Record {
	spec := &berthv1.TaskSpec{Image: "image", Cpus: 1}
	return store.Record{ID: id, Role: "*", Spec: store.Spec{TaskSpec: spec}, Trace: messages.NewTrace(), Facts: lifecycle.Facts{After: after}}
}

// runningTask is one that an earlier daemon launched.
func runningTask(id messages.TaskID) store.Record {
	record := newTask(id)
	record.Facts.BootID = "boot"
	record.Facts.Attempt = lifecycle.Attempt{Number: 1, Launched: true, Progress: messages.Progress{StartedAt: time.Now()}}
	return record
}

func (r *rig) await(id messages.TaskID, done func(*Snapshot) bool) *Snapshot {
	r.tb.Helper()
	snapshot, err := r.Look(r.tb.Context(), id)
	must(r.tb, err)
	snapshot, err = r.Await(r.tb.Context(), snapshot, done)
	must(r.tb, err)
	return snapshot
}

func isQueued(s *Snapshot) bool { return s.State.Status() == berthv1.TaskQueued }

// A fakeMachine has every image and no fault. Its containers run until they are sent an exit.
type fakeMachine struct {
	container.Executor
	exits chan messages.Exit
}

func (fakeMachine) Fault(context.Context) string                              { return "" }
func (fakeMachine) Diagnose(context.Context) string                           { return "" }
func (fakeMachine) Hold(string)                                               {}
func (fakeMachine) Fence(context.Context, messages.AttemptID) error           { return nil }
func (fakeMachine) Keep(context.Context, messages.Launch) error               { return nil }
func (fakeMachine) RemoveContainer(context.Context, messages.AttemptID) error { return nil }

func (fakeMachine) Pull(context.Context, executor.PullRequest, func(string)) (messages.Image, error) {
	return messages.Image{ID: "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"}, nil
}

func (fakeMachine) MayBePruned(context.Context, string) bool { return false }

func (fakeMachine) Restore(context.Context, executor.PullRequest, messages.Image, func(string)) error {
	return nil
}

// AwaitEngine keeps a launch from going further than its grant.
func (fakeMachine) AwaitEngine(ctx context.Context, _ func(string)) error {
	<-ctx.Done()
	return ctx.Err()
}

func (m fakeMachine) WatchAlive(ctx context.Context, _ messages.AttemptID, _ func(messages.Progress)) (messages.Exit, error) {
	select {
	case exit := <-m.exits:
		return exit, nil
	case <-ctx.Done():
		return messages.Exit{}, ctx.Err()
	}
}

func (fakeMachine) Collect(context.Context, messages.AttemptID) (messages.Exit, error) {
	return messages.Exit{Code: 137, At: time.Now()}, nil
}

type fakeIsolator struct{ isolation.Isolator }

func (fakeIsolator) Revoke(context.Context, messages.AttemptID) error  { return nil }
func (fakeIsolator) Drain(context.Context, messages.AttemptID) error   { return nil }
func (fakeIsolator) Destroy(context.Context, messages.AttemptID) error { return nil }
