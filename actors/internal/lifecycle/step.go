package lifecycle

import (
	"slices"
	"time"

	"github.com/berth/berth/messages"
)

const maxFaults = 16

// Step is the whole state machine.
//
// A task has exactly one step in flight, and a destroy waits for that step's
// answer. So nothing can be granted, made or started behind the destroy's back,
// and the destroy, which is one path for every ending, undoes whatever the step did.
func Step(s State, event Event) (State, Effects) {
	if s.Phase == Gone {
		return s, 0
	}
	switch e := event.(type) {
	case Submitted:
		return s.enter(Admitting)
	case Resumed:
		return s.resume(e)
	case Stop:
		return s.stop(e)
	case Forget:
		return s.forget()
	case Fault:
		return s.fault(e)
	case Report:
		if e.Serial == s.Serial {
			return s.report(e)
		}
	case Answer:
		if e.Serial == s.Serial && s.Phase <= Running {
			return s.launch(e)
		}
		if e.Serial == s.Serial && s.Phase < Ended {
			return s.destroy(e)
		}
	}
	return s, 0
}

// launch takes the answer of a step on the way up.
func (s State) launch(a Answer) (State, Effects) {
	s = s.exited(a.Exit)
	switch {
	case s.Phase == Admitting && a.Err != "":
		return s.enter(Gone)
	case s.Doomed():
		return s.enter(Fencing)
	case a.Err != "":
		s.Attempt.Failure = a.Err
		return s.enter(Fencing)
	}

	switch s.Phase {
	case Admitting, BackingOff:
		return s.enter(s.firstNeed())
	case Pulling:
		s.Attempt.Image = a.Image
		return saved(s.enter(Allocating))
	case Allocating:
		s.Attempt.GPUs = a.GPUs
		return s.enter(Isolating)
	case Forking:
		s.Attempt.Launched, s.Attempt.Progress.ExecutorPID = true, a.ExecutorPID
		return s.enter(AtGate)
	default:
		return s.enter(s.Phase + 1)
	}
}

// destroy takes the answer of a step on the way down.
func (s State) destroy(a Answer) (State, Effects) {
	s = s.exited(a.Exit)
	// Stopping and Collecting need the engine, and a kill must work without it.
	if a.Err != "" && s.Phase != Stopping && s.Phase != Collecting {
		s.Serial, s.Failures, s.Waiting = s.Serial+1, s.Failures+1, a.Err
		return s, Run
	}

	switch s.Phase {
	case Fencing, Stopping:
		if s.inGrace(a.At) {
			return s.enter(Stopping)
		}
		return s.enter(Revoking)
	case Draining:
		if !s.Attempt.Launched {
			return s.enter(Deallocating) // No grant was ever recorded.
		}
		s.Attempt.Released = true
		return s.enter(Releasing)
	case Deallocating:
		if s.Attempt.Launched {
			return s.enter(Collecting)
		}
		fallthrough
	case Collecting:
		s.Attempt.Outcome = s.outcome(a.At)
		return s.enter(Concluding)
	case Removing:
		s.Attempt.Removed = true
		return saved(s.moveOn())
	case Concluding:
		return s.moveOn()
	case Forgetting:
		return s.enter(Gone)
	default:
		return s.enter(s.Phase + 1)
	}
}

// moveOn leaves an attempt that has its outcome.
func (s State) moveOn() (State, Effects) {
	next := s.afterConcluding()
	if next != BackingOff {
		return s.enter(next)
	}
	s.Attempt = s.Attempt.successor()
	if s.Doomed() {
		return s.enter(Fencing)
	}
	return s.enter(BackingOff)
}

func (f Facts) afterConcluding() Phase {
	outcome := f.Attempt.Outcome
	switch {
	case !f.Attempt.Removed && (outcome.Restart || outcome.Discard || f.Forget || !f.Attempt.Launched):
		return Removing
	case outcome.Restart:
		return BackingOff
	case f.Forget:
		return Forgetting
	default:
		return Ended
	}
}

