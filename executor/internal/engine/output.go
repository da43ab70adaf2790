package engine

import (
	"context"
	"io"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/berth/berth/executor/internal/logs"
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
	terminal bool
	classify func(error) error
	// Close ends Copy.
	Close func()
}

// Attach makes an Attachment that lasts at most as long as ctx. One made to a
// container that has already stopped never ends.
func (c *Client) Attach(ctx context.Context, id string, terminal bool) (*Attachment, error) {
	api, hangUp, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	attached, err := api.ContainerAttach(ctx, id, container.AttachOptions{Stream: true, Stdout: true, Stderr: true})
	if err != nil {
		hangUp()
		return nil, c.classify(ctx, err)
	}
	return c.attachment(ctx, attached.Reader, terminal, hangUp), nil
}

func (c *Client) attachment(ctx context.Context, reader io.Reader, terminal bool, hangUp func()) *Attachment {
	classify := func(err error) error { return c.classify(ctx, err) }
	return &Attachment{reader: reader, terminal: terminal, classify: classify, Close: hangUp}
}

// Copy returns nil when the engine hangs up: because the container has stopped,
// or because the engine has.
func (a *Attachment) Copy(deliver func(Output)) error {
	handle := func(stream logs.Stream, data []byte) error {
		deliver(Output{Stream: stream, Time: time.Now(), Data: data})
		return nil
	}
	if a.terminal { // It has one stream, which comes bare.
		_, err := io.Copy(streamWriter{logs.Stdout, handle}, a.reader)
		return a.classify(err)
	}
	return a.classify(split(a.reader, handle))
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
