package control

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/berth/berth/actors/internal/admission"
	"github.com/berth/berth/actors/internal/errdefs"
	"github.com/berth/berth/actors/internal/supervisor"
	"github.com/berth/berth/actors/internal/tasks"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// Logs emits a task's output. With follow it goes on until the task has ended.
func (c *Control) Logs(ctx context.Context, caller messages.Identity, request *berthv1.ReadLogsRequest, emit func(*berthv1.ReadLogsResponse) error) error {
	found, err := c.Tasks.FindOwn(ctx, caller, request.GetTask(), "read the logs of")
	if err == nil && request.GetFollow() {
		found, err = found.AwaitNode(ctx)
	}
	task, err := tasks.Here(found, err)
	if errors.As(err, new(tasks.UnplacedError)) {
		return nil
	} else if err != nil {
		return err
	}
	base := task.Record.LogBase()
	offset, since := max(request.GetOffset(), base)-base, time.Time{}
	if request.GetSince() != nil {
		since = request.GetSince().AsTime()
	}
	if request.GetOffset() == 0 && (request.Tail != nil || !since.IsZero()) {
		if offset, err = c.Node.Executor.LogOffset(task.Record.ID, request.Tail, since); err != nil {
			return err
		}
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	complete := make(chan struct{})
	if request.GetFollow() {
		go func() {
			if _, err := task.Actors.Supervisor.Await(ctx, task.Snapshot, (*supervisor.Snapshot).Ended); err != nil {
				cancel(err)
				return
			}
			close(complete)
		}()
	} else {
		close(complete)
	}
	err = c.Node.Executor.ReadLogs(ctx, task.Record.ID, offset, complete, func(chunk *berthv1.ReadLogsResponse) error {
		chunk.NextOffset += base
		return emit(chunk)
	})
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// Input waits for a task to run, then passes it what next gives, until that is io.EOF.
func (c *Control) Input(ctx context.Context, caller messages.Identity, reference string, next func() (*berthv1.Input, error)) error {
	found, err := c.Tasks.FindOwn(ctx, caller, reference, "attach to")
	if err == nil {
		found, err = found.AwaitNode(ctx)
	}
	if err != nil {
		return err
	}
	if _, away := found.Local(); away != nil {
		return nil // It has ended.
	}
	task, err := c.Tasks.FindInside(ctx, caller, reference, "attach to")
	if err != nil {
		return err
	}
	now, err := task.Actors.Supervisor.Await(ctx, task.Snapshot, func(s *supervisor.Snapshot) bool {
		return s.State.Attempt.Holds() && s.State.Attempt.Ran() && !s.State.Attempt.Exited()
	})
	if err != nil || now.Ended() {
		return err
	}
	return errdefs.NotNow.Wrap(c.Node.Executor.Input(ctx, now.Record.AttemptID(), next))
}

// Exec runs the command of first in a running task, and returns its exit code.
func (c *Control) Exec(ctx context.Context, caller messages.Identity, first *berthv1.ExecRequest,
	next func() (*berthv1.Input, error), emit func(stream string, data []byte) error,
) (int, error) {
	if len(first.GetCommand()) == 0 {
		return 0, errdefs.Invalid.Errorf("there is no command to run in %.140q; give one, such as sh", first.GetTask())
	}
	if err := admission.CheckExec(first); err != nil {
		return 0, errdefs.Invalid.Wrap(err)
	}
	task, err := c.Tasks.FindRunning(ctx, caller, first.GetTask(), "enter")
	if err != nil {
		return 0, err
	}
	code, err := c.Node.Executor.Exec(ctx, task.Record.AttemptID(), first, next, emit)
	return code, errdefs.NotNow.Wrap(err)
}
