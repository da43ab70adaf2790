package fleet

import (
	"context"
	"time"

	"github.com/berth/berth/actors/internal/fleet/registry"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/actors/internal/supervisor"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/clock"
)

// Silent reports whether another node has lost its lease.
func (m *Member) Silent(node string) bool { return node != "" && node != m.Name && !m.Node(node).Live }

// Held reports whether a node has the task on disk, and can be asked about it.
func (m *Member) Held(entry *registry.Entry) bool {
	return entry.Status != nil && !m.Silent(entry.Holder)
}

// Snapshot returns as much of a task as its entry has.
func Snapshot(entry *registry.Entry) *supervisor.Snapshot {
	record := store.Record{
		ID: entry.ID, Number: entry.Number, UID: entry.UID, User: entry.User, Array: entry.Array, Index: entry.Index, Role: entry.Spec.GetRole(),
		CreatedAt: entry.CreatedAt, Spec: store.Spec{TaskSpec: entry.Spec.TaskSpec}, Trace: entry.Trace, Placement: &entry.Placement,
		Facts: lifecycle.Facts{After: entry.After, TimeLimit: entry.Spec.GetTimeLimit().AsDuration(), Attempt: lifecycle.Attempt{
			Number: entry.Attempt, Due: entry.Due, Queued: true, Image: messages.Image{ID: entry.Placement.Image.ID}, Outcome: entry.Outcome,
		}},
	}
	phase := lifecycle.Allocating
	if status := entry.Status; status != nil {
		record.Facts.Attempt.GPUs, record.Facts.Attempt.Progress.StartedAt = status.GPUs, status.StartedAt
	}
	if gang := entry.Gang; gang != nil {
		record.Facts.Attempt.Progress, record.Facts.Attempt.Launched = gang.Attempt.Progress, entry.Stage == registry.Placed
	}
	switch {
	case entry.Outcome != nil:
		phase = lifecycle.Ended
	case entry.Stage == registry.Waiting:
		phase = lifecycle.Awaiting
	case record.Facts.Attempt.Ran():
		phase = lifecycle.Running
	}
	return &supervisor.Snapshot{Record: record, State: lifecycle.State{Facts: record.Facts, Phase: phase}}
}

// Spec returns a task's whole spec if etcd still has that, or else its summary.
func (m *Member) Spec(ctx context.Context, entry *registry.Entry) *berthv1.TaskSpec {
	if entry.SubmissionBytes > 0 && m.Joined() == nil {
		ctx, cancel := context.WithTimeout(ctx, courtesyLimit)
		defer cancel()
		if record, err := m.Submission(ctx, entry.ID); err == nil {
			return placed(record, entry).Current()
		}
	}
	return entry.Spec.TaskSpec
}

// Await returns a task's entry once it is done, or has ended.
func (m *Member) Await(ctx context.Context, id messages.TaskID, done func(*registry.Entry) bool) (*registry.Entry, error) {
	return m.Watch(ctx, id, 0, done)
}

// Watch is Await that also asks done at each refresh, unless that is 0.
func (m *Member) Watch(ctx context.Context, id messages.TaskID, refresh time.Duration, done func(*registry.Entry) bool) (*registry.Entry, error) {
	follower := m.Follow(id)
	defer follower.Close()
	for ticks := time.Tick(refresh); ctx.Err() == nil; {
		switch entry, gone := follower.Entry(); {
		case entry == nil && m.Revision() == 0, (entry == nil || gone && entry.Outcome == nil) && m.Recovering():
			clock.Sleep(ctx, retryPause) // Nothing is known until etcd has answered, and has the nodes' tasks.
			continue
		case entry == nil && m.Task(id) != nil:
			continue // It has come since the first look.
		case entry == nil || gone && entry.Outcome == nil:
			return nil, registry.Removed(id)
		case done(entry) || entry.Outcome != nil:
			return entry, nil
		}
		select {
		case <-follower.Changed():
		case <-ticks:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

// An Event is a change that no node's supervisor sees.
type Event struct {
	// Type is as in supervisor.Event.
	Type  string
	Entry *registry.Entry
}

// Events calls tell, which must not block, with those that this node speaks for.
func (m *Member) Events(tell func(Event)) (cancel func()) {
	return m.Subscribe(false, func(news registry.News) {
		for _, change := range news.Tasks {
			if event := m.eventOf(change); event.Type != "" && m.tells(event.Entry) {
				tell(event)
			}
		}
		for _, change := range news.Nodes {
			if change.Before.Live == change.After.Live || change.After.Name == m.Name {
				continue
			}
			for _, entry := range m.Tasks(func(e *registry.Entry) bool {
				return e.Holder == change.After.Name && e.Status != nil && e.Outcome == nil
			}) {
				if event := (Event{entry.Status.State, entry}); m.tells(entry) {
					if !change.After.Live {
						event.Type = berthv1.TaskUnreachable
					}
					tell(event)
				}
			}
		}
	})
}

func (m *Member) eventOf(change registry.Change) Event {
	switch before, after := change.Before, change.After; {
	case after == nil && !m.Held(before):
		return Event{"removed", before}
	case after == nil || after.Holder != "":
	case after.Outcome != nil && (before == nil || before.Outcome == nil):
		return Event{after.Outcome.State, after}
	case after.Outcome == nil && (before == nil || before.Taken() && !after.Taken()):
		return Event{berthv1.TaskQueued, after}
	case after.Gang != nil && after.Gang.Attempt.Ran() && !before.Gang.Attempt.Ran():
		return Event{berthv1.TaskRunning, after}
	}
	return Event{}
}
