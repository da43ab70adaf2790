package docker

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"

	"github.com/berth/berth/executor/internal/driver"
	"github.com/berth/berth/executor/internal/engine"
	"github.com/berth/berth/executor/internal/logs"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/clock"
)

const (
	execPoll = 10 * time.Millisecond
	// hangUpTimeout is how long a hang-up waits for the engine to name the process.
	hangUpTimeout = 30 * time.Second
)

type process struct {
	*engine.Stream
	in dockerContainer
	id string
	// wanted lasts as long as the client. The connection outlasts it, so that
	// a start under way is seen through and hung up on.
	wanted, connected context.Context
	disconnect        func()
}

// Exec returns when the engine answers, which is before the process exists.
func (c dockerContainer) Exec(ctx context.Context, request *berthv1.ExecRequest) (_ driver.Process, err error) {
	options := container.ExecOptions{
		Cmd: request.GetCommand(), Tty: request.GetTty(), DetachKeys: engine.NoDetachKeys,
		User: request.GetUser(), WorkingDir: request.GetWorkingDir(),
		Env: messages.Pairs(request.GetEnv()),
	}
	if request.GetDetach() {
		return nil, c.engine.Call(ctx, func(api *client.Client) error {
			created, err := api.ContainerExecCreate(ctx, c.state.ID, options)
			if err != nil {
				return err
			}
			return api.ContainerExecStart(ctx, created.ID, container.ExecStartOptions{Detach: true, Tty: options.Tty})
		})
	}
	options.AttachStdin, options.AttachStdout, options.AttachStderr = request.GetStdin(), true, true
	if input := request.GetInput(); options.Tty && input.GetRows() > 0 {
		options.ConsoleSize = &[2]uint{uint(input.GetRows()), uint(input.GetColumns())}
	}
	p := &process{in: c, wanted: ctx}
	p.connected, p.disconnect = context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() { time.AfterFunc(hangUpTimeout, p.disconnect) })
	p.Stream, err = c.engine.Hijack(p.connected, options.Tty, func(api *client.Client) (types.HijackedResponse, error) {
		created, err := api.ContainerExecCreate(p.connected, c.state.ID, options)
		if p.id = created.ID; err != nil {
			return types.HijackedResponse{}, err
		}
		return api.ContainerExecAttach(p.connected, p.id, container.ExecAttachOptions{Tty: options.Tty, ConsoleSize: options.ConsoleSize})
	})
	return p, err
}

func (p *process) Resize(ctx context.Context, rows, columns uint32) error {
	return p.in.engine.Call(ctx, func(api *client.Client) error {
		return api.ContainerExecResize(ctx, p.id, container.ResizeOptions{Height: uint(rows), Width: uint(columns)})
	})
}

func (p *process) Wait(deliver func(logs.Stream, []byte)) (int, error) {
	defer p.disconnect()
	drained := make(chan struct{})
	spare := context.AfterFunc(p.wanted, func() {
		defer p.disconnect()
		p.hangUp(drained)
	})
	// The engine resets a connection whose input it has not read, so an error here tells nothing.
	_ = p.Copy(deliver)
	close(drained)
	code, err := p.exitCode(p.wanted)
	if !spare() {
		<-p.connected.Done()
		return 0, context.Cause(p.wanted)
	}
	return code, err
}

func (p *process) inspect(ctx context.Context) (container.ExecInspect, error) {
	return engine.Ask(ctx, p.in.engine, func(api *client.Client) (container.ExecInspect, error) { return api.ContainerExecInspect(ctx, p.id) })
}

func (p *process) exitCode(ctx context.Context) (int, error) {
	for pause := execPoll; ; pause = min(2*pause, time.Second) {
		switch state, err := p.inspect(ctx); {
		case errdefs.IsNotFound(err): // It died with its container.
			return driver.CodeKilled, nil
		case err != nil:
			return 0, fmt.Errorf("learn how the command ended: %w", err)
		case !state.Running:
			return state.ExitCode, nil
		}
		clock.Sleep(ctx, pause)
	}
}

// hangUp does for a process what a closed terminal would. The engine has no
// call that signals one, and would let it run until its container stops.
func (p *process) hangUp(drained <-chan struct{}) {
	for last := false; ; {
		state, err := p.inspect(p.connected)
		if _, ours := p.in.state.Cgroups(state.Pid); state.Running && ours {
			// It leads a process group, and may have ended just now.
			_ = errors.Join(syscall.Kill(-state.Pid, syscall.SIGHUP), syscall.Kill(-state.Pid, syscall.SIGCONT))
		}
		if err != nil || state.Pid != 0 || last {
			return
		}
		select {
		case <-drained:
			last = true
		case <-time.After(execPoll):
		}
	}
}
