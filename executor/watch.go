package executor

import (
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/berth/berth/executor/internal/control"
	"github.com/berth/berth/executor/internal/shim"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/clock"
)

// The pause between one executor's death and the next fork grows from
// minAdoptPause to maxAdoptPause while executors keep dying young.
const (
	minAdoptPause = 50 * time.Millisecond
	maxAdoptPause = 2 * time.Second
)

// Watch reports an attempt's progress, and each change of it, until it has
// ended. When no executor is alive it forks one, which adopts the container or
// finishes the launch. It fails only when ctx ends.
//
// A gate that is still held is aborted first.
func (r *Runtime) Watch(ctx context.Context, attempt messages.AttemptID, report func(messages.Progress)) (messages.Exit, error) {
	w := watcher{runtime: r, attempt: attempt, report: report}
	return w.watch(ctx)
}

// ErrDied says that a container's processes have exited, and that the engine has
// yet to say how. Watch gives the exit.
var ErrDied = errors.New("the task's processes have exited")

// WatchAlive is Watch that gives ErrDied if the kernel tells of the end before the engine does.
func (r *Runtime) WatchAlive(ctx context.Context, attempt messages.AttemptID, report func(messages.Progress)) (messages.Exit, error) {
	w := watcher{runtime: r, attempt: attempt, onlyAlive: true, report: func(progress messages.Progress) {
		if report(progress); progress.DockerID != "" || !progress.StartedAt.IsZero() {
			r.spares.keep() // The engine's start mostly waits. Any sooner or later, it would take a processor from the task's path.
		}
	}}
	return w.watch(ctx)
}

type watcher struct {
	runtime   *Runtime
	attempt   messages.AttemptID
	report    func(messages.Progress)
	onlyAlive bool
	last      messages.Progress
}

func (w *watcher) watch(ctx context.Context) (messages.Exit, error) {
	for pause := time.Duration(0); ; pause = min(max(2*pause, minAdoptPause), maxAdoptPause) {
		began := time.Now()
		exit, err := w.follow(ctx)
		if exit != nil {
			w.releaseMounts()
			w.tell(exit.Progress)
			return *exit, nil
		}
		if errors.Is(err, ErrDied) {
			return messages.Exit{}, err
		}
		if err != nil && ctx.Err() == nil {
			progress := w.last
			progress.Waiting = err.Error()
			w.tell(progress)
		}
		if time.Since(began) > maxAdoptPause {
			pause = 0
		}
		if !clock.Sleep(ctx, pause) {
			return messages.Exit{}, ctx.Err()
		}
	}
}

func (w *watcher) tell(progress messages.Progress) {
	if w.last.StartedAt.IsZero() && !progress.StartedAt.IsZero() {
		w.releaseMounts()
	}
	if !reflect.DeepEqual(progress, w.last) {
		w.last = progress
		w.report(progress)
	}
}

// releaseMounts comes as soon as it can, so that a task's mounts don't keep a file system busy after it has ended.
func (w *watcher) releaseMounts() {
	if err := w.runtime.driver.Release(w.attempt); err != nil {
		w.runtime.config.Logger.Warn("could not release a task's mounts; will try again at its removal", "attempt", w.attempt.String(), "error", err)
	}
}

// follow stays with one executor, and returns the exit if that one knew it.
func (w *watcher) follow(ctx context.Context) (*messages.Exit, error) {
	conn, exit, err := w.connect(ctx)
	if conn == nil {
		return exit, err
	}
	defer conn.Close()
	for {
		status, ok := conn.Next()
		if !ok {
			status, err = w.runtime.root.Attempt(w.attempt).Status()
			return status.Exit, err
		}
		if status.Exit != nil {
			return status.Exit, nil
		}
		if w.tell(status.Progress); status.Died && w.onlyAlive {
			return nil, ErrDied
		}
	}
}

// connect returns a connection to an executor, new if need be, or else the exit.
func (w *watcher) connect(ctx context.Context) (*control.Conn, *messages.Exit, error) {
	r := w.runtime
	unlock, err := r.lock(ctx, w.attempt)
	if err != nil {
		return nil, nil, err
	}
	defer unlock()

	dir := r.root.Attempt(w.attempt)
	if conn, err := control.Dial(ctx, dir); !errors.Is(err, control.ErrNoExecutor) {
		return conn, nil, err
	}
	status, err := dir.Status()
	switch {
	case err != nil || status.Exit != nil:
		return nil, status.Exit, err
	case !dir.Prepared():
		return nil, shim.NotStarted("the attempt has no launch record in the work folder"), nil
	case dir.Fenced() && !status.MayHaveRun:
		exit := shim.StoppedEarly()
		exit.Progress = status.Progress
		return nil, exit, nil
	}

	gate, err := r.fork(ctx, w.attempt)
	if err != nil {
		return nil, nil, err
	}
	r.config.Logger.Info("forked an executor to adopt a task", "attempt", w.attempt.String(), "pid", gate.PID())
	if err := gate.Open(); err != nil {
		return nil, nil, err
	}
	conn, err := control.Dial(ctx, dir)
	if errors.Is(err, control.ErrNoExecutor) {
		return nil, nil, nil // It has finished already, or died.
	}
	return conn, nil, err
}