// resume picks the phase for stored facts. Every step is safe to repeat, so it
// goes back to the earliest one that may not have been done.
func (s State) resume(e Resumed) (State, Effects) {
	if s.BootID != e.BootID {
		s.BootID = e.BootID
		return saved(s.rebooted(e.At).resume(e))
	}
	switch {
	case s.Attempt.Outcome != nil:
		return s.moveOn()
	case s.Attempt.Released:
		return s.enter(Collecting)
	case s.Doomed():
		return s.enter(Fencing)
	case s.Attempt.Launched:
		return s.enter(Running)
	}
	s.Attempt.GPUs = nil // A grant that was not recorded as launched is void.
	if s.Attempt.Previous != nil && !s.Attempt.Queued && e.At.Before(s.Attempt.Due) {
		return s.enter(BackingOff)
	}
	return s.enter(s.firstNeed())
}

func (s State) rebooted(now time.Time) State {
	switch {
	case s.returnsAtReboot():
		again := *s.Final()
		again.Restart, again.At = true, now
		s.Stop, s.Attempt.Outcome = nil, &again
	case s.Attempt.Holds() && s.Attempt.Outcome == nil:
		s.Attempt.Rebooted = true
	}
	return s
}

func (s State) stop(e Stop) (State, Effects) {
	if s.Final() != nil || s.Stop != nil && !e.Deadline.Before(s.Stop.Deadline) {
		return s, 0 // A grace period can shrink, but never grow.
	}
	if s.Stop != nil {
		e.At = s.Stop.At
	}
	s.Stop = &e
	if s.Phase > Admitting && s.Phase <= Running || s.Phase == Stopping {
		return s, Save | Cancel
	}
	return s, Save
}

func (s State) forget() (State, Effects) {
	s.Forget = true
	if s.Phase == Ended {
		return saved(s.moveOn())
	}
	return s, Save
}

func (s State) fault(e Fault) (State, Effects) {
	faults := s.Attempt.Faults
	// An application's faults must leave room for the one that matters.
	room := len(faults) < maxFaults/2 || e.Hardware && len(faults) < maxFaults
	if !room || slices.Contains(faults, e) {
		return s, 0
	}
	s.Attempt.Faults = append(slices.Clip(faults), e)
	return s, Save
}

func (s State) report(e Report) (State, Effects) {
	before := s.Attempt.Progress
	s.Waiting, s.Attempt.Queued = e.Waiting, s.Attempt.Queued || e.Queued
	if e.Progress != nil {
		s.Attempt.Progress = merge(before, *e.Progress)
	}
	if now := s.Attempt.Progress; e.Queued || now.ExecutorPID != before.ExecutorPID || !now.StartedAt.Equal(before.StartedAt) {
		return s, Save
	}
	return s, 0
}

func (s State) exited(exit *messages.Exit) State {
	if exit != nil && s.Attempt.Exit == nil {
		s.Attempt.Exit, s.Attempt.Progress = exit, merge(s.Attempt.Progress, exit.Progress)
	}
	return s
}

// merge keeps what is known when a new executor knows less.
func merge(known, news messages.Progress) messages.Progress {
	if news.ExecutorPID == 0 {
		news.ExecutorPID = known.ExecutorPID
	}
	if news.StartedAt.IsZero() && !known.StartedAt.IsZero() {
		known.ExecutorPID = news.ExecutorPID
		return known
	}
	return news
}

func (s State) firstNeed() Phase {
	if s.Attempt.Image.ID == "" {
		return Pulling
	}
	return Allocating
}

func (s State) inGrace(now time.Time) bool {
	mayRun := s.Attempt.Launched && s.Attempt.Exit == nil && !s.Attempt.Rebooted
	return mayRun && s.Stop != nil && now.Before(s.Stop.Deadline)
}

func (s State) enter(phase Phase) (State, Effects) {
	s.Phase, s.Serial, s.Failures, s.Waiting = phase, s.Serial+1, 0, ""
	if phase >= Ended {
		return s, 0
	}
	return s, Run
}

func saved(s State, effects Effects) (State, Effects) { return s, effects | Save }
