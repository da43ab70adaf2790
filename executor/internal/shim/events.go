package shim

import (
	"context"
	"sync"
	"time"

	"github.com/berth/berth/executor/internal/engine"
	"github.com/berth/berth/executor/internal/rundir"
)

// witness follows a running container's events until ctx ends. It keeps the
// task's health current, and returns what it saw: the engine's own memory is
// short, and anyone's health checks and execs fill it.
func (s *shim) witness(ctx context.Context, id string) (seen engine.History) {
	if s.plan.Spec.GetHealthCheck().GetUrl() != "" {
		var probing sync.WaitGroup
		defer probing.Wait()
		probing.Go(func() { s.probe(ctx, id) })
	}
	for ctx.Err() == nil {
		s.noteHealth(ctx, id)
		seen.Merge(s.engine.Witness(ctx, id, func() { s.noteHealth(ctx, id) }))
		select {
		case <-ctx.Done():
		case <-time.After(maxRetry):
		}
	}
	return seen
}

func (s *shim) noteHealth(ctx context.Context, id string) {
	if check := s.plan.Spec.GetHealthCheck(); check == nil || check.GetUrl() != "" {
		return
	}
	if container, err := s.engine.Find(ctx, s.plan.Attempt, id); err == nil && container.Running {
		s.server.Update(func(status *rundir.Status) { status.Progress.Health = container.Health })
	}
}
