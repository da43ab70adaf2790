package shim

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/berth/berth/executor/internal/engine"
)

// heldUp is longer than the engine takes to describe a container that it is not busy with.
const heldUp = 10 * time.Millisecond

// find describes the container. The engine will not while it takes one apart, but
// some versions announce the exit before they begin, and then that is the answer.
func (s *shim) find(ctx context.Context) (container engine.Container, err error) {
	if s.plainExit != nil {
		return *s.plainExit, nil
	}
	progress, spec := s.server.Status().Progress, s.plan.Spec
	// A task's ports must be free by the time that it has ended.
	mayHurry := progress.DockerID != "" && len(spec.GetPorts()) == 0 && !spec.GetPublishAll()

	err = s.ask(ctx, queryTimeout, func(ctx context.Context) error {
		ctx, answered := context.WithCancel(ctx)
		announced := make(chan *engine.Container, 1)
		go func() {
			defer close(announced)
			select {
			case <-ctx.Done():
			case <-time.After(heldUp):
				if !mayHurry {
					return
				}
				if exited, ok := s.engine.AwaitPlainExit(ctx, progress.DockerID); ok {
					announced <- &exited
					answered()
				}
			}
		}()
		container, err = s.engine.Find(ctx, s.plan.Attempt, progress.DockerID)
		answered()
		if exited := <-announced; exited != nil && errors.Is(err, engine.ErrUnreachable) {
			// The event may be later than the start of the GPUs' next holder.
			exited.FinishedAt = *cmp.Or(s.diedAt.Load(), &exited.FinishedAt)
			s.plainExit, container, err = exited, *exited, nil
		}
		return err
	})
	return container, err
}
