package executor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/berth/berth/executor/internal/engine"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

const (
	execPoll = 10 * time.Millisecond
	// hangUpTimeout is how long a hang-up waits for the engine to name the process.
	hangUpTimeout = 30 * time.Second
	// codeKilled is the exit code of a process that died with its container.
	codeKilled = 128 + int(syscall.SIGKILL)
)

// Exec runs a command in a running task, with its user, environment, limits and
// confinement, and returns the exit code. The first input is in first, and an
// io.EOF from next ends a piped stdin. If ctx ends, or next or emit fails, the
// command gets SIGHUP. One call of next may still be under way when it returns.
func (r *Runtime) Exec(ctx context.Context, attempt messages.AttemptID, first *berthv1.ExecRequest, next func() (*berthv1.Input, error), emit func(stream string, data []byte) error) (code int, err error) {
	if len(first.GetCommand()) == 0 {
		return 0, errors.New("there is no command to run; name one, such as sh")
	}
	container, err := r.runningContainer(ctx, attempt)
	if err != nil {
		return 0, err
	}
	launch, err := r.root.Attempt(attempt).Launch()
	if err != nil {
		return 0, err
	}
	ctx, leave := context.WithCancelCause(ctx)
	defer leave(nil)
	// The connection outlasts the client, so that a start under way is seen through and hung up on.
	lasting, disconnect := context.WithCancel(context.WithoutCancel(ctx))
	defer disconnect()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(hangUpTimeout, disconnect) })()
	process, err := r.engine.Exec(lasting, container.ID, confineCommand(launch.Spec.TaskSpec, first), launch.Owner != nil)
	if err != nil {
		return 0, fmt.Errorf("run the command: %w", err)
	}

	go func() {
		if err := feedExec(ctx, process, first, next); err != nil {
			leave(err)
		}
	}()
	drained, hungUp := make(chan struct{}), make(chan struct{})
	spare := context.AfterFunc(ctx, func() {
		defer close(hungUp)
		defer disconnect()
		hangUp(lasting, process, container.ID, drained)
	})
	// The engine resets a connection whose input it has not read, so an error here tells nothing.
	_ = process.Output.Copy(func(out engine.Output) {
		if ctx.Err() != nil {
			return
		}
		if err := emit(streamNames[out.Stream], bytes.Clone(out.Data)); err != nil {
			leave(err)
		}
	})
	close(drained)
	if code, err = exitCode(ctx, process); !spare() {
		<-hungUp
		return 0, context.Cause(ctx)
	}
	return code, err
}

// feedExec fails only if next does. A process may leave its input unread.
func feedExec(ctx context.Context, process *engine.Exec, first *berthv1.ExecRequest, next func() (*berthv1.Input, error)) error {
	open := first.GetStdin()
	take := func(input *berthv1.Input) error {
		if rows, columns, ok := terminalSize(input); ok && first.GetTty() {
			_ = process.Resize(ctx, rows, columns) // It fails once the process has ended.
		}
		if open {
			err := process.Stdin.Feed(input.GetData(), input.GetClose())
			open = err == nil && (first.GetTty() || !input.GetClose())
		}
		return nil
	}
	_ = take(first.GetInput())
	if err := eachInput(ctx, next, take); err != nil {
		return err
	}
	return take(&berthv1.Input{Close: !first.GetTty()})
}

func exitCode(ctx context.Context, process *engine.Exec) (int, error) {
	for pause := execPoll; ; pause = min(2*pause, time.Second) {
		state, err := process.State(ctx)
		switch {
		case errors.Is(err, engine.ErrNotFound):
			return codeKilled, nil
		case err != nil:
			return 0, fmt.Errorf("learn how the command ended: %w", err)
		case !state.Running:
			return state.ExitCode, nil
		}
		if err := sleep(ctx, pause); err != nil {
			return 0, err
		}
	}
}

// hangUp does for a process what a closed terminal would. The engine has no
// call that signals one, and would let it run until its container stops.
func hangUp(ctx context.Context, process *engine.Exec, containerID string, drained <-chan struct{}) {
	for last := false; ; {
		state, err := process.State(ctx)
		if state.Running && inContainer(state.PID, containerID) {
			// It leads a process group, and may have ended just now.
			_ = errors.Join(syscall.Kill(-state.PID, syscall.SIGHUP), syscall.Kill(-state.PID, syscall.SIGCONT))
		}
		if err != nil || state.PID != 0 || last {
			return
		}
		select {
		case <-drained:
			last = true
		case <-time.After(execPoll):
		}
	}
}

// inContainer guards against a pid that has been reused, or is of another namespace.
func inContainer(pid int, containerID string) bool {
	cgroups, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	return err == nil && bytes.Contains(cgroups, []byte(containerID))
}
