package actors

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/berth/berth/actors/internal/supervisor"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// Logs emits a task's output. With follow it goes on until the task has ended.
func (n *Node) Logs(ctx context.Context, caller messages.Identity, request *berthv1.ReadLogsRequest, emit func(messages.LogChunk) error) error {
	find := n.findOwn
	if request.GetFollow() {
		find = n.findHeld
	}
	c, snapshot, err := find(ctx, caller, request.GetTask(), "read the logs of")
	if entry := unheld(err); entry != nil && entry.Status == nil {
		return nil // It has written nothing.
	} else if err != nil {
		return err
	}
	base := snapshot.Record.LogBase()
	offset, since := max(request.GetOffset(), base)-base, time.Time{}
	if request.GetSince() != nil {
		since = request.GetSince().AsTime()
	}
	if request.GetOffset() == 0 && (request.Tail != nil || !since.IsZero()) {
		if offset, err = n.executor.LogOffset(snapshot.Record.ID, request.Tail, since); err != nil {
			return err
		}
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	complete := make(chan struct{})
	if request.GetFollow() {
		go func(from *supervisor.Snapshot) {
			if _, err := c.supervisor.Await(ctx, from, (*supervisor.Snapshot).Ended); err != nil {
				cancel(err)
				return
			}
			close(complete)
		}(snapshot)
	} else {
		close(complete)
	}
	err = n.executor.ReadLogs(ctx, snapshot.Record.ID, offset, complete, func(chunk messages.LogChunk) error {
		chunk.NextOffset += base
		return emit(chunk)
	})
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// Input waits for a task to run, then passes it what next gives, until that is io.EOF.
func (n *Node) Input(ctx context.Context, caller messages.Identity, reference string, next func() (*berthv1.Input, error)) error {
	if _, _, err := n.findHeld(ctx, caller, reference, "attach to"); unheld(err) != nil {
		return nil // It has ended.
	} else if err != nil {
		return err
	}
	c, snapshot, err := n.findInside(ctx, caller, reference, "attach to")
	if err != nil {
		return err
	}
	snapshot, err = c.supervisor.Await(ctx, snapshot, func(s *supervisor.Snapshot) bool {
		return s.State.Attempt.Holds() && s.State.Attempt.Ran() && !s.State.Attempt.Exited()
	})
	if err != nil || snapshot.Ended() {
		return err
	}
	return NotNow.wrap(n.executor.Input(ctx, snapshot.Record.AttemptID(), next))
}

// Exec runs the command of first in a running task, and returns its exit code.
func (n *Node) Exec(ctx context.Context, caller messages.Identity, first *berthv1.ExecRequest,
	next func() (*berthv1.Input, error), emit func(stream string, data []byte) error,
) (int, error) {
	if len(first.GetCommand()) == 0 {
		return 0, Invalid.wrap(fmt.Errorf("there is no command to run in %.140q; give one, such as sh", first.GetTask()))
	}
	record, err := n.findRunning(ctx, caller, first.GetTask(), "enter")
	if err != nil {
		return 0, err
	}
	code, err := n.executor.Exec(ctx, record.AttemptID(), first, next, emit)
	return code, NotNow.wrap(err)
}

// CopyOut writes a file or folder of a task's container to a tar archive.
func (n *Node) CopyOut(ctx context.Context, caller messages.Identity, reference, path string, archive io.Writer) error {
	_, snapshot, err := n.findInside(ctx, caller, reference, "copy files from")
	if err != nil {
		return err
	}
	if attempt := snapshot.State.Attempt; !attempt.Ran() || attempt.Removed {
		return NotNow.wrap(fmt.Errorf("task %s has no container: it has not run, or was run with --rm; its sandbox is %s",
			reference, n.executor.Sandbox(snapshot.Record.ID)))
	}
	return NotNow.wrap(n.executor.CopyOut(ctx, snapshot.Record.AttemptID(), path, archive))
}
