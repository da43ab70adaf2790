package executor

import (
	"context"
	"errors"

	"github.com/berth/berth/executor/internal/engine"
	"github.com/berth/berth/messages"
)

var (
	errNoContainer = errors.New("the task has no container")
	errNotRunning  = errors.New("the task is not running")
)

func (r *Runtime) container(ctx context.Context, attempt messages.AttemptID) (engine.Container, error) {
	status, _ := r.root.Attempt(attempt).Status() // Without the id, the name serves.
	container, err := r.engine.Find(ctx, attempt, status.Progress.DockerID)
	if errors.Is(err, engine.ErrNotFound) || errors.Is(err, engine.ErrForeign) {
		err = errNoContainer
	}
	return container, err
}

func (r *Runtime) runningContainer(ctx context.Context, attempt messages.AttemptID) (engine.Container, error) {
	container, err := r.container(ctx, attempt)
	if errors.Is(err, errNoContainer) || err == nil && !container.Running {
		err = errNotRunning
	}
	return container, err
}

// withContainer calls act if the attempt has a container.
func (r *Runtime) withContainer(ctx context.Context, attempt messages.AttemptID, act func(engine.Container) error) error {
	container, err := r.container(ctx, attempt)
	if errors.Is(err, errNoContainer) {
		return nil
	}
	if err != nil {
		return err
	}
	return act(container)
}
