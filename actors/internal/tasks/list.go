package tasks

import (
	"cmp"
	"context"
	"slices"

	"github.com/berth/berth/actors/internal/allocator"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/node"
	"github.com/berth/berth/actors/internal/present"
	"github.com/berth/berth/actors/internal/schedule"
	"github.com/berth/berth/actors/internal/supervisor"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// EveryArray is the array with which Tasks lists all arrays' tasks beside the others.
const EveryArray = "*"

// A filter is what a listing asks for.
type filter struct {
	all bool
	// array is an id, EveryArray, or empty for the tasks of none.
	array messages.TaskID
	// limit is 0 for none.
	limit int
}

func (f filter) passes(ended bool, array messages.TaskID) bool {
	return (f.all || !ended) && (f.array == EveryArray || f.array == array)
}

func (s *Service) filter(ctx context.Context, caller messages.Identity, request *berthv1.ListTasksRequest) (wanted filter, err error) {
	array := request.GetArray()
	wanted = filter{all: request.GetAll(), array: messages.TaskID(array), limit: int(request.GetLimit())}
	if array != "" && array != EveryArray {
		wanted.array, err = s.resolve(ctx, caller, array)
	}
	return wanted, err
}

// first returns the first count of all in order, or with 0 all of them, and spares itself sorting the rest.
func first[T any](all []T, count int, order func(a, b T) int) []T {
	if count == 0 || count >= len(all) {
		slices.SortFunc(all, order)
		return all
	}
	kept := all[:count]
	slices.SortFunc(kept, order)
	for _, each := range all[count:] {
		if order(each, kept[count-1]) < 0 {
			at, _ := slices.BinarySearchFunc(kept, each, order)
			kept = slices.Insert(kept[:count-1], at, each)
		}
	}
	return kept
}

// Tasks returns this node's tasks that have not ended, or all of them, newest first.
// An array's own tasks are listed only if the request names it, and then alone.
func (s *Service) Tasks(ctx context.Context, caller messages.Identity, request *berthv1.ListTasksRequest) ([]*berthv1.Task, error) {
	wanted, err := s.filter(ctx, caller, request)
	if err != nil {
		return nil, err
	}
	actors := s.node.Actors()
	snapshots, err := actors.Supervisor.List(ctx)
	if err == nil && wanted.all {
		snapshots, err = s.withEnded(snapshots, request.GetArray())
	}
	if err != nil {
		return nil, err
	}
	snapshots = slices.DeleteFunc(snapshots, func(task *supervisor.Snapshot) bool {
		return !wanted.passes(task.Ended(), task.Record.Array) || !s.has(task)
	})
	return s.describe(ctx, actors, caller, first(snapshots, wanted.limit, func(a, b *supervisor.Snapshot) int {
		return cmp.Or(b.Record.CreatedAt.Compare(a.Record.CreatedAt), cmp.Compare(a.Record.ID, b.Record.ID))
	})...)
}

func (s *Service) withEnded(live []*supervisor.Snapshot, array string) ([]*supervisor.Snapshot, error) {
	hasActor := make(map[messages.TaskID]bool, len(live))
	for _, snapshot := range live {
		hasActor[snapshot.Record.ID] = true
	}
	records, err := s.node.Store.Ended(array == "" || array == EveryArray, array != "")
	for _, record := range records {
		if !hasActor[record.ID] {
			live = append(live, supervisor.Stored(record))
		}
	}
	return live, err
}

// has reports whether a task is on this node's disk, and has not been taken from it.
func (s *Service) has(task *supervisor.Snapshot) bool {
	return task.State.Phase != lifecycle.Admitting && task.State.Phase != lifecycle.Gone && !s.directory.stale(task.Record.ID)
}

// Unheld is Tasks for those that no node lists: the ones in the fleet's
// queue, and on nodes that are silent or in unanswered. With an error, it returns what was last known.
func (s *Service) Unheld(ctx context.Context, caller messages.Identity, request *berthv1.ListTasksRequest, unanswered []string) ([]*berthv1.Task, error) {
	wanted, err := s.filter(ctx, caller, request)
	if err != nil {
		return nil, err
	}
	return s.directory.unheld(ctx, caller, wanted, unanswered)
}

// Members lists an array's tasks that may still wait, here or in the fleet's queue. Unlike Tasks, it has those that are not on disk yet.
func (s *Service) Members(ctx context.Context, array messages.TaskID) ([]messages.TaskID, error) {
	snapshots, err := s.node.Actors().Supervisor.List(ctx)
	ids := s.directory.queued(array)
	for _, task := range snapshots {
		if task.Record.Array == array && task.State.Waits() {
			ids = append(ids, task.Record.ID)
		}
	}
	return ids, err
}

// Select lists this node's tasks that have not ended, and have a wanted spec. Unlike Tasks, it describes none.
func (s *Service) Select(ctx context.Context, wanted func(*berthv1.TaskSpec) bool) (ids []messages.TaskID, err error) {
	snapshots, err := s.node.Actors().Supervisor.List(ctx)
	for _, task := range snapshots {
		if !task.Ended() && wanted(task.Record.Spec.TaskSpec) {
			ids = append(ids, task.Record.ID)
		}
	}
	return ids, err
}

// Images lists the ids of the images of the tasks that have not ended, or that stay.
func (s *Service) Images(ctx context.Context) ([]string, error) {
	snapshots, err := s.node.Actors().Supervisor.List(ctx)
	ids, unread := s.node.Store.LastingImages()
	ids, err = append(ids, s.directory.images()...), cmp.Or(err, unread)
	for _, task := range snapshots {
		if !task.Ended() {
			ids = append(ids, task.State.Attempt.Image.ID)
		}
	}
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), func(id string) bool { return id == "" }), err
}

