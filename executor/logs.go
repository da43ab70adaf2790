package executor

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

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
func (r *Runtime) ReadLogs(ctx context.Context, task messages.TaskID, offset uint64, until <-chan struct{}, emit func(*berthv1.ReadLogsResponse) error) error {
	return logs.Follow(ctx, r.root.Task(task).Logs(), offset, until, func(frame logs.Frame, missed uint64) error {
		return emit(&berthv1.ReadLogsResponse{
			Stream: streamNames[frame.Stream], Data: frame.Data, Time: timestamppb.New(frame.Time),
			NextOffset: frame.End(), MissedBytes: missed,
		})
	})
}

// LogOffset is where ReadLogs begins so as to give at most the last tail lines,
// if that is set, and nothing from before since, if that is not zero.
func (r *Runtime) LogOffset(task messages.TaskID, tail *uint32, since time.Time) (uint64, error) {
	dir := r.root.Task(task).Logs()
	var byLines, byTime uint64
	var linesErr, timeErr error
	if tail != nil {
		byLines, linesErr = logs.SeekLines(dir, int(*tail))
	}
	if !since.IsZero() {
		byTime, timeErr = logs.SeekTime(dir, since)
	}
	return max(byLines, byTime), errors.Join(linesErr, timeErr)
}
