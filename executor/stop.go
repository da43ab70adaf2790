package executor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/berth/berth/executor/internal/control"
	"github.com/berth/berth/executor/internal/driver"
	"github.com/berth/berth/executor/internal/logs"
	"github.com/berth/berth/executor/internal/signals"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/clock"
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

// Terminate sends the stop signal to the task's program, once however often it
// is called, and then ends the scripts around it. That takes as long as the program does.
func (r *Runtime) Terminate(ctx context.Context, attempt messages.AttemptID) error {
	return r.ifRunning(ctx, attempt, func(c driver.Container) error {
		state := c.State()
		if c.Resume(ctx); !isVisible(state) {
			return c.Signal(ctx, state.StopSignal)
		}
		return signals.Stop(ctx, state.PID, state.StopSignal, r.root.Attempt(attempt).StopRecord())
	})
}

// Signal sends a signal to a running task's program.
func (r *Runtime) Signal(ctx context.Context, attempt messages.AttemptID, signal int) error {
	return r.ifRunning(ctx, attempt, func(c driver.Container) error {
		if c.Resume(ctx); !isVisible(c.State()) {
			return c.Signal(ctx, syscall.Signal(signal))
		}
		return signals.Send(ctx, c.State().PID, syscall.Signal(signal))
	})
}

// SignalFirst sends a signal to a running task's first process, as Docker does.
func (r *Runtime) SignalFirst(ctx context.Context, attempt messages.AttemptID, signal int) error {
	return r.ifRunning(ctx, attempt, func(c driver.Container) error {
		c.Resume(ctx)
		return c.Signal(ctx, syscall.Signal(signal))
	})
}

// isVisible is false for a daemon in another pid namespace than the engine's.
func isVisible(state driver.State) bool {
	_, ours := state.Cgroups(state.PID)
	return ours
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
	launch, launchErr := dir.Launch()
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
	if launch.Spec.GetNoImage() {
		return r.removeFolder(ctx, attempt)
	}
	if status, err := dir.Status(); err == nil && !status.MayHaveRun && launchErr == nil {
		// Any container has never started, and is found by its name.
		if err := r.removeFolder(ctx, attempt); err != nil {
			return err
		}
	}
	c, err := r.container(ctx, attempt)
	if err == nil {
		err = c.Remove(ctx)
	}
	if err != nil && !errors.Is(err, driver.ErrNotFound) {
		return fmt.Errorf("remove the container: %w", err)
	}
	if err := r.removeFolder(ctx, attempt); err != nil {
		return err
	}
	return r.Layers.Sweep(ctx, attempt.Task, false)
}

func (r *Runtime) removeFolder(ctx context.Context, attempt messages.AttemptID) error {
	if err := r.dismiss(ctx, attempt); err != nil {
		return fmt.Errorf("wait for the executor: %w", err)
	}
	if err := r.driver.Release(attempt); err != nil {
		return err
	}
	return r.root.Attempt(attempt).Remove()
}

// DeleteFiles removes an ended task's sandbox and container, and says why in its log, which stays.
func (r *Runtime) DeleteFiles(ctx context.Context, attempt messages.AttemptID, why string) error {
	task := r.root.Task(attempt.Task)
	// The sandbox first, since the engine may need the room.
	if err := errors.Join(os.RemoveAll(task.Sandbox()), r.RemoveContainer(ctx, attempt)); err != nil {
		return err
	}
	if _, err := os.Stat(task.Logs()); errors.Is(err, os.ErrNotExist) {
		return nil // Its user has removed it meanwhile.
	}
	return logs.AddNotice(task.Logs(), attempt.Number, "the task's sandbox and container were deleted, since "+why+"; write large files to a mount")
}

// Forget deletes a task's log, its sandbox and the files that were kept, following no link.
func (r *Runtime) Forget(ctx context.Context, task messages.TaskID) error {
	if err := r.Layers.Sweep(ctx, task, true); err != nil {
		return err
	}
	return r.root.Remove(task)
}

// keepKilling kills the attempt's container whenever it runs, until stop.
func (r *Runtime) keepKilling(ctx context.Context, attempt messages.AttemptID) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var killer sync.WaitGroup
	killer.Go(func() {
		for clock.Sleep(ctx, killInterval) {
			_ = r.SignalFirst(ctx, attempt, int(syscall.SIGKILL)) // The next round tries again.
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