// describe asks the allocator only for what the tasks need.
func (s *Service) describe(ctx context.Context, actors *node.Actors, caller messages.Identity, snapshots ...*supervisor.Snapshot) ([]*berthv1.Task, error) {
	waits, err := explain(ctx, actors, snapshots)
	var now allocator.Snapshot
	if err == nil && slices.ContainsFunc(snapshots, func(task *supervisor.Snapshot) bool { return len(task.State.Attempt.GPUs) > 0 }) {
		now, err = actors.Allocator.Snapshot(ctx)
	}
	if err != nil {
		return nil, err
	}
	s.directory.explain(ctx, snapshots, waits)
	described := make([]*berthv1.Task, len(snapshots))
	for i, task := range snapshots {
		described[i] = present.Task(caller, task, present.Setting{
			Node: s.node.Name, Sandbox: s.node.Executor.Sandbox(task.Record.ID), Wait: waits[i], GPUs: now.GPUs, CollectAt: s.keep.CollectAt,
		})
	}
	return described, nil
}

// explain returns what each task waits for in the node's queue. An array has the wait of its first queued task.
func explain(ctx context.Context, actors *node.Actors, snapshots []*supervisor.Snapshot) (waits []schedule.Wait, err error) {
	var places []int
	var attempts []messages.AttemptID
	for i, task := range snapshots {
		if task.State.Phase == lifecycle.RunningArray {
			if task, err = actors.Supervisor.FirstQueued(ctx, task.Record.ID); err != nil {
				return nil, err
			}
		}
		if task != nil && task.State.Phase == lifecycle.Allocating {
			places, attempts = append(places, i), append(attempts, task.Record.AttemptID())
		}
	}
	if waits = make([]schedule.Wait, len(snapshots)); len(attempts) == 0 {
		return waits, nil
	}
	explained, err := actors.Allocator.Explain(ctx, attempts)
	for i, attempt := range attempts {
		waits[places[i]] = explained[attempt]
	}
	return waits, err
}
