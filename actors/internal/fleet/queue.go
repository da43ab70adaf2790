package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/actors/internal/errdefs"
	"github.com/berth/berth/actors/internal/fleet/registry"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/actors/internal/supervisor"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// The limits on tasks that have not ended, and on their submissions. A user's bind those who are not admins.
var (
	fleetLimit = registry.Load{Tasks: 100_000, Bytes: 512 << 20}
	userLimit  = registry.Load{Tasks: 2000, Bytes: 64 << 20}
)

// Submit queues a task, and returns when that is in etcd. An array goes to this
// node at once. It does nothing for an id that the fleet has, or an array's task that it has had. Ready must come first.
func (m *Member) Submit(ctx context.Context, record store.Record) error {
	submission, err := json.Marshal(record)
	if err != nil {
		return err
	}
	entry := registry.NewEntry(record, m.Name)
	entry.Key, entry.SubmissionBytes, entry.QueuedAt = record.Key, len(submission), time.Now()
	switch {
	case record.Facts.Tally != nil:
		entry.Stage, entry.Holder, entry.Instance = registry.Accepted, m.Name, m.Instance
	case len(record.Facts.After) > 0:
		entry.Stage, entry.After = registry.Waiting, record.Facts.After
	default:
		entry.Stage = registry.Queued
	}
	edit := registry.Edit{After: entry, Submission: submission}
	for m.Task(record.ID) == nil && m.Result(record.ID) == nil {
		switch edit.Array = m.Task(record.Array); {
		case record.Array == "":
		case m.Recovering():
			return errors.New("etcd has been restored, and the nodes are entering their tasks again") // One may have this one.
		case m.Stale(m.Name, record.Array):
			return registry.Removed(record.Array) // Its tasks' results may have gone with it.
		case edit.Array == nil:
			return errors.New("the node has yet to enter the array in the fleet")
		}
		entry.Epoch = m.Watermark().Epoch
		taken := m.TakeName(&edit)
		if err := cmp.Or(m.Vet(record), taken); err != nil {
			return err
		}
		made, err := m.Commit(ctx, nil, edit)
		if errors.Is(err, registry.ErrLeaseEnded) {
			return fmt.Errorf("%w; try again", m.down(err))
		} else if err != nil {
			return fmt.Errorf("%w; the task may have been queued all the same, so look for %s when etcd works", m.down(err), record.ID)
		}
		if made {
			m.export(entry, Spans(entry), true)
			break
		}
	}
	return nil
}

// Vet returns the refusal that Submit would give just now, if any.
func (m *Member) Vet(record store.Record) error {
	if first := m.Launched(record.UID, record.Key); first != "" {
		return store.RepeatedError{First: first}
	}
	if err := m.CheckName(record.Spec.GetName(), record.UID); err != nil {
		return err
	}
	switch own, all := m.Load(record.UID); {
	case all.Tasks >= fleetLimit.Tasks || all.Bytes >= fleetLimit.Bytes:
		return fmt.Errorf("%w: the fleet has %d queued or running, in %d MiB; submit more when some have ended", supervisor.ErrTooManyTasks, all.Tasks, all.Bytes>>20)
	case record.Confined == nil:
	case record.Array != "":
		return m.CheckWindow(supervisor.InWindow(record))
	case own.Tasks >= userLimit.Tasks || own.Bytes >= userLimit.Bytes:
		return fmt.Errorf("%w: you have %d queued or running, in %d MiB; %s", supervisor.ErrTooManyTasks, own.Tasks, own.Bytes>>20, supervisor.Remedy(record))
	}
	return nil
}

// amend commits what change makes of a task's entry, until no other write has come between.
func (m *Member) amend(ctx context.Context, id messages.TaskID, change func(*registry.Entry) (registry.Edit, error)) error {
	if err := m.Ready(ctx); err != nil {
		return fmt.Errorf("%w; try again when etcd works", err)
	}
	for entry := m.Task(id); entry != nil; entry = m.Task(id) {
		edit, err := change(entry)
		if err != nil {
			return err
		}
		edit.Before = entry
		if made, err := m.Commit(ctx, nil, edit); made || err != nil {
			return m.down(err)
		}
	}
	return registry.Removed(id)
}

