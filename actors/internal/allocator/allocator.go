// Package allocator is the actor that owns the queue and the GPU ledger. It saves
// only the scheduler's history: a grant is recorded by its owner, and rebuilt from that record.
package allocator

import (
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/berth/berth/actors/internal/kit"
	"github.com/berth/berth/actors/internal/policy"
	"github.com/berth/berth/actors/internal/schedule"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/clock"
)

// saveDelay is how long a change of the history waits for others to be saved with it.
const saveDelay = 500 * time.Millisecond

// An Allocator is the actor's front.
type Allocator struct{ ref kit.Ref }

// Spawn starts the actor, which takes the scheduler over. evict, which must not
// block, is called for an attempt that must stop and queue again, and again at
// each Observe until the attempt has let go. save may block.
func Spawn(system *kit.System, scheduler *schedule.Local, evict func(attempt messages.AttemptID, why string), save func(schedule.History) error) Allocator {
	return Allocator{system.Spawn(&behavior{scheduler: scheduler, evict: evict, save: save, waiting: map[messages.AttemptID]func([]gpu.GPU, error){}})}
}

type (
	// A call is run by the actor.
	call    func(b *behavior, now time.Time)
	saveDue struct{}
	// saved is the history that is now on disk.
	saved struct{ history schedule.History }
)

func ask[T any](ctx context.Context, a Allocator, question func(s *schedule.Local, now time.Time) (T, error)) (T, error) {
	return kit.Ask(ctx, a.ref, func(reply kit.Reply[T]) any {
		return call(func(b *behavior, now time.Time) { reply.Send(question(b.scheduler, now)) })
	})
}

func (a Allocator) request(ctx context.Context, change func(b *behavior, now time.Time) error) error {
	return kit.Request(ctx, a.ref, func(reply kit.Reply[struct{}]) any {
		return call(func(b *behavior, now time.Time) { reply.Send(struct{}{}, change(b, now)) })
	})
}

func (a Allocator) tell(change func(s *schedule.Local, now time.Time) []schedule.Decision) {
	a.ref.Tell(call(func(b *behavior, now time.Time) { b.announce(change(b.scheduler, now)) }))
}

// Admit fails if a request could never fit, or may not wait and would have to.
func (a Allocator) Admit(ctx context.Context, request schedule.Request) error {
	return a.request(ctx, func(b *behavior, now time.Time) error { return b.scheduler.Admit(request, now) })
}

// ErrQueued is Allocate's answer to an attempt that must wait.
var ErrQueued = errors.New("queued")

// Allocate answers at once. After ErrQueued the true answer goes to later, which
// must not block. Whatever it is, Deallocate must follow. A repeat with another spec
// edits the request, and takes back a grant that has not been Started.
func (a Allocator) Allocate(ctx context.Context, request schedule.Request, later func([]gpu.GPU, error)) ([]gpu.GPU, error) {
	return kit.Ask(ctx, a.ref, func(reply kit.Reply[[]gpu.GPU]) any {
		return call(func(b *behavior, now time.Time) {
			b.waiting[request.Attempt] = reply.Send
			b.announce(b.scheduler.Allocate(request, now))
			if _, waits := b.waiting[request.Attempt]; waits {
				b.waiting[request.Attempt] = later
				reply.Send(nil, ErrQueued)
			}
		})
	})
}

// Rejoin is Allocate for an attempt that the scheduler was recovered with. The only answer goes to later.
func (a Allocator) Rejoin(attempt messages.AttemptID, request func() schedule.Request, later func([]gpu.GPU, error)) {
	a.ref.Tell(call(func(b *behavior, now time.Time) {
		b.waiting[attempt] = later
		if !b.scheduler.IsQueued(attempt) {
			b.announce(b.scheduler.Allocate(request(), now))
		}
	}))
}

// Started says that a grant has been in use since at, from when its time limit
// counts. It is safe to repeat.
func (a Allocator) Started(attempt messages.AttemptID, at time.Time) {
	a.tell(func(s *schedule.Local, _ time.Time) []schedule.Decision { return s.Started(attempt, at) })
}

// Grow raises a grant to at least the request's GPUs, cpus and memory, or changes
// nothing. It returns all the grant's GPUs, the old ones first, and is safe to repeat.
func (a Allocator) Grow(ctx context.Context, request schedule.Request) ([]gpu.GPU, error) {
	return ask(ctx, a, func(s *schedule.Local, now time.Time) ([]gpu.GPU, error) { return s.Grow(request, now) })
}

// Shrink lowers a grant to the GPUs in keep and the request's cpus and memory. It is safe to repeat.
func (a Allocator) Shrink(ctx context.Context, request schedule.Request, keep []string) error {
	return a.request(ctx, func(b *behavior, now time.Time) error {
		decisions, err := b.scheduler.Shrink(request, keep, now)
		b.announce(decisions)
		return err
	})
}

// CheckRetime fails if the request's new time limit would delay a task that it backfilled ahead of.
func (a Allocator) CheckRetime(ctx context.Context, request schedule.Request) error {
	return a.request(ctx, func(b *behavior, now time.Time) error { return b.scheduler.CheckRetime(request, now) })
}

// Retime passes on a granted attempt's new time limit.
func (a Allocator) Retime(request schedule.Request) {
	a.tell(func(s *schedule.Local, now time.Time) []schedule.Decision { return s.Retime(request, now) })
}

