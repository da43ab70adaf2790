// Package allocator is the actor that owns the queue and the GPU ledger. It
// stores nothing: a grant is recorded by its owner, and rebuilt from that record.
package allocator

import (
	"context"
	"time"

	"github.com/berth/berth/actors/internal/kit"
	"github.com/berth/berth/actors/internal/schedule"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/messages"
)

// An Allocator is the actor's front.
type Allocator struct{ ref kit.Ref }

// Spawn starts the actor, which takes the scheduler over.
func Spawn(system *kit.System, scheduler *schedule.Scheduler) Allocator {
	return Allocator{system.Spawn(&behavior{scheduler: scheduler, waiting: map[messages.AttemptID]kit.Reply[[]gpu.GPU]{}})}
}

type (
	admit struct {
		claim schedule.Claim
		reply kit.Reply[struct{}]
	}
	allocate struct {
		claim  schedule.Claim
		queued func()
		reply  kit.Reply[[]gpu.GPU]
	}
	deallocate struct {
		attempt messages.AttemptID
		reply   kit.Reply[struct{}]
	}
	observe struct {
		view    schedule.View
		faults  []gpu.Fault
		faulted func(messages.AttemptID, gpu.Fault)
	}
	explain struct {
		reply kit.Reply[map[messages.AttemptID]string]
	}
	survey struct{ reply kit.Reply[Survey] }
)

// Admit fails if a claim could never fit, or may not wait and would have to.
func (a Allocator) Admit(ctx context.Context, claim schedule.Claim) error {
	return kit.Request(ctx, a.ref, func(reply kit.Reply[struct{}]) any { return admit{claim, reply} })
}

// Allocate returns when the claim is granted, and calls queued, which must not
// block, if that is not at once. Whatever it returns, Deallocate must follow.
func (a Allocator) Allocate(ctx context.Context, claim schedule.Claim, queued func()) ([]gpu.GPU, error) {
	return kit.Ask(ctx, a.ref, func(reply kit.Reply[[]gpu.GPU]) any { return allocate{claim, queued, reply} })
}

// Deallocate ends an attempt's grant or its wait, and refuses it from then on.
func (a Allocator) Deallocate(ctx context.Context, attempt messages.AttemptID) error {
	return kit.Request(ctx, a.ref, func(reply kit.Reply[struct{}]) any { return deallocate{attempt, reply} })
}

// Observe passes on a new view of the GPUs. faulted, which must not block, is
// called for each fault of a GPU that has an owner.
func (a Allocator) Observe(view schedule.View, faults []gpu.Fault, faulted func(messages.AttemptID, gpu.Fault)) {
	a.ref.Tell(observe{view, faults, faulted})
}

// Explain says what each queued attempt waits for. The map is read-only.
func (a Allocator) Explain(ctx context.Context) (map[messages.AttemptID]string, error) {
	return kit.Ask(ctx, a.ref, func(reply kit.Reply[map[messages.AttemptID]string]) any { return explain{reply} })
}

// A Survey is the state of every GPU at one moment.
type Survey struct {
	Inventory gpu.Inventory
	GPUs      []schedule.Status
}

// Survey returns the state of every GPU.
func (a Allocator) Survey(ctx context.Context) (Survey, error) {
	return kit.Ask(ctx, a.ref, func(reply kit.Reply[Survey]) any { return survey{reply} })
}

type behavior struct {
	scheduler *schedule.Scheduler
	waiting   map[messages.AttemptID]kit.Reply[[]gpu.GPU]
}

func (b *behavior) Receive(_ kit.Self, message any) {
	switch m := message.(type) {
	case admit:
		m.reply.Send(struct{}{}, b.scheduler.Admit(m.claim))
	case allocate:
		b.waiting[m.claim.Attempt] = m.reply
		b.announce(b.scheduler.Allocate(m.claim))
		if _, waits := b.waiting[m.claim.Attempt]; waits {
			m.queued()
		}
	case deallocate:
		decisions, err := b.scheduler.Release(m.attempt, time.Now())
		b.announce(append(decisions, schedule.Decision{Attempt: m.attempt, Err: messages.ErrDestroyed}))
		m.reply.Send(struct{}{}, err)
	case observe:
		for _, fault := range m.faults {
			if owner, held := b.scheduler.Owner(fault.UUID); held {
				m.faulted(owner, fault)
			}
		}
		b.announce(b.scheduler.Observe(m.view, time.Now()))
	case explain:
		m.reply.Send(b.scheduler.Explain(), nil)
	case survey:
		m.reply.Send(Survey{b.scheduler.Inventory(), b.scheduler.GPUs()}, nil)
	}
}

func (b *behavior) announce(decisions []schedule.Decision) {
	for _, decision := range decisions {
		if reply, waits := b.waiting[decision.Attempt]; waits {
			reply.Send(decision.GPUs, decision.Err)
			delete(b.waiting, decision.Attempt)
		}
	}
}