// Stop ends a task that no node has accepted, or else asks its node to. The
// accept and the stop are writes to one entry, so just one of them comes first.
func (m *Member) Stop(ctx context.Context, id messages.TaskID, stop lifecycle.Stop) error {
	return m.amend(ctx, id, func(entry *registry.Entry) (registry.Edit, error) {
		next := *entry
		switch {
		case entry.Stage == registry.Ended:
		case !entry.Taken():
			return registry.Edit{After: entry.Stopped(stop)}, nil
		case entry.Stop == nil || stop.Deadline.Before(entry.Stop.Deadline):
			next.Stop = &stop
		}
		return registry.Edit{After: &next}, nil
	})
}

// Update changes the GPUs, cpus, memory, time limit or priority of a task that no node has accepted.
func (m *Member) Update(ctx context.Context, id messages.TaskID, change func(*berthv1.TaskSpec)) error {
	return m.amend(ctx, id, func(entry *registry.Entry) (registry.Edit, error) {
		if entry.Stage == registry.Placed || entry.IsMember() && entry.Holder == "" {
			return registry.Edit{}, errdefs.NotNow.Errorf("the gang has its nodes; update each member once it runs, as in 'TASK[0]'")
		}
		if entry.Holder != "" || entry.Stage == registry.Ended {
			return registry.Edit{}, errdefs.Restarting.Errorf("a node has taken the task") // The request is for that node.
		}
		next, was, spec := *entry, entry.Spec, proto.CloneOf(entry.Spec.TaskSpec)
		change(spec)
		if next.Spec = registry.Summarize(spec); proto.Equal(spec.GetGpus(), was.GetGpus()) && spec.GetCpus() == was.GetCpus() && spec.GetMemoryBytes() == was.GetMemoryBytes() {
			// One that is on offer may have backfilled, and stays so for as long as its node pulls the image.
			return registry.Edit{After: &next}, errdefs.NotNow.Wrap(m.CheckRetime(ctx, id, spec.GetTimeLimit().AsDuration()))
		}
		if next.Stage == registry.Bound {
			next = *next.Unbound()
		}
		// It is asked about as another task, and a later attempt may wait whatever the spec says.
		trial := next
		trial.ID, trial.Attempt = id+"+", 2
		refused, err := admitting.askLeader(ctx, m, &trial)
		return registry.Edit{After: &next}, cmp.Or(errdefs.NotNow.Wrap(err), errdefs.NoRoom.Wrap(refused.or(nil)))
	})
}

// Remove takes a task from the fleet, and first ends it if need be. A node that
// has it kills and deletes its copy when it hears of that.
func (m *Member) Remove(ctx context.Context, id messages.TaskID) error {
	err := m.amend(ctx, id, func(entry *registry.Entry) (registry.Edit, error) {
		switch {
		case entry.Stage == registry.Ended:
			return registry.Edit{After: entry}, nil
		case entry.Holder == "":
			return registry.Edit{After: entry.Stopped(lifecycle.StopIn(0, ""))}, nil
		}
		stopped := entry.Stopped(lifecycle.StopIn(0, ""))
		stopped.Outcome.Reason = fmt.Sprintf("removed on request; node %s kills it when it hears of that", entry.Holder)
		return registry.Edit{After: stopped, Abandon: true}, nil
	})
	if err != nil {
		return err
	}
	if err := m.settleDependents(ctx, id); err != nil {
		return err
	}
	return m.amend(ctx, id, func(*registry.Entry) (registry.Edit, error) { return registry.Edit{Abandon: true}, nil })
}

// SetDrained keeps new tasks from a node, or lets them come again. To drain a
// silent node that has no task left is to retire it: it is not listed until it returns.
func (m *Member) SetDrained(ctx context.Context, node string, drained bool) error {
	if err := m.Ready(ctx); err != nil {
		return fmt.Errorf("%w; try again when etcd works", err)
	}
	if known := m.Node(node); known.Address == "" && !known.Drained {
		return errdefs.NotFound.Errorf("there is no node %.80q; `berth nodes` lists them", node)
	}
	busy := m.Tasks(func(entry *registry.Entry) bool { return entry.Node() == node && entry.Stage != registry.Ended })
	return m.down(m.MarkDrained(ctx, node, drained, drained && len(busy) == 0))
}
