package container

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/clock"
)

func (s *step) fence(ctx context.Context) error {
	if s.handed.gate != nil {
		s.handed.gate.Abort()
		s.handed.disown()
	}
	s.handed = handover{}
	return s.Executor.Fence(ctx, s.attempt)
}

func (s *step) endChildren(ctx context.Context) error {
	return s.Tasks.EndChildren(ctx, s.attempt.Task, s.state.ChildrensStop(time.Now()))
}

// stop gives the task its grace period. It can't fail: the kill follows anyway.
func (s *step) stop(ctx context.Context) error {
	var terminating sync.WaitGroup
	defer terminating.Wait()
	ctx, cancel := context.WithDeadline(ctx, s.state.Ending().Deadline)
	defer cancel()
	// The next daemon must know of the stop, to finish it and to judge the exit.
	awaitWrite(ctx, s.written)
	// A start may be in flight, and a signal sent before it lands would be lost.
	_ = s.watch(ctx, func() {
		terminating.Go(func() {
			for err := s.Executor.Terminate(ctx, s.attempt); err != nil && ctx.Err() == nil; err = s.Executor.Terminate(ctx, s.attempt) {
				s.Log.Warn("could not send the stop signal; will try again", "task", s.attempt.Task, "error", err)
				clock.Sleep(ctx, time.Second)
			}
		})
	})
	return nil
}

func (s *step) revoke(ctx context.Context) error { return s.Isolation.Revoke(ctx, s.attempt) }

func (s *step) drain(ctx context.Context) error { return s.Isolation.Drain(ctx, s.attempt) }

func (s *step) deallocate(ctx context.Context) error {
	attempt := s.state.Attempt
	if attempt.Launched {
		s.Readiness.Check(ctx) // What has just ended this task would fail the next.
	}
	// The last sample may be from before the task took memory that the driver
	// has yet to give back, or from before a fault.
	if attempt.Launched && len(attempt.GPUs) > 0 {
		if err := s.Monitor.Refresh(ctx, attempt.UUIDs()); err != nil {
			return err
		}
	}
	return s.Allocator.Deallocate(ctx, s.attempt)
}

func (s *step) collect(ctx context.Context) error {
	s.answer.Used = s.Used(s.attempt)
	// Collect kills whatever the engine still shows as running, and the engine
	// would then give that as the cause of the end.
	if s.state.Attempt.Died && s.watch(ctx, func() {}) != nil {
		return errors.New("the task has ended, and the Docker engine has yet to give its exit status")
	}
	return s.exited(s.Executor.Collect(ctx, s.attempt))
}

func (s *step) keep(ctx context.Context) error {
	if s.record.Spec.GetNoImage() {
		return nil
	}
	return s.Executor.Keep(ctx, messages.Launch{Attempt: s.attempt, Spec: s.record.Current(), ImageID: s.state.Attempt.Image.ID, Owner: s.record.Confined})
}

func (s *step) remove(ctx context.Context) error {
	if s.state.Attempt.Launched {
		if err := s.takeTurn(ctx); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	// The cgroup goes last: a late start would make it again, with no filter.
	if err := s.Executor.RemoveContainer(ctx, s.attempt); err != nil {
		return err
	}
	return s.Isolation.Destroy(ctx, s.attempt)
}

func (s *step) forget(ctx context.Context) error {
	if err := s.forgetMembers(ctx); err != nil {
		return err
	}
	if err := s.Executor.Forget(ctx, s.attempt.Task); err != nil {
		return err
	}
	if err := s.awaitTally(ctx); err != nil {
		return err
	}
	return <-s.Store.Delete(s.attempt.Task)
}
