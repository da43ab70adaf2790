package engine

import (
	"context"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"
)

// noDetachKeys are keys that nobody types, since the engine insists on having
// some and berth's client has its own. The engine holds the first of them back
// until the next key comes.
const noDetachKeys = "ctrl-@,ctrl-_,ctrl-^,b,ctrl-],e,ctrl-_,r,ctrl-^,t,ctrl-],h"

// endOfFile is a terminal's ^D.
const endOfFile = "\x04"

// A Stdin feeds a process. It is not safe for concurrent use.
type Stdin struct {
	hijacked types.HijackedResponse
	terminal bool
	midLine  bool
	// Close hangs up. That ends a pipe, and leaves a terminal open.
	Close func()
}

// AttachStdin connects to a running container's stdin, at most as long as ctx lasts.
func (c *Client) AttachStdin(ctx context.Context, id string, terminal bool) (*Stdin, error) {
	api, hangUp, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	hijacked, err := api.ContainerAttach(ctx, id, container.AttachOptions{Stream: true, Stdin: true, DetachKeys: noDetachKeys})
	if err != nil {
		hangUp()
		return nil, c.classify(ctx, err)
	}
	return &Stdin{hijacked: hijacked, terminal: terminal, Close: hangUp}, nil
}

// Feed blocks while the process does not read. With end, the process then reads
// an end of file: for good from a pipe, and once from a terminal.
func (s *Stdin) Feed(data []byte, end bool) error {
	if len(data) > 0 {
		if _, err := s.hijacked.Conn.Write(data); err != nil {
			return err
		}
		last := data[len(data)-1]
		s.midLine = last != '\n' && last != '\r'
	}
	if !end {
		return nil
	}
	if !s.terminal {
		return s.hijacked.CloseWrite()
	}
	keys := endOfFile
	if s.midLine {
		keys += endOfFile // The first only hands over the unfinished line.
	}
	s.midLine = false
	_, err := s.hijacked.Conn.Write([]byte(keys))
	return err
}

// Resize sets the size of a container's terminal.
func (c *Client) Resize(ctx context.Context, id string, rows, columns uint32) error {
	return c.call(ctx, func(api *client.Client) error {
		return api.ContainerResize(ctx, id, container.ResizeOptions{Height: uint(rows), Width: uint(columns)})
	})
}
