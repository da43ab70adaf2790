package container

import (
	"context"
	"errors"

	"github.com/berth/berth/actors/internal/errdefs"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/clock"
)

// Tasks are the node's other tasks. A task that is gone gives store.ErrNotFound.
type Tasks interface {
	Record(context.Context, messages.TaskID) (store.Record, error)
	// Follow calls changed with a task's state, now and at each change, and returns its outcome.
	Follow(ctx context.Context, task messages.TaskID, changed func(lifecycle.State)) (lifecycle.Outcome, error)
	// Notify is a Follow that returns at once. Neither call may block.
	Notify(ctx context.Context, task messages.TaskID, changed func(lifecycle.State), ended func(lifecycle.Outcome, error))
	Submit(context.Context, store.Record) error
	// EndChildren stops the tasks nested in a task, or an array's, and returns when all have ended.
	EndChildren(context.Context, messages.TaskID, lifecycle.Stop) error
	// Discard deletes an ended task, if it is there.
	Discard(context.Context, messages.TaskID) error
}

// ErrParentEnding fails a nested task's launch.
var ErrParentEnding = errdefs.NotNow.Errorf("its parent is ending, and a task can be nested only in one that runs")

// submitOnce submits a task of an array or a group, unless an earlier daemon has.
func (s *step) submitOnce(ctx context.Context, member store.Record) error {
	_, err := s.Tasks.Record(ctx, member.ID)
	if errors.Is(err, store.ErrNotFound) {
		return s.Tasks.Submit(ctx, member)
	}
	return err
}

func (s *step) ancestor(ctx context.Context, id messages.AttemptID) (lifecycle.Attempt, error) {
	record, err := s.Tasks.Record(ctx, id.Task)
	if errors.Is(err, store.ErrNotFound) || err == nil && (record.AttemptID() != id || !record.Facts.Runs()) {
		err = ErrParentEnding
	}
	return record.Facts.Attempt, err
}

func (s *step) inheritedGPUs(ctx context.Context) ([]gpu.GPU, error) {
	root, err := s.ancestor(ctx, s.record.Ancestors[0])
	for ; err == nil && root.Resize != nil; root, err = s.ancestor(ctx, s.record.Ancestors[0]) {
		clock.Sleep(ctx, firstRetryPause) // Its GPUs are about to change.
	}
	if err != nil {
		return nil, err
	}
	return s.inventoried(ctx, root.UUIDs())
}
