package container

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth/berth/actors/internal/journal"
	"github.com/berth/berth/actors/internal/kit"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/policy"
	"github.com/berth/berth/actors/internal/schedule"
	"github.com/berth/berth/actors/internal/store"
)

// Request is what a task's present attempt asks of the allocator.
func Request(record store.Record) schedule.Request {
	spec := record.Current()
	spec.Cpus, spec.MemoryBytes = Reserved(record)
	return schedule.Request{Attempt: record.AttemptID(), Due: record.Facts.Attempt.Due, Spec: spec, UID: record.UID, User: record.User}
}

// Reserved returns the cpus and memory that count against the node for a task.
func Reserved(record store.Record) (cpus float64, memoryBytes int64) {
	if IsGroupMember(record) {
		return 0, 0
	}
	size := record.Facts.Size
	return *cmp.Or(size.CPUs, &record.Spec.Cpus), *cmp.Or(size.MemoryBytes, &record.Spec.MemoryBytes)
}

// Reschedule rebuilds the grants and the queue from the tasks' records. The
// queue is filled here because the tasks' actors ask again in no set order.
func Reschedule(capacity schedule.Scalars, rules policy.Policy, view schedule.View, records []store.Record, history schedule.History, now time.Time) (*schedule.Local, error) {
	var (
		held   []schedule.Grant
		queued []schedule.Request
	)
	for _, record := range records {
		switch attempt := record.Facts.Attempt; {
		case attempt.Holds():
			held = append(held, schedule.Grant{
				Request: Request(record), UUIDs: attempt.UUIDs(), StartedAt: attempt.Progress.StartedAt, Stopping: record.Facts.Leaving(),
			})
		case record.Facts.InQueue():
			queued = append(queued, Request(record))
		}
	}
	slices.SortFunc(queued, func(a, b schedule.Request) int { return a.Due.Compare(b.Due) }) // Most then join at the back.
	return schedule.Recover(capacity, rules, view, schedule.Saved{Held: held, Queued: queued, History: history}, now)
}

// Repark does without an actor what one would do for a task that a restart finds in the node's
// queue, which has nothing to write. It returns false for any other, and has then done nothing.
func (e *Env) Repark(parent kit.Ref, record *store.Record, resumed lifecycle.Resumed) (lifecycle.State, bool) {
	attempt := record.AttemptID()
	state, effects := lifecycle.Step(lifecycle.State{Facts: record.Facts, Spec: record.Spec.TaskSpec}, resumed)
	if state.Phase != lifecycle.Allocating || effects != lifecycle.Run || !state.Attempt.Queued || !record.Spans.Open(journal.Allocate, attempt.Number) || e.AwaitsOffer(*record) {
		return state, false
	}
	e.Allocator.Rejoin(attempt, func() schedule.Request { return Request(*record) }, answerFor(parent, attempt, state.Serial))
	state, _ = lifecycle.Step(state, lifecycle.Report{Serial: state.Serial, Queued: true, Parked: true})
	return state, true
}
