package client

import (
	"context"
	"io"
	"time"

	"github.com/berth/berth/messages/berthv1"
)

// LogOptions choose a part of a task's output. The zero value is all of it so far.
type LogOptions struct {
	// Follow goes on until the task has ended.
	Follow bool
	// Tail, if set, begins that many lines from the end.
	Tail *uint32
	// Since leaves out what was written earlier.
	Since time.Time
	// Offset is where to resume, whatever Tail and Since say: a piece's
	// next_offset, or what LogEnd returned.
	Offset uint64
}

// Logs passes each piece of the task's output to emit, once and in order. An
// error from emit ends the call, and is returned as it is.
func (c *Client) Logs(ctx context.Context, task string, options LogOptions, emit func(*berthv1.ReadLogsResponse) error) error {
	id, err := c.resolve(ctx, task)
	if err != nil {
		return err
	}
	request := &berthv1.ReadLogsRequest{Task: id, Offset: options.Offset, Tail: options.Tail, Since: stamp(options.Since)}
	if options.Follow && options.Tail != nil && options.Offset == 0 {
		// The end moves on while the daemon is away, so a call that may be
		// repeated must first turn it into an offset.
		if *options.Tail == 0 {
			request.Offset, err = c.LogEnd(ctx, id)
		} else {
			err = c.readLogs(ctx, request, emit)
		}
		if err != nil {
			return err
		}
		request.Tail = nil
	}
	request.Follow = options.Follow
	return c.readLogs(ctx, request, emit)
}

// LogEnd returns the offset of the next thing that the task will write.
func (c *Client) LogEnd(ctx context.Context, task string) (uint64, error) {
	request := &berthv1.ReadLogsRequest{Task: task, Tail: new(uint32(1))}
	err := c.readLogs(ctx, request, func(*berthv1.ReadLogsResponse) error { return nil })
	return request.GetOffset(), err
}

// readLogs moves the request's offset past all that it emits.
func (c *Client) readLogs(ctx context.Context, request *berthv1.ReadLogsRequest, emit func(*berthv1.ReadLogsResponse) error) error {
	return c.patiently(ctx, func() error {
		return receive(ctx, c.rpc.ReadLogs, request, func(chunk *berthv1.ReadLogsResponse) error {
			request.Offset = max(request.GetOffset(), chunk.GetNextOffset())
			return emit(chunk)
		})
	})
}

// CopyOut writes a file or folder of a running or ended task to a tar archive.
// The task chose its contents, so extract it with care.
func (c *Client) CopyOut(ctx context.Context, task, path string, archive io.Writer) error {
	return c.explain(receive(ctx, c.rpc.CopyOut, &berthv1.CopyOutRequest{Task: task, Path: path}, writeTo[*berthv1.CopyOutResponse](archive)))
}
