package supervisor

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// busyNode has one running task, which ends when it is sent an exit, and others that wait.
func busyNode(t *testing.T, waiting ...store.Record) (*rig, chan<- messages.Exit) {
	machine := fakeMachine{exits: make(chan messages.Exit)}
	r := newRig(t, machine, runningTask("running"))
	for _, record := range waiting {
		must(t, r.Submit(t.Context(), record))
		r.await(record.ID, isQueued)
	}
	r.awaitActors(1)
	return r, machine.exits
}

// awaitActors returns when just so many tasks have actors.
func (r *rig) awaitActors(want int) {
	r.tb.Helper()
	const others = 3 // The supervisor, the allocator and the isolator.
	for deadline := time.Now().Add(time.Minute); r.system.Actors()-others != want; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			r.tb.Fatalf("%d tasks have actors, want %d", r.system.Actors()-others, want)
		}
	}
}

func hasGrant(s *Snapshot) bool { return s.State.Launching() }

func TestAQueuedTaskHasNoActorUntilItsGrant(t *testing.T) {
	r, exits := busyNode(t, newTask("first"), newTask("second"))
	exits <- messages.Exit{At: time.Now()}
	if got := r.await("first", hasGrant); got.Ended() {
		t.Fatalf("it ended as %+v", got.State.Final())
	}
	r.awaitActors(1)
	r.Stop("first", lifecycle.StopIn(0, ""))
	if got := r.await("second", hasGrant); got.Ended() {
		t.Fatalf("it ended as %+v", got.State.Final())
	}
}

func TestATaskWithNoActorTakesRequestsAndStops(t *testing.T) {
	r, exits := busyNode(t, newTask("queued"), newTask("after", "running"), newTask("last"))
	for _, id := range []messages.TaskID{"queued", "after"} {
		must(t, r.Request(t.Context(), newTask(id), lifecycle.Retime{Limit: time.Hour}))
		if stored, err := r.store.Get(id); err != nil || stored.Facts.TimeLimit != time.Hour {
			t.Errorf("%s is stored with a limit of %s: %v", id, stored.Facts.TimeLimit, err)
		}
		if err := r.Request(t.Context(), newTask(id), lifecycle.Resize{}); err == nil || !strings.Contains(err.Error(), "task "+string(id)+" is queued") {
			t.Errorf("resizing %s gave %v", id, err)
		}
		r.awaitActors(1)
		r.Stop(id, lifecycle.StopIn(time.Hour, ""))
		if got := r.await(id, (*Snapshot).Ended).State.Final(); got.State != berthv1.TaskKilled {
			t.Errorf("%s ended as %+v", id, got)
		}
	}
	exits <- messages.Exit{At: time.Now()}
	if got := r.await("last", hasGrant); got.Ended() {
		t.Fatalf("the task behind them ended as %+v", got.State.Final())
	}
}

func TestATaskRunsOnlyAfterItsDependencyHasSucceeded(t *testing.T) {
	for code, failure := range map[int]string{0: "", 3: "task running, which it was to run after, has failed with code 3"} {
		r, exits := busyNode(t, newTask("early", "running"))
		exits <- messages.Exit{Code: code, At: time.Now()}
		early := r.await("early", hasGrant)
		r.Stop("early", lifecycle.StopIn(0, ""))
		r.awaitActors(0)
		must(t, r.Submit(t.Context(), newTask("late", "running"))) // Its dependency is only in the store.
		for _, got := range []*Snapshot{early, r.await("late", hasGrant)} {
			if got.State.Attempt.Failure != failure || hasGrant(got) != (code == 0) {
				t.Errorf("after exit code %d, %s is %s with %q", code, got.Record.ID, got.State.Phase, got.State.Attempt.Failure)
			}
		}
	}
}

func TestATaskFailsIfItsDependencyIsGone(t *testing.T) {
	r, _ := busyNode(t)
	must(t, r.Submit(t.Context(), newTask("orphan", "running", "gone")))
	if got := r.await("orphan", (*Snapshot).Ended).State.Final(); !strings.Contains(got.Reason, "task gone, which it was to run after, has been removed") {
		t.Errorf("it ended as %+v", got)
	}
}