// Deallocate ends an attempt's grant or its wait, and refuses it from then on.
func (a Allocator) Deallocate(ctx context.Context, attempt messages.AttemptID) error {
	return a.request(ctx, func(b *behavior, now time.Time) error {
		decisions, err := b.scheduler.Release(attempt, now)
		b.announce(append(decisions, schedule.Decision{Attempt: attempt, Err: messages.ErrDestroyed}))
		return err
	})
}

// Observe passes on a new view of the GPUs. faulted, which must not block, is
// called for each fault of a GPU that has an owner.
func (a Allocator) Observe(view schedule.View, faults []gpu.Fault, faulted func(messages.AttemptID, gpu.Fault)) {
	a.tell(func(s *schedule.Local, now time.Time) []schedule.Decision {
		for _, fault := range faults {
			for _, owner := range s.Owners(fault.UUID) {
				faulted(owner, fault)
			}
		}
		return s.Observe(view, now)
	})
}

// Explain says what these attempts wait for, if they are queued. The map is read-only, and may have others too.
func (a Allocator) Explain(ctx context.Context, attempts []messages.AttemptID) (map[messages.AttemptID]schedule.Wait, error) {
	const few = 128 // In a long queue, they are far cheaper one by one.
	return ask(ctx, a, func(s *schedule.Local, _ time.Time) (map[messages.AttemptID]schedule.Wait, error) {
		if len(attempts) > few {
			return s.Explain(), nil
		}
		waits := map[messages.AttemptID]schedule.Wait{}
		for _, attempt := range attempts {
			waits[attempt] = s.ExplainOne(attempt)
		}
		return waits, nil
	})
}

// SetPolicy replaces the roles' weights, guarantees, limits and reservations.
func (a Allocator) SetPolicy(rules policy.Policy) {
	a.tell(func(s *schedule.Local, now time.Time) []schedule.Decision { return s.SetPolicy(rules, now) })
}

// SetFault holds the whole queue, for that reason, until it is called with "".
func (a Allocator) SetFault(fault string) {
	a.tell(func(s *schedule.Local, now time.Time) []schedule.Decision { return s.SetFault(fault, now) })
}

// Roles lists the role tree, each role before its sub-roles, without members or times.
func (a Allocator) Roles(ctx context.Context) ([]*berthv1.Role, error) {
	return ask(ctx, a, func(s *schedule.Local, _ time.Time) ([]*berthv1.Role, error) { return s.Roles(), nil })
}

// A Snapshot is the state of every GPU at one moment.
type Snapshot struct {
	Inventory gpu.Inventory
	GPUs      []schedule.Status
}

// Snapshot returns the state of every GPU.
func (a Allocator) Snapshot(ctx context.Context) (Snapshot, error) {
	return ask(ctx, a, func(s *schedule.Local, _ time.Time) (Snapshot, error) { return Snapshot{s.Inventory(), s.GPUs()}, nil })
}

// Report returns what the node has, and what is held of it.
func (a Allocator) Report(ctx context.Context) (schedule.Report, error) {
	return ask(ctx, a, func(s *schedule.Local, _ time.Time) (schedule.Report, error) { return s.Report(), nil })
}

// Flush returns once the history is on disk, so that a restart in good order loses none of it.
func (a Allocator) Flush(ctx context.Context) error {
	return kit.Request(ctx, a.ref, func(reply kit.Reply[struct{}]) any {
		return call(func(b *behavior, _ time.Time) { b.flushed, b.changed = reply, true })
	})
}

type behavior struct {
	scheduler *schedule.Local
	evict     func(messages.AttemptID, string)
	waiting   map[messages.AttemptID]func([]gpu.GPU, error)

	save   func(schedule.History) error
	stored schedule.History
	// changed is set if the history may differ from the last that was looked at, and saving from a change until it is on disk.
	changed, saving bool
	// flushed, if set, awaits the next save. hurry ends the delay before that.
	flushed kit.Reply[struct{}]
	hurry   func()
}

func (b *behavior) Receive(self kit.Self, message any) {
	switch m := message.(type) {
	case call:
		m(b, time.Now())
	case saveDue:
		history, stored, flushed := b.scheduler.History(), b.stored, b.flushed
		b.changed, b.flushed = false, nil
		self.Go(func(context.Context) any {
			var err error
			if !reflect.DeepEqual(history, stored) {
				err = b.save(history)
			}
			if flushed.Send(struct{}{}, err); err != nil { // The next Observe tries again.
				return saved{stored}
			}
			return saved{history}
		})
	case saved:
		b.stored, b.saving = m.history, false
	}
	if b.changed && !b.saving {
		b.saving, b.hurry = true, self.Go(func(ctx context.Context) any {
			clock.Sleep(ctx, saveDelay)
			return saveDue{}
		})
	}
	if b.flushed != nil {
		b.hurry()
	}
}

func (b *behavior) announce(decisions []schedule.Decision) {
	b.changed = true
	for _, decision := range decisions {
		if decision.Evict != "" {
			b.evict(decision.Attempt, decision.Evict)
		} else if answer, waits := b.waiting[decision.Attempt]; waits {
			answer(decision.GPUs, decision.Err)
			delete(b.waiting, decision.Attempt)
		}
	}
}
