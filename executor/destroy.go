package executor

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"github.com/berth/berth/executor/internal/control"
	"github.com/berth/berth/executor/internal/engine"
	"github.com/berth/berth/messages"
)

// killInterval is how often a container that should be dead is looked for.
const killInterval = 500 * time.Millisecond

// Fence sees that no start of the attempt's container begins from now on. It
// needs no engine, no executor and no disk space.
func (r *Runtime) Fence(_ context.Context, attempt messages.AttemptID) error {
	if err := r.root.Attempt(attempt).Fence(); err != nil {
		return fmt.Errorf("fence the executor: %w", err)
	}
	return nil
}

// Terminate sends the image's stop signal, and does not wait.
func (r *Runtime) Terminate(ctx context.Context, attempt messages.AttemptID) error {
	return r.withContainer(ctx, attempt, func(c engine.Container) error { return r.engine.Terminate(ctx, c) })
}

// Signal sends a signal to a running task, unpausing it first.
func (r *Runtime) Signal(ctx context.Context, attempt messages.AttemptID, signal int) error {
	return r.withContainer(ctx, attempt, func(c engine.Container) error { return r.engine.Signal(ctx, c, signal) })
}

// Collect returns the exit of an attempt that should be dead, once its log is
// complete and its executor gone. It kills a container that a start already
// under way at the fence has brought up.
func (r *Runtime) Collect(ctx context.Context, attempt messages.AttemptID) (messages.Exit, error) {
	if err := r.Fence(ctx, attempt); err != nil {
		return messages.Exit{}, err
	}
	defer r.keepKilling(ctx, attempt)()
	exit, err := r.Watch(ctx, attempt, func(messages.Progress) {})
	if err != nil {
		return messages.Exit{}, err
	}
	return exit, r.dismiss(ctx, attempt)
}

// RemoveContainer removes the container, with its anonymous volumes, and the
// attempt's folder. The task's log and sandbox stay. When it succeeds, no
// executor of the attempt is alive and the engine has said that the container is gone.
//
// The folder of an attempt that never ran goes even if the engine is down, so
// that a launch that was rolled back can be made again under the same number.
func (r *Runtime) RemoveContainer(ctx context.Context, attempt messages.AttemptID) error {
	dir := r.root.Attempt(attempt)
	if err := r.Fence(ctx, attempt); err != nil {
		return err
	}
	// If Collect gave up on a hung engine, this is the last chance to complete
	// the log. Damaged records must not keep the container for ever, though.
	_, launchErr := dir.Launch()
	if _, statusErr := dir.Status(); launchErr == nil && statusErr == nil {
		if _, err := r.Collect(ctx, attempt); err != nil {
			return fmt.Errorf("wait for the executor: %w", err)
		}
	}

	unlock, err := r.lock(ctx, attempt)
	if err != nil {
		return err
	}
	defer unlock()
	r.abortHeld(attempt)
	if status, err := dir.Status(); err == nil && !status.MayHaveRun && launchErr == nil {
		// Any container has never started, and is found by its name.
		if err := r.removeFolder(ctx, attempt); err != nil {
			return err
		}
	}
	if err := r.withContainer(ctx, attempt, func(c engine.Container) error { return r.engine.Remove(ctx, c.ID) }); err != nil {
		return fmt.Errorf("remove the container: %w", err)
	}
	return r.removeFolder(ctx, attempt)
}

func (r *Runtime) removeFolder(ctx context.Context, attempt messages.AttemptID) error {
	if err := r.dismiss(ctx, attempt); err != nil {
		return fmt.Errorf("wait for the executor: %w", err)
	}
	if err := r.unconfine(attempt); err != nil {
		return err
	}
	return r.root.Attempt(attempt).Remove()
}

// Forget deletes a task's log and sandbox, following no link.
func (r *Runtime) Forget(_ context.Context, task messages.TaskID) error { return r.root.Remove(task) }

// keepKilling kills the attempt's container whenever it runs, until stop.
func (r *Runtime) keepKilling(ctx context.Context, attempt messages.AttemptID) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var killer sync.WaitGroup
	killer.Go(func() {
		for sleep(ctx, killInterval) == nil {
			_ = r.Signal(ctx, attempt, int(syscall.SIGKILL)) // The next round tries again.
		}
	})
	return func() {
		cancel()
		killer.Wait()
	}
}

// dismiss returns when the attempt has no executor.
func (r *Runtime) dismiss(ctx context.Context, attempt messages.AttemptID) error {
	conn, err := control.Dial(ctx, r.root.Attempt(attempt))
	if errors.Is(err, control.ErrNoExecutor) {
		return nil
	}
	if err != nil {
		return err
	}
	defer conn.Close()
	conn.Release()
	for alive := true; alive; {
		_, alive = conn.Next()
	}
	return ctx.Err()
}
