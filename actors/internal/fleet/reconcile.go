package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/actors/internal/fleet/registry"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/actors/internal/supervisor"
	"github.com/berth/berth/messages"
)

// errOvertaken calls for another look at once, since the entry has changed.
var errOvertaken = errors.New("another write came first")

// reconcile does whatever a task's entry and the node's store, taken together, call for.
func (a *agent) reconcile(ctx context.Context, id messages.TaskID) error {
	// In this order: an entry is taken away in the transaction that marks the copy stale.
	entry, stale := a.Task(id), a.Stale(a.Name, id)
	own, err := a.host.Look(ctx, id)
	switch {
	case errors.Is(err, store.ErrNotFound), err == nil && own.State.Phase == lifecycle.Gone:
		own = nil
	case err != nil:
		return err
	case own.State.Phase == lifecycle.Admitting:
		return nil // It will change when it is on disk.
	}
	if stale {
		return a.purge(ctx, id, own)
	}
	if own != nil {
		return a.speakFor(ctx, entry, own)
	}
	switch outcome, err := a.host.Tombstone(id); {
	case err != nil:
		return err
	case outcome != nil:
		return a.deleteEntry(ctx, id, entry, outcome)
	case !a.concerns(entry):
		return nil
	case entry.FromBackup && entry.Status == nil:
		return a.commit(ctx, nil, registry.Edit{Before: entry, After: entry.Unaccounted()})
	case entry.Holder == "":
		return a.consider(ctx, entry)
	case entry.Instance != a.Instance:
		return a.disown(ctx, entry)
	case entry.Status == nil:
		return a.recover(ctx, entry)
	default:
		return a.commit(ctx, nil, registry.Edit{Before: entry})
	}
}

func (a *agent) commit(ctx context.Context, fence registry.Fence, edit registry.Edit) error {
	made, err := a.Commit(ctx, fence, edit)
	if err == nil && !made {
		return errOvertaken
	}
	return err
}

// speakFor reports on one of the node's tasks, and passes on what others ask of it.
func (a *agent) speakFor(ctx context.Context, entry *registry.Entry, own *supervisor.Snapshot) error {
	edit := registry.Edit{Before: entry}
	if entry == nil {
		// It is nested, or from before the node joined, or etcd has lost it.
		entry = registry.NewEntry(own.Record, a.Name)
	} else if entry.Holder != "" && entry.Holder != a.Name {
		// After a restore, the copy that was placed last is the task.
		switch order := cmp.Compare(cmp.Or(own.Record.Placement, &store.Placement{}).Earlier, entry.Placement.Earlier); {
		case order < 0:
			return a.purge(ctx, entry.ID, own)
		case order == 0:
			return nil // The work folder has been copied.
		}
		edit.Abandon = true
	}
	edit.After = a.described(entry, own)
	if (edit.Before == nil || edit.After.Spec.GetName() != entry.Spec.GetName()) && own.State.HoldsName() {
		_ = a.TakeName(&edit) // If another task has it, this one goes by its id.
	}
	if entry.Holds() && !edit.After.Holds() {
		// The leader should hear of GPUs that are not usable yet before it hears that they are free.
		if err := a.report(ctx, false); err != nil {
			return err
		}
	}
	if err := a.commit(ctx, nil, edit); err != nil {
		return err
	}

	switch entry = edit.After; {
	case entry.Stop != nil:
		if own.State.Stop == nil || entry.Stop.Deadline.Before(own.State.Stop.Deadline) {
			a.host.Stop(entry.ID, *entry.Stop)
		}
	case entry.Stage == registry.Bound:
		return a.answer(ctx, entry, own.Record, nil)
	}
	// A preemption also cuts a stop's long grace period short.
	if entry.Evict != "" && !own.State.Leaving() && own.State.Phase >= lifecycle.Allocating {
		a.host.Evict(own.Record.AttemptID(), entry.Evict)
	}
	return nil
}

