package engine

import (
	"context"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"

	"github.com/berth/berth/messages/berthv1"
)

// An Exec is a further process in a container. Closing its Output closes its
// Stdin too, and does nothing to the process.
type Exec struct {
	Output *Attachment
	Stdin  *Stdin

	client *Client
	id     string
}

// Exec runs a command with the container's user, environment and limits. The
// engine answers before the process exists.
func (c *Client) Exec(ctx context.Context, id string, request *berthv1.ExecRequest, confined bool) (*Exec, error) {
	api, hangUp, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	terminal := request.GetTty()
	var size *[2]uint
	if input := request.GetInput(); terminal && input.GetRows() > 0 {
		size = &[2]uint{uint(input.GetRows()), uint(input.GetColumns())}
	}
	options := container.ExecOptions{
		Cmd: request.GetCommand(), Tty: terminal, ConsoleSize: size, DetachKeys: noDetachKeys,
		AttachStdin: request.GetStdin(), AttachStdout: true, AttachStderr: true,
	}
	if confined {
		confineExec(&options)
	}
	created, err := api.ContainerExecCreate(ctx, id, options)
	if err != nil {
		hangUp()
		return nil, c.classify(ctx, err)
	}
	hijacked, err := api.ContainerExecAttach(ctx, created.ID, container.ExecAttachOptions{Tty: terminal, ConsoleSize: size})
	if err != nil {
		hangUp()
		return nil, c.classify(ctx, err)
	}
	return &Exec{
		Output: c.attachment(ctx, hijacked.Reader, terminal, hangUp),
		Stdin:  &Stdin{hijacked: hijacked, terminal: terminal, Close: hangUp},
		client: c,
		id:     created.ID,
	}, nil
}

// An ExecState is what the engine says about an Exec.
type ExecState struct {
	// PID is the host's, and 0 until the process exists.
	PID      int
	Running  bool
	ExitCode int
}

// State fails with ErrNotFound once the container is gone.
func (e *Exec) State(ctx context.Context) (state ExecState, err error) {
	err = e.client.callContainer(ctx, func(api *client.Client) error {
		found, err := api.ContainerExecInspect(ctx, e.id)
		state = ExecState{PID: found.Pid, Running: found.Running, ExitCode: found.ExitCode}
		return err
	})
	return state, err
}

// Resize sets the size of the process's terminal.
func (e *Exec) Resize(ctx context.Context, rows, columns uint32) error {
	return e.client.call(ctx, func(api *client.Client) error {
		return api.ContainerExecResize(ctx, e.id, container.ResizeOptions{Height: uint(rows), Width: uint(columns)})
	})
}
