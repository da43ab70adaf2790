package actors

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/actors/internal/fleet"
	"github.com/berth/berth/actors/internal/fleet/registry"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/actors/internal/supervisor"
	"github.com/berth/berth/messages"
)

// fleetPeers lets an array have its tasks, and a task wait for others, on any node.
type fleetPeers struct {
	supervisor.Supervisor
	fleet *fleet.Member
}

func (p fleetPeers) Record(ctx context.Context, id messages.TaskID) (store.Record, error) {
	record, err := p.Supervisor.Record(ctx, id)
	if entry := p.fleet.Task(id); entry != nil && errors.Is(err, store.ErrNotFound) {
		return fleet.Snapshot(entry).Record, nil
	}
	return record, err
}

func (p fleetPeers) Follow(ctx context.Context, id messages.TaskID, changed func(lifecycle.State)) (lifecycle.Outcome, error) {
	// A task that can't leave this node is followed without etcd.
	if record, err := p.Supervisor.Record(ctx, id); err == nil && !record.Spec.GetReschedule() {
		return p.Supervisor.Follow(ctx, id, changed)
	}
	entry, err := p.fleet.Await(ctx, id, func(entry *registry.Entry) bool {
		changed(fleet.Snapshot(entry).State)
		return false
	})
	if err != nil {
		return lifecycle.Outcome{}, err
	}
	return *entry.Outcome, nil
}

func (p fleetPeers) Submit(ctx context.Context, record store.Record) error {
	if record.Placement == nil {
		return p.Supervisor.Submit(ctx, record)
	}
	if err := p.fleet.Ready(ctx); err != nil {
		return err
	}
	// Cut short, it might land after the array's stop had looked for its tasks.
	return p.fleet.Submit(context.WithoutCancel(ctx), record)
}

// EndChildren does not wait for a silent node, which finds the stop when it is back.
func (p fleetPeers) EndChildren(ctx context.Context, id messages.TaskID, stop lifecycle.Stop) error {
	if err := p.Supervisor.EndChildren(ctx, id, stop); err != nil {
		return err
	}
	if record, err := p.Supervisor.Record(ctx, id); err != nil || record.Facts.Tally == nil || record.Placement == nil {
		return err
	}
	if err := p.fleet.Ready(ctx); err != nil {
		return err
	}
	members := p.fleet.Tasks(func(entry *registry.Entry) bool { return entry.Array == id && entry.Outcome == nil })
	var stops errgroup.Group
	for _, member := range members {
		stops.Go(func() error {
			err := p.fleet.Stop(ctx, member.ID, stop)
			if err == nil {
				_, err = p.fleet.Await(ctx, member.ID, func(entry *registry.Entry) bool { return p.fleet.Silent(entry.Holder) })
			}
			if errors.Is(err, store.ErrNotFound) {
				return nil
			}
			return err
		})
	}
	return stops.Wait()
}

func (p fleetPeers) Discard(ctx context.Context, id messages.TaskID) error {
	if err := errors.Join(p.Supervisor.Discard(ctx, id), p.fleet.Joined()); err != nil {
		return err
	}
	if entry := p.fleet.Task(id); entry != nil && entry.Holder != p.fleet.Name {
		return p.fleet.Remove(ctx, id)
	}
	return nil
}
