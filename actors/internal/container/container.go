// Package container is the actor of one task. The lifecycle package decides;
// this one carries out its effects, and is the only writer of the task's record.
package container

import (
	"cmp"
	"context"
	"errors"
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
	"github.com/berth/berth/messages/clock"
)

// Env is what all container actors work with.
type Env struct {
	Store     *store.Store
	Allocator allocator.Allocator
	Isolation isolation.Isolation
	Monitor   monitor.Monitor
	Readiness *monitor.Readiness
	Images    Images
	Executor  Executor
	Tasks     Tasks
	Turns     *Turns
	// Fleet is nil on a machine alone.
	Fleet Fleet
	// CheckDevices fails unless a user can open them.
	CheckDevices func(context.Context, messages.Identity, []*berthv1.Device) error
	// ShuttingDown reports whether the machine is going down.
	ShuttingDown func(context.Context) bool
	// Held is told of each stretch for which a grant kept its size. It must not block.
	Held func(record store.Record, from, to time.Time, gpus float64)
	// Used sums up what an attempt has used, while its cgroup is there.
	Used func(messages.AttemptID) *lifecycle.Used
	// Stepped is told of each change of a task's state, before that is written. It must not block.
	Stepped func(record store.Record, before, after lifecycle.State)
	// Export is given each span as it ends. It must not block.
	Export func(messages.Trace, *berthv1.Span)
	Log    *slog.Logger
}

// A Fleet is the one that the node is in.
type Fleet interface {
	// Changed is told of each change of a task. It must not block.
	Changed(messages.TaskID)
	AwaitOffer(context.Context, messages.AttemptID) error
	AwaitGang(ctx context.Context, member store.Record) (Meeting, error)
}

// AwaitsOffer reports whether the attempt waits in the fleet's queue, before it may ask the node.
func (e *Env) AwaitsOffer(record store.Record) bool { return e.Fleet != nil && record.NeedsOffer() }

// A Status is what the actor tells its parent after each message.
type Status struct {
	From   kit.Ref
	Record store.Record
	State  lifecycle.State
	// Idle is set when the task has ended or is parked, and the actor has nothing to write.
	Idle bool
	// Commands counts those read, by which the parent knows that none is on its way.
	Commands int
}

// New returns the actor for a task that is parked, or whose first command will be Submitted or Resumed.
func New(env *Env, parent kit.Ref, record store.Record, state lifecycle.State) kit.Behavior {
	return &container{
		env: env, parent: parent, record: record, state: state, cancelAlarm: func() {},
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
	handed                  handover
	alarm                   time.Time
	cancelStep, cancelAlarm func()

	saving, unsaved bool
	commands        int
	replies
}

type saved struct {
	err     error
	waiters []kit.Reply[struct{}]
}

func (c *container) Receive(self kit.Self, message any) {
	switch m := message.(type) {
	case Command:
		c.commands++
		c.take(self, m)
	case lifecycle.Event:
		c.apply(self, m)
	case saved:
		c.saving, c.unsaved = false, c.unsaved || m.err != nil
		c.answer(&m.waiters, m.err)
	default:
		return
	}
	// An edit is not acknowledged while an array's step could still submit a task as it was before.
	if c.unsaved && !c.saving && !c.state.Outdated {
		c.save(self)
	}
	c.answerWhatIsDone()
	idle := (c.state.Parked || c.state.Phase >= lifecycle.Ended) && !c.saving
	c.parent.Tell(Status{self.Ref, c.record, c.state, idle, c.commands})
	c.sendAnswers()
}

// apply steps the lifecycle, and carries out its effects.
func (c *container) apply(self kit.Self, event lifecycle.Event) {
	if step, is := event.(stepped); is {
		c.finish(step)
		event = step.Answer
	}
	before, old, now := c.state, c.record, time.Now()
	var effects lifecycle.Effects
	c.state, effects = lifecycle.Step(before, event)
	if c.record.Facts, c.record.Spec.TaskSpec = c.state.Facts, c.state.Spec; !c.state.MayPull(c.record.Placement != nil) {
		c.record.RegistryAuth = ""
	}
	if before.Serial != c.state.Serial && before.Serial > 0 {
		crashpoint.After(before.Phase)
	}
	c.trace(before, now)
	c.logChange(before)
	c.endTurn(before)
	c.account(old, now) // These two come first, so that their writes are ahead of the record's.
	c.env.Stepped(c.record, before, c.state)
	if before.Serial != c.state.Serial {
		crashpoint.Before(c.state.Phase)
	}

	c.unsaved = c.unsaved || effects.Has(lifecycle.Save)
	if effects.Has(lifecycle.Cancel) {
		c.cancelStep()
	}
	if effects.Has(lifecycle.Run) {
		c.beginStep(self)
	}
	if effects.Has(lifecycle.SendWarning) {
		c.sendWarning(self)
	}
	if due := c.state.Alarm(); !due.Equal(c.alarm) {
		c.setAlarm(self, due)
	}
}

// finish takes from a step what the lifecycle has no use for.
func (c *container) finish(step stepped) {
	if step.Serial != c.state.Serial {
		return // The allocator's answer to a task that has left the queue.
	}
	c.handed = step.handed
	switch phase := c.state.Phase; {
	case phase == lifecycle.Admitting:
		c.answer(&c.admitters, step.err)
	case phase <= lifecycle.Running && c.state.Doomed():
		c.log.Debug("giving back what a step got", "step", phase, "cause", messages.ErrDestroyed)
	case step.err != nil && !errors.Is(step.err, context.Canceled):
		c.log.Warn("a step failed", "step", phase, "try", c.state.Failures+1, "error", step.err)
		if phase >= lifecycle.Removing {
			c.answer(&c.removers, step.err)
		}
	}
}

// account tells the allocator and the usage meter what has changed since old.
func (c *container) account(old store.Record, now time.Time) {
	was, is := old.Facts.Attempt, c.state.Attempt
	if is.Holds() && is.Ran() && !was.Ran() {
		c.env.Allocator.Started(c.record.AttemptID(), is.Progress.StartedAt)
	}
	if old.Facts.TimeLimit != c.state.TimeLimit && !c.state.Waits() {
		c.env.Allocator.Retime(Request(c.record))
	}
	if since := was.HeldSince; !since.IsZero() && !since.Equal(is.HeldSince) && old.GPUsHeld() > 0 {
		if is.Exit != nil && is.Exit.At.After(since) && is.Exit.At.Before(now) {
			now = is.Exit.At // The daemon may have been away.
		}
		c.env.Held(old, since, cmp.Or(is.HeldSince, now), old.GPUsHeld())
	}
}

// save writes the record with no step waiting, and has at most one such write pending.
func (c *container) save(self kit.Self) {
	pending, log, waiters := c.env.Store.Update(c.record), c.log, c.savers
	c.saving, c.unsaved, c.savers = true, false, nil
	self.Go(func(ctx context.Context) any {
		err := <-pending
		if err != nil {
			log.Warn("could not write the task's record; will try again", "error", err)
			clock.Sleep(ctx, longestRetryPause)
		}
		return saved{err, waiters}
	})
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
