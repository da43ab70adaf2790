// Package supervisor is the actor that knows how each unsettled task stands. A task
// has a container actor, its child, only while there is work to do: of one that is
// parked in the queue or behind other tasks, it keeps just the latest snapshot.
package supervisor

import (
	"cmp"
	"context"
	"time"

	"github.com/berth/berth/actors/internal/container"
	"github.com/berth/berth/actors/internal/kit"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/messages"
)

// A Supervisor is the actor's front.
type Supervisor struct {
	ref   kit.Ref
	store *store.Store
}

// A call is a message that the actor carries out on its own state. It must not block.
type call func(*behavior, kit.Self)

// ask returns what the actor makes of a question.
func ask[T any](ctx context.Context, s Supervisor, question func(*behavior, kit.Self) (T, error)) (T, error) {
	return kit.Ask(ctx, s.ref, func(reply kit.Reply[T]) any {
		return call(func(b *behavior, self kit.Self) { reply.Send(question(b, self)) })
	})
}

// Spawn starts the actor. Resume must come before any submission.
func Spawn(system *kit.System, records *store.Store, bootID string) Supervisor {
	return Supervisor{system.Spawn(newBehavior(bootID)), records}
}

// Resume takes up the stored tasks.
func (s Supervisor) Resume(env *container.Env, records []store.Record) {
	s.ref.Tell(call(func(b *behavior, self kit.Self) {
		b.env = env
		for i := range records {
			b.resume(self, &records[i])
		}
	}))
}

// Submit starts a new task, and returns when it is on disk.
func (s Supervisor) Submit(ctx context.Context, record store.Record) error {
	return kit.Request(ctx, s.ref, func(reply kit.Reply[struct{}]) any {
		return call(func(b *behavior, self kit.Self) { b.submit(self, record, reply) })
	})
}

// Vet returns the refusal that Submit would give just now, if any.
func (s Supervisor) Vet(ctx context.Context, record store.Record) error {
	_, err := ask(ctx, s, func(b *behavior, _ kit.Self) (any, error) { return nil, b.refusal(record) })
	return err
}

// Stop asks a task to end. It does nothing to one that has.
func (s Supervisor) Stop(task messages.TaskID, stop lifecycle.Stop) {
	s.Tell(messages.AttemptID{Task: task}, stop)
}

// Evict ends an attempt, and queues another in its place.
func (s Supervisor) Evict(attempt messages.AttemptID, why string) {
	s.Tell(attempt, lifecycle.Evict{At: time.Now(), Cause: "preempted: " + why})
}

// Tell passes an event to an attempt, unless that is over. Attempt 0 is whichever the task has.
func (s Supervisor) Tell(attempt messages.AttemptID, event lifecycle.Event) {
	s.ref.Tell(container.Command{Attempt: attempt, Event: event})
}

// Request sends a task an Edit, Resize, Retime, Retry, Start, Rename, Requeue, Stop or Forget, and returns when that
// is done or has failed. The record is needed only if the task has ended.
func (s Supervisor) Request(ctx context.Context, record store.Record, event lifecycle.Event) error {
	return kit.Request(ctx, s.ref, func(reply kit.Reply[struct{}]) any {
		return call(func(b *behavior, self kit.Self) {
			b.request(self, record, container.Command{Event: event, Reply: reply})
		})
	})
}

// Look returns a task's latest snapshot. The supervisor knows a task from before
// its first record until after its last, so of any other the store is up to date.
func (s Supervisor) Look(ctx context.Context, id messages.TaskID) (*Snapshot, error) {
	snapshot, err := ask(ctx, s, func(b *behavior, _ kit.Self) (*Snapshot, error) { return cmp.Or(b.tasks[id], &task{}).latest, nil })
	if snapshot != nil || err != nil {
		return snapshot, err
	}
	record, err := s.store.Get(id)
	if err != nil {
		return nil, err
	}
	return Stored(record), nil
}

// FirstQueued returns the array's task with the lowest index that waits for a grant, or nil.
func (s Supervisor) FirstQueued(ctx context.Context, array messages.TaskID) (*Snapshot, error) {
	return ask(ctx, s, func(b *behavior, _ kit.Self) (first *Snapshot, _ error) {
		for child := range b.children[array] {
			if now := child.latest; now.State.Phase == lifecycle.Allocating && (first == nil || now.Record.Index < first.Record.Index) {
				first = now
			}
		}
		return first, nil
	})
}

// List returns the latest snapshots of the tasks that the supervisor knows.
func (s Supervisor) List(ctx context.Context) ([]*Snapshot, error) {
	return ask(ctx, s, func(b *behavior, _ kit.Self) ([]*Snapshot, error) {
		all := make([]*Snapshot, 0, len(b.tasks))
		for _, t := range b.tasks {
			all = append(all, t.latest)
		}
		return all, nil
	})
}
