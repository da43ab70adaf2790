package container

import (
	"github.com/berth/berth/actors/internal/schedule"
	"github.com/berth/berth/actors/internal/store"
)

// Claim is what a task's present attempt asks of the allocator.
func Claim(record store.Record) schedule.Claim {
	return schedule.Claim{Attempt: record.AttemptID(), Due: record.Facts.Attempt.Due, Spec: record.Spec.TaskSpec}
}

// Reschedule rebuilds the grants and the queue from the tasks' records. The
// queue is filled here because the tasks' actors ask again in no set order.
func Reschedule(capacity schedule.Scalars, view schedule.View, records []store.Record) (*schedule.Scheduler, error) {
	var (
		held   []schedule.Holding
		queued []schedule.Claim
	)
	for _, record := range records {
		switch attempt := record.Facts.Attempt; {
		case attempt.Holds():
			held = append(held, schedule.Holding{Claim: Claim(record), UUIDs: attempt.UUIDs()})
		case record.Facts.InQueue():
			queued = append(queued, Claim(record))
		}
	}
	return schedule.Recover(capacity, view, held, queued)
}
