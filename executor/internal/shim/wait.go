package shim

import (
	"context"
	"sync"
	"time"

	"github.com/berth/berth/executor/internal/driver"
	"github.com/berth/berth/executor/internal/pidfd"
	"github.com/berth/berth/executor/internal/rundir"
	"github.com/berth/berth/messages"
)

// wait stays with a container that has started, until it has ended.
func (s *shim) wait(ctx context.Context, state driver.State) (*messages.Exit, error) {
	var probing sync.WaitGroup
	defer probing.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if state.Running {
		s.following.Do(func() { go s.announceDeath(state) })
		_, checks := s.driver.(driver.Checker)
		if check := s.Spec.GetHealthCheck(); check.GetUrl() != "" || checks && check.GetCommand() != "" {
			probing.Go(func() { s.probe(ctx, state) })
		}
	}
	exit, err := s.driver.Wait(ctx)
	if err != nil {
		return nil, err
	}
	s.recordStart(driver.State{StartedAt: exit.At}) // If it was gone before its start was seen.
	// The driver's time may be later than the start of the GPUs' next holder.
	if died := s.diedAt.Load(); died != nil && died.Before(exit.At) {
		exit.At = *died
	}
	if exit.Cause == "" && !exit.OutOfMemory {
		exit.Cause = s.outsideCause(ctx, exit.Suspect)
	}
	return &exit.Exit, nil
}

// recordStart leaves the write of one that has ended already to its exit. If it is lost, a successor learns it from the driver.
func (s *shim) recordStart(state driver.State) {
	started := func(status *rundir.Status) {
		status.Progress.StartedAt, status.Progress.Ports, status.Progress.Health = state.StartedAt, state.Ports, state.Health
	}
	switch {
	case !s.Status().Progress.StartedAt.IsZero():
	case state.Running:
		complain(s.record(started))
	default:
		s.Update(started)
	}
}

// announceDeath says in the status when the container's first process has exited,
// which ends all the others. A driver says so only after it has taken
// the container apart, and the task's GPUs need not wait for that. If the process
// cannot be followed, the driver's word is the only one.
func (s *shim) announceDeath(state driver.State) {
	process, err := pidfd.Open(state.PID)
	if err != nil {
		return
	}
	defer process.Close()
	cgroups, ours := state.Cgroups(state.PID)
	if !ours {
		return
	}
	s.Memory.FollowV1(cgroups)
	if process.Wait() != nil {
		return
	}
	s.Memory.CheckAtDeath()
	if !s.Dir.Fenced() {
		s.diedAt.Store(new(time.Now()))
		s.Update(func(status *rundir.Status) { status.Died = true })
	}
}

// outsideCause says what ended a container, if that is known to be neither the task itself nor berth.
func (s *shim) outsideCause(ctx context.Context, suspect string) string {
	ctx, cancel := context.WithTimeout(ctx, shutdownPatience)
	defer cancel()
	switch {
	case s.rebooted: // The fence says nothing here: recovery sets it.
		return "the machine restarted"
	case s.EndedByBerth():
		return ""
	// systemd signals a container behind its driver's back, and perhaps before its SIGTERM
	// ends this executor. The daemon has asked too, before it fenced a task that had died.
	case !s.Dir.Fenced() && s.shuttingDown(ctx):
		return "the machine was shutting down"
	}
	return suspect
}
