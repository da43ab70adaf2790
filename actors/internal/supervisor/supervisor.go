// Package supervisor is the actor that spawns a container actor for each task
// with work to do, passes commands to them, and knows how each one stands.
package supervisor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/berth/berth/actors/internal/container"
	"github.com/berth/berth/actors/internal/kit"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/messages"
)

const maxTasks = 20000

// ErrTooManyTasks refuses a submission.
var ErrTooManyTasks = errors.New("the node has too many tasks")

// A Supervisor is the actor's front.
type Supervisor struct{ ref kit.Ref }

// A Snapshot is a task at one moment. Snapshots form a chain, so that a watcher
// misses no change and holds nobody up.
type Snapshot struct {
	Record store.Record
	State  lifecycle.State
	// Changed is closed when Next is set. It is nil for a task that has no actor.
	Changed chan struct{}
	Next    *Snapshot
}

// Stored returns the snapshot of a task that has no actor, which has ended.
func Stored(record store.Record) *Snapshot {
	return &Snapshot{Record: record, State: lifecycle.State{Facts: record.Facts, Phase: lifecycle.Ended}}
}

type (
	resume struct {
		env     *container.Env
		records []store.Record
	}
	submit struct {
		record store.Record
		reply  kit.Reply[struct{}]
	}
	command struct {
		task messages.TaskID
		container.Command
	}
	forget struct {
		record store.Record
		reply  kit.Reply[struct{}]
	}
	look struct {
		task  messages.TaskID
		reply kit.Reply[*Snapshot]
	}
	list struct{ reply kit.Reply[[]*Snapshot] }
)

// Spawn starts the actor. Resume must come before any submission.
func Spawn(system *kit.System, bootID string) Supervisor {
	return Supervisor{system.Spawn(&behavior{bootID: bootID, children: map[messages.TaskID]*child{}})}
}

// Resume gives each stored task its actor.
func (s Supervisor) Resume(env *container.Env, records []store.Record) {
	s.ref.Tell(resume{env, records})
}

// Submit starts a new task, and returns when it is on disk.
func (s Supervisor) Submit(ctx context.Context, record store.Record) error {
	return kit.Request(ctx, s.ref, func(reply kit.Reply[struct{}]) any { return submit{record, reply} })
}

// Stop asks a task to end. It does nothing to one that has.
func (s Supervisor) Stop(task messages.TaskID, grace time.Duration) {
	now := time.Now()
	s.ref.Tell(command{task, container.Command{Event: lifecycle.Stop{At: now, Deadline: now.Add(grace)}}})
}

// Fault tells an attempt what the driver said of one of its GPUs.
func (s Supervisor) Fault(attempt messages.AttemptID, fault lifecycle.Fault) {
	s.ref.Tell(command{attempt.Task, container.Command{Event: fault, Attempt: attempt.Number}})
}

// Forget deletes a task that has ended, and returns when it is gone or a try
// has failed. The record is needed only if the task no longer has an actor.
func (s Supervisor) Forget(ctx context.Context, ended store.Record) error {
	return kit.Request(ctx, s.ref, func(reply kit.Reply[struct{}]) any { return forget{ended, reply} })
}

// Look returns a task's latest snapshot, or nil if it has no actor. In that
// case the store has the last word on it.
func (s Supervisor) Look(ctx context.Context, task messages.TaskID) (*Snapshot, error) {
	return kit.Ask(ctx, s.ref, func(reply kit.Reply[*Snapshot]) any { return look{task, reply} })
}

// List returns the latest snapshots of the tasks that have actors.
func (s Supervisor) List(ctx context.Context) ([]*Snapshot, error) {
	return kit.Ask(ctx, s.ref, func(reply kit.Reply[[]*Snapshot]) any { return list{reply} })
}

type behavior struct {
	env      *container.Env
	bootID   string
	children map[messages.TaskID]*child
	// lastDue keeps the queue in order of submission if the clock is set back.
	lastDue time.Time
}

type child struct {
	ref      kit.Ref
	latest   *Snapshot
	commands int
}

func (b *behavior) Receive(self kit.Self, message any) {
	switch m := message.(type) {
	case resume:
		b.env = m.env
		for _, record := range m.records {
			b.resume(self, record)
		}
	case submit:
		b.submit(self, m)
	case command:
		if task := b.children[m.task]; task != nil {
			task.send(m.Command)
		}
	case forget:
		if b.children[m.record.ID] == nil {
			m.record.Facts.Forget = true
			b.resume(self, m.record)
		}
		b.children[m.record.ID].send(container.Command{Event: lifecycle.Forget{}, Reply: m.reply})
	case container.Status:
		b.update(self, m)
	case look:
		var latest *Snapshot
		if task := b.children[m.task]; task != nil {
			latest = task.latest
		}
		m.reply.Send(latest, nil)
	case list:
		all := make([]*Snapshot, 0, len(b.children))
		for _, task := range b.children {
			all = append(all, task.latest)
		}
		m.reply.Send(all, nil)
	}
}

func (b *behavior) submit(self kit.Self, m submit) {
	if len(b.children) >= maxTasks {
		m.reply.Send(struct{}{}, fmt.Errorf("%w: %d are queued or running; submit more when some have ended", ErrTooManyTasks, maxTasks))
		return
	}
	m.record.CreatedAt = time.Now().Round(0)
	b.lastDue = latest(m.record.CreatedAt, b.lastDue.Add(time.Nanosecond))
	m.record.Facts.BootID, m.record.Facts.Attempt = b.bootID, lifecycle.Attempt{Number: 1, Due: b.lastDue}
	b.spawn(self, m.record, container.Command{Event: lifecycle.Submitted{}, Reply: m.reply})
}

func (b *behavior) resume(self kit.Self, record store.Record) {
	if record.Facts.Attempt.Number == 1 {
		b.lastDue = latest(b.lastDue, record.Facts.Attempt.Due)
	}
	b.spawn(self, record, container.Command{Event: lifecycle.Resumed{BootID: b.bootID, At: time.Now()}})
}

func (b *behavior) spawn(self kit.Self, record store.Record, first container.Command) {
	// The actor will take the same step, but the task can be asked about before it has.
	state, _ := lifecycle.Step(lifecycle.State{Facts: record.Facts}, first.Event)
	task := &child{
		ref:    self.Spawn(container.New(b.env, self.Ref, record)),
		latest: &Snapshot{Record: record, State: state, Changed: make(chan struct{})},
	}
	b.children[record.ID] = task
	task.send(first)
}

func (b *behavior) update(self kit.Self, status container.Status) {
	task := b.children[status.Record.ID]
	previous := task.latest
	task.latest = &Snapshot{Record: status.Record, State: status.State, Changed: make(chan struct{})}
	previous.Next = task.latest
	close(previous.Changed)
	if status.Idle && status.Commands == task.commands {
		self.Dismiss(task.ref)
		delete(b.children, status.Record.ID)
	}
}

func (c *child) send(command container.Command) {
	c.commands++
	c.ref.Tell(command)
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
