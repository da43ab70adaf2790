package engine

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/berth/berth/executor/internal/logs"
)

const (
	// ChunkSize is where the engine's log cuts a long line.
	ChunkSize = 16 << 10

	// The engine keeps two files of logFileSize, the newer of them partly full.
	logFileSize = 16 << 20
	// entryOverhead is a little more than what an entry takes there beyond its data.
	entryOverhead = 40
)

// An Output is a piece of what a container wrote. Data is valid only during the
// call that delivers it.
type Output struct {
	Stream logs.Stream
	Time   time.Time
	Data   []byte
}

// An Attachment delivers a container's output, byte for byte, from the moment
// it was made. The task blocks if Copy is not called.
type Attachment struct {
	reader   io.Reader
	classify func(error) error
	// Close ends Copy.
	Close func()
}

// Attach makes an Attachment that lasts at most as long as ctx. One made to a
// container that has already stopped never ends.
func (c *Client) Attach(ctx context.Context, id string) (*Attachment, error) {
	api, hangUp, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	attached, err := api.ContainerAttach(ctx, id, container.AttachOptions{Stream: true, Stdout: true, Stderr: true})
	if err != nil {
		hangUp()
		return nil, c.classify(ctx, err)
	}
	classify := func(err error) error { return c.classify(ctx, err) }
	return &Attachment{reader: attached.Reader, classify: classify, Close: hangUp}, nil
}

// Copy returns nil when the engine hangs up: because the container has stopped,
// or because the engine has.
func (a *Attachment) Copy(deliver func(Output)) error {
	return a.classify(split(a.reader, func(stream logs.Stream, data []byte) error {
		deliver(Output{Stream: stream, Time: time.Now(), Data: data})
		return nil
	}))
}

// ReadLog delivers the entries that the engine's own log holds now. An entry is
// a line, or a chunk of a long one; a line's chunks share their time. An
// unfinished line is not logged until it fills a chunk or the container stops.
//
// whole is true if the log is too short to have lost its beginning.
func (c *Client) ReadLog(ctx context.Context, id string, deliver func(Output)) (whole bool, err error) {
	size := 0
	err = c.readLog(ctx, id, container.LogsOptions{}, func(entry Output) {
		size += len(entry.Data) + entryOverhead
		deliver(entry)
	})
	return size < logFileSize, err
}

// FollowLog delivers entries from since on, until the container stops. It may
// miss the last few.
func (c *Client) FollowLog(ctx context.Context, id string, since time.Time, deliver func(Output)) error {
	options := container.LogsOptions{Follow: true}
	if !since.IsZero() {
		options.Since = since.Format(time.RFC3339Nano)
	}
	return c.readLog(ctx, id, options, deliver)
}

func (c *Client) readLog(ctx context.Context, id string, options container.LogsOptions, deliver func(Output)) error {
	options.ShowStdout, options.ShowStderr, options.Timestamps = true, true, true
	return c.callContainer(ctx, func(api *client.Client) error {
		body, err := api.ContainerLogs(ctx, id, options)
		if err != nil {
			return err
		}
		defer body.Close()
		inLongLine := map[logs.Stream]time.Time{}
		return split(body, func(stream logs.Stream, message []byte) error {
			stamp, data, _ := bytes.Cut(message, []byte(" "))
			at := parseTime(string(stamp))
			if at.IsZero() {
				return fmt.Errorf("an entry of the engine's log begins with %.40q, not with a time", stamp)
			}
			switch {
			case bytes.HasSuffix(data, []byte("\n")):
			case len(data) == ChunkSize:
				inLongLine[stream] = at
			case at.Equal(inLongLine[stream]):
				// Docker 20.10 drops the newline after a line's last chunk.
				data = append(data[:len(data):len(data)], '\n')
			}
			deliver(Output{Stream: stream, Time: at, Data: data})
			return nil
		})
	})
}

// split calls handle once for each message of a multiplexed stream.
func split(multiplexed io.Reader, handle func(logs.Stream, []byte) error) error {
	_, err := stdcopy.StdCopy(streamWriter{logs.Stdout, handle}, streamWriter{logs.Stderr, handle}, multiplexed)
	return err
}

type streamWriter struct {
	stream logs.Stream
	handle func(logs.Stream, []byte) error
}

func (w streamWriter) Write(data []byte) (int, error) { return len(data), w.handle(w.stream, data) }
