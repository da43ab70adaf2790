// Package container is the actor of one task. The lifecycle package decides;
// this one carries out its effects, and is the only writer of the task's record.
package container

import (
	"context"
	"log/slog"
	"time"

	"github.com/berth/berth/actors/internal/allocator"
	"github.com/berth/berth/actors/internal/crashpoint"
	"github.com/berth/berth/actors/internal/isolation"
	"github.com/berth/berth/actors/internal/kit"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/monitor"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// Env is what all container actors work with.
type Env struct {
	Store     *store.Store
	Allocator allocator.Allocator
	Isolation isolation.Isolation
	Monitor   monitor.Monitor
	Executor  Executor
	// Export is given each span as it ends. It must not block.
	Export func(messages.Trace, *berthv1.Span)
	Log    *slog.Logger
}

// A Command is an event from outside, which the actor's parent sends it.
type Command struct {
	Event lifecycle.Event
	// Attempt, if set, drops the command once that attempt is over.
	Attempt int
	// Reply is told when a Submitted task is on disk, or one to Forget is gone.
	Reply kit.Reply[struct{}]
}

// A Status is what the actor tells its parent after each message.
type Status struct {
	Record store.Record
	State  lifecycle.State
	// Idle is set when the actor has nothing left to do or to write.
	Idle bool
	// Commands counts those read, by which the parent knows that none is on its way.
	Commands int
}

// New returns the actor for a task. Its first command must be Submitted or Resumed.
func New(env *Env, parent kit.Ref, record store.Record) kit.Behavior {
	return &container{
		env: env, parent: parent, record: record, state: lifecycle.State{Facts: record.Facts},
		log: env.Log.With("task", record.ID, "trace", record.Trace.ID),
	}
}

type container struct {
	env    *Env
	parent kit.Ref
	log    *slog.Logger

	record store.Record
	state  lifecycle.State
	// handed is what the launch's steps have made for the steps that follow.
	handed     handover
	cancelStep func()

	saving, unsaved bool
	commands        int
	// admitter and removers wait for answers, and outbox holds those that are
	// due, until the parent has the status that goes with them.
	admitter kit.Reply[struct{}]
	removers []kit.Reply[struct{}]
	outbox   []func()
}

type saved struct{ err error }

func (c *container) Receive(self kit.Self, message any) {
	switch m := message.(type) {
	case Command:
		c.obey(self, m)
	case lifecycle.Report:
		c.apply(self, m)
	case stepped:
		c.finish(self, m)
	case saved:
		c.saving, c.unsaved = false, c.unsaved || m.err != nil
	default:
		return
	}
	if c.unsaved && !c.saving {
		c.save(self)
	}
	c.parent.Tell(Status{c.record, c.state, c.state.Phase >= lifecycle.Ended && !c.saving, c.commands})
	for _, send := range c.outbox {
		send()
	}
	c.outbox = nil
}

func (c *container) obey(self kit.Self, command Command) {
	c.commands++
	switch command.Event.(type) {
	case lifecycle.Submitted:
		c.admitter = command.Reply
	case lifecycle.Forget:
		c.removers = append(c.removers, command.Reply)
	}
	if command.Attempt == 0 || command.Attempt == c.state.Attempt.Number {
		c.apply(self, command.Event)
	}
	if c.state.Phase == lifecycle.Gone {
		c.answerRemovers(nil)
	}
}

func (c *container) finish(self kit.Self, step stepped) {
	phase := c.state.Phase
	crashpoint.After(phase)
	c.handed = step.handed
	switch {
	case phase == lifecycle.Admitting:
		c.answer(c.admitter, step.err)
	case phase <= lifecycle.Running && c.state.Doomed():
		c.log.Debug("giving back what a step got", "step", phase, "cause", messages.ErrDestroyed)
	case step.err != nil:
		c.log.Warn("a step failed", "step", phase, "try", c.state.Failures+1, "error", step.err)
		if phase >= lifecycle.Removing {
			c.answerRemovers(step.err)
		}
	}
	c.apply(self, step.answer)
	if c.state.Phase == lifecycle.Gone {
		c.answerRemovers(nil)
	}
}

func (c *container) apply(self kit.Self, event lifecycle.Event) {
	before := c.state
	var effects lifecycle.Effects
	c.state, effects = lifecycle.Step(before, event)
	c.record.Facts = c.state.Facts
	c.trace(before, time.Now())
	c.logChange(before)

	if effects.Has(lifecycle.Save) {
		c.unsaved = true
	}
	if effects.Has(lifecycle.Cancel) {
		c.cancelStep()
	}
	if effects.Has(lifecycle.Run) {
		crashpoint.Before(c.state.Phase)
		c.run(self)
	}
}

// save writes the record with nobody waiting, and has at most one such write pending.
func (c *container) save(self kit.Self) {
	c.saving, c.unsaved = true, false
	pending, log := c.env.Store.Update(c.record), c.log
	self.Go(func(ctx context.Context) any {
		err := <-pending
		if err != nil {
			log.Warn("could not write the task's record; will try again", "error", err)
			kit.Sleep(ctx, longestRetryPause)
		}
		return saved{err}
	})
}

func (c *container) answer(reply kit.Reply[struct{}], err error) {
	c.outbox = append(c.outbox, func() { reply.Send(struct{}{}, err) })
}

func (c *container) answerRemovers(err error) {
	for _, remover := range c.removers {
		c.answer(remover, err)
	}
	c.removers = nil
}

func (c *container) logChange(before lifecycle.State) {
	attempt := c.state.Attempt
	if attempt.Ran() && !before.Attempt.Ran() {
		c.log.Info("task started", "attempt", attempt.Number, "gpus", attempt.UUIDs())
	}
	if outcome := attempt.Outcome; outcome != nil && before.Attempt.Outcome == nil {
		c.log.Info("task "+outcome.State, "attempt", attempt.Number, "code", outcome.Code, "reason", outcome.Reason, "restart", outcome.Restart)
	}
}