func TestAnArrayKeepsToItsLimitAndItsStopReachesItsTasks(t *testing.T) {
	array := newTask("array")
	array.Spec.Array, array.Facts.Tally = &berthv1.ArraySpec{Last: 9, Limit: 1}, &lifecycle.Tally{Total: 10}
	r, _ := busyNode(t)
	var member messages.TaskID
	queued := errors.New("a task of the array is queued")
	err := r.Events(t.Context(), func() error { return r.Submit(t.Context(), array) }, func(event Event) error {
		if member = event.Task.Record.ID; event.Task.Record.Array == array.ID && event.Type == berthv1.TaskQueued {
			return queued
		}
		return nil
	})
	if tasks, _ := r.List(t.Context()); !errors.Is(err, queued) || len(tasks) != 3 {
		t.Fatalf("the node has %d tasks: %v", len(tasks), err)
	}
	r.Stop(array.ID, lifecycle.StopIn(0, ""))
	r.await(array.ID, (*Snapshot).Ended)
	if got, err := r.Look(t.Context(), member); err != nil || !got.Ended() || got.State.Final().Reason != "its array was stopped before it ran" {
		t.Errorf("the array has ended, and its task is %+v: %v", got, err)
	}
}

func TestAnEditIsStoredAndDecidesWhoGoesNext(t *testing.T) {
	r, exits := busyNode(t, newTask("first"), newTask("urgent"), newTask("small"), newTask("after", "running"))
	for id, edit := range map[messages.TaskID]lifecycle.Edit{
		"urgent": {Priority: new(int32(2)), Size: lifecycle.Size{CPUs: new(0.5)}},
		"small":  {Priority: new(int32(1)), Size: lifecycle.Size{CPUs: new(0.5)}},
		"after":  {Priority: new(int32(3)), Size: lifecycle.Size{CPUs: new(0.0)}},
	} {
		must(t, r.Request(t.Context(), newTask(id), edit))
		if stored, err := r.store.Get(id); err != nil || stored.Spec.GetPriority() != *edit.Priority || stored.Spec.GetCpus() != *edit.CPUs {
			t.Errorf("%s is stored as %v: %v", id, stored.Spec, err)
		}
	}
	r.awaitActors(1)
	exits <- messages.Exit{At: time.Now()}
	for _, id := range []messages.TaskID{"urgent", "small", "after"} {
		if got := r.await(id, hasGrant); got.Ended() {
			t.Fatalf("%s ended as %+v", id, got.State.Final())
		}
	}
	if err := r.Request(t.Context(), newTask("urgent"), lifecycle.Edit{}); !errors.Is(err, lifecycle.ErrNotWaiting) {
		t.Errorf("editing a task that has its grant gave %v", err)
	}
}

func TestAnArraysLaterTasksHaveItsEdit(t *testing.T) {
	array := newTask("array")
	array.Spec.Array = &berthv1.ArraySpec{Limit: 1, Ranges: []*berthv1.IndexRange{{First: 3, Last: 7, Step: 4}}}
	array.Facts.Tally = &lifecycle.Tally{Total: 2}
	r, _ := busyNode(t)
	next := func(cause func() error) (member store.Record) {
		found := errors.New("a task of the array is queued")
		if err := r.Events(t.Context(), cause, func(event Event) error {
			if member = event.Task.Record; member.Array == array.ID && event.Type == berthv1.TaskQueued {
				return found
			}
			return nil
		}); !errors.Is(err, found) {
			t.Fatal(err)
		}
		return member
	}
	first := next(func() error { return r.Submit(t.Context(), array) })
	second := next(func() error {
		defer r.Stop(first.ID, lifecycle.StopIn(0, ""))
		return r.Request(t.Context(), array, lifecycle.Edit{Priority: new(int32(5)), TimeLimit: time.Hour})
	})
	if first.Index != 3 || second.Index != 7 || second.Spec.GetPriority() != 5 || second.Facts.TimeLimit != time.Hour {
		t.Errorf("after index %d came index %d, with %v", first.Index, second.Index, second.Spec)
	}
	r.Stop(second.ID, lifecycle.StopIn(0, ""))
	if got := r.await(array.ID, (*Snapshot).Ended).State.Final(); !strings.Contains(got.Reason, "2 failed (index 3, 7)") {
		t.Errorf("the array ended as %+v", got)
	}
}

func TestARestartGivesQueuedTasksTheirTurns(t *testing.T) {
	before, _ := busyNode(t, newTask("first"), newTask("second"))
	stored := func(id messages.TaskID) store.Record { return before.await(id, isQueued).Record }

	// The first is granted as the queue is rebuilt, before it has asked again.
	r := newRig(t, fakeMachine{}, stored("second"), stored("first"))
	r.await("first", hasGrant)
	if second := r.await("second", isQueued).State; !second.Parked {
		t.Errorf("the second is %+v", second)
	}
	r.Stop("first", lifecycle.StopIn(0, ""))
	if got := r.await("second", hasGrant); got.Ended() {
		t.Fatalf("it ended as %+v", got.State.Final())
	}
}
