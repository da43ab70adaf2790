package executor

import (
	"context"

	"github.com/berth/berth/executor/internal/logs"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

var streamNames = map[logs.Stream]string{
	logs.Stdout: berthv1.StreamStdout,
	logs.Stderr: berthv1.StreamStderr,
	logs.Notice: berthv1.StreamNotice,
}

// ReadLogs emits the output of all a task's attempts, from offset on. It follows
// the log, which need not exist yet, until until is closed, and then emits the
// rest. However slow emit is, the task never waits for it.
func (r *Runtime) ReadLogs(ctx context.Context, task messages.TaskID, offset uint64, until <-chan struct{}, emit func(messages.LogChunk) error) error {
	return logs.Follow(ctx, r.root.Task(task).Logs(), offset, until, func(frame logs.Frame, missed uint64) error {
		return emit(messages.LogChunk{
			Stream: streamNames[frame.Stream], Data: frame.Data, Time: frame.Time,
			NextOffset: frame.End(), Missed: missed,
		})
	})
}