// described returns the entry as the node's own task is now.
func (a *agent) described(entry *registry.Entry, own *supervisor.Snapshot) *registry.Entry {
	record, state, next := own.Record, own.State, *entry
	attempt := state.Attempt
	if attempt.Number != entry.Attempt || entry.Holder != a.Name || entry.Stage == registry.Ended && !own.Ended() {
		next.Stage, next.Attempt, next.Due, next.Offer, next.Evict = registry.Accepted, attempt.Number, attempt.Due, nil, ""
	}
	next.Holder, next.Instance, next.Spec = a.Name, a.Instance, registry.Summarize(record.Current())
	next.Placement, next.Epoch, next.FromBackup = *cmp.Or(record.Placement, &store.Placement{}), a.Watermark().Epoch, false
	next.Outcome, next.After, next.Declined, next.Note, next.FailedPulls, next.RetryAt = nil, nil, nil, "", 0, time.Time{}
	status := &registry.Status{State: state.Status(), Stopping: state.Leaving(), GPUs: attempt.GPUs, StartedAt: attempt.Progress.StartedAt, Stays: state.Stays()}
	next.Status = status

	unoffered := record.NeedsOffer() && !permits(&next, record.AttemptID())
	switch {
	case own.Ended():
		next.Stage, next.Outcome, next.Stop, next.Evict = registry.Ended, state.Final(), nil, ""
	case unoffered && state.Phase == lifecycle.Allocating && !state.Doomed():
		if next.Stage != registry.Queued && next.Stage != registry.Bound {
			next.Stage, next.QueuedAt = registry.Queued, time.Now()
		}
	default:
		if next.Stage != registry.Accepted {
			next.Stage, next.Offer = registry.Accepted, nil
		}
		// A task keeps its room between two restarts, or a restart could take its role over a limit.
		nested := len(record.Ancestors) > 0
		starting := attempt.Outcome != nil && attempt.Outcome.Started
		status.Holds = state.Tally == nil && !unoffered && !starting && (!nested || state.Phase > lifecycle.Allocating)
	}
	if !next.Reschedulable() || state.Lasting {
		next.SubmissionBytes = 0
	}
	return &next
}

// permits reports whether the attempt's offer has been accepted.
func permits(entry *registry.Entry, attempt messages.AttemptID) bool {
	return entry.Stage == registry.Accepted && entry.Offer != nil && entry.Attempt == attempt.Number
}

// AwaitOffer returns when the node has accepted an offer for one of its own tasks.
func (m *Member) AwaitOffer(ctx context.Context, attempt messages.AttemptID) error {
	_, err := m.Until(ctx, attempt.Task, func(entry *registry.Entry) bool { return permits(entry, attempt) && entry.Holder == m.Name })
	return err
}

// deleteEntry is for a task that the node has deleted. It first tells of its end, if that is news.
func (a *agent) deleteEntry(ctx context.Context, id messages.TaskID, entry *registry.Entry, outcome *lifecycle.Outcome) error {
	if entry != nil && (entry.Holder == a.Name || entry.Holder == "") {
		if entry.Stage != registry.Ended {
			ended := entry.Closed(outcome)
			ended.Holder, ended.Instance, ended.Status = a.Name, a.Instance, &registry.Status{State: outcome.State}
			if err := a.commit(ctx, nil, registry.Edit{Before: entry, After: ended}); err != nil {
				return err
			}
			return errOvertaken
		}
		if err := a.settleDependents(ctx, id); err != nil {
			return err
		}
		if err := a.commit(ctx, nil, registry.Edit{Before: entry}); err != nil {
			return err
		}
	}
	return a.host.DeleteTombstone(id)
}

// settleDependents does before a removal what the leader may not have come to yet.
func (m *Member) settleDependents(ctx context.Context, id messages.TaskID) error {
	onIt := func(d lifecycle.Dependency) bool { return d.Task() == id }
	for _, dependent := range m.Tasks(func(other *registry.Entry) bool { return slices.ContainsFunc(other.After, onIt) }) {
		err := m.amend(ctx, dependent.ID, func(entry *registry.Entry) (registry.Edit, error) {
			return registry.Edit{After: cmp.Or(entry.Settled(m.Task), entry)}, nil
		})
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
	}
	return nil
}

// disown deals with a task that an earlier work folder had, under this node's name.
func (a *agent) disown(ctx context.Context, entry *registry.Entry) error {
	edit, why := registry.Edit{Before: entry}, fmt.Sprintf("node %s came back with a new work folder, and without the task", a.Name)
	switch {
	case entry.Stage == registry.Ended:
		edit.After = entry.Closed(entry.Outcome)
	case entry.Reschedulable():
		edit.After = entry.Requeued("rescheduled, since "+why, time.Now())
	default:
		edit.After = entry.Closed(lifecycle.Lost(why, time.Now()))
	}
	return a.commit(ctx, nil, edit)
}

// purge deletes a copy of a task that has been rescheduled or removed while the node was silent.
func (a *agent) purge(ctx context.Context, id messages.TaskID, own *supervisor.Snapshot) error {
	if own != nil {
		a.Log.Warn("deleting a task that was taken from this node", "task", id)
		// The node's allocator refuses for good an attempt that it has released.
		if entry, last := a.Task(id), own.State.Attempt.Number; entry != nil && entry.Holder == "" && entry.Attempt <= last {
			next := *entry
			next.Attempt = last + 1
			if err := a.commit(ctx, nil, registry.Edit{Before: entry, After: &next}); err != nil {
				return err
			}
		}
		if err := a.host.Purge(ctx, own); err != nil {
			return err
		}
	}
	if err := a.host.DeleteTombstone(id); err != nil {
		return err
	}
	if err := a.Purged(ctx, a.Name, id); err != nil {
		return err
	}
	return errOvertaken // It may have been offered here again.
}
