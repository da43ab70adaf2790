// Package isolation is the isolator's actor. It lets one operation at a time
// touch an attempt's cgroup, while different attempts' run side by side.
package isolation

import (
	"context"

	"github.com/berth/berth/actors/internal/kit"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/isolator"
	"github.com/berth/berth/messages"
)

// Isolator is what the actor drives.
type Isolator interface {
	Prepare(context.Context, isolator.Request) (messages.Equipment, error)
	Recover(context.Context, messages.AttemptID, []gpu.GPU) error
	Revoke(context.Context, messages.AttemptID) error
	Drain(context.Context, messages.AttemptID) error
	Destroy(context.Context, messages.AttemptID) error
	Attempts(context.Context) ([]messages.AttemptID, error)
}

// An Isolation is the actor's front.
type Isolation struct {
	ref      kit.Ref
	isolator Isolator
}

// Spawn starts the actor.
func Spawn(system *kit.System, isolator Isolator) Isolation {
	ref := system.Spawn(&behavior{stages: map[messages.AttemptID]stage{}, lines: map[messages.AttemptID][]operation{}})
	return Isolation{ref, isolator}
}

// Prepare makes the attempt's cgroup and opens its GPUs to it. It works once for each attempt.
func (i Isolation) Prepare(ctx context.Context, request isolator.Request) (messages.Equipment, error) {
	return i.ask(ctx, request.Attempt, prepared, func(ctx context.Context) (messages.Equipment, error) {
		return i.isolator.Prepare(ctx, request)
	})
}

// Recover takes back an attempt that an earlier daemon prepared.
func (i Isolation) Recover(ctx context.Context, attempt messages.AttemptID, gpus []gpu.GPU) error {
	return i.do(ctx, attempt, prepared, func(ctx context.Context, _ messages.AttemptID) error {
		return i.isolator.Recover(ctx, attempt, gpus)
	})
}

// Revoke denies the attempt every GPU, for good.
func (i Isolation) Revoke(ctx context.Context, attempt messages.AttemptID) error {
	return i.do(ctx, attempt, revoked, i.isolator.Revoke)
}

// Drain kills the attempt's processes, and succeeds when there are none.
func (i Isolation) Drain(ctx context.Context, attempt messages.AttemptID) error {
	return i.do(ctx, attempt, unknown, i.isolator.Drain)
}

// Destroy removes the attempt's cgroup.
func (i Isolation) Destroy(ctx context.Context, attempt messages.AttemptID) error {
	return i.do(ctx, attempt, unknown, i.isolator.Destroy)
}

func (i Isolation) do(ctx context.Context, attempt messages.AttemptID, next stage, call func(context.Context, messages.AttemptID) error) error {
	_, err := i.ask(ctx, attempt, next, func(ctx context.Context) (messages.Equipment, error) {
		return messages.Equipment{}, call(ctx, attempt)
	})
	return err
}

func (i Isolation) ask(ctx context.Context, attempt messages.AttemptID, next stage, call func(context.Context) (messages.Equipment, error)) (messages.Equipment, error) {
	// The operation obeys ctx, and its own error says more than ctx's would.
	return kit.Ask(context.WithoutCancel(ctx), i.ref, func(reply kit.Reply[messages.Equipment]) any {
		return operation{attempt, next, func() { reply.Send(call(ctx)) }, reply}
	})
}

// A stage is how far an attempt has come. An empty cgroup needs no remembering.
type stage uint8

const (
	unknown stage = iota
	prepared
	revoked
)

type (
	operation struct {
		attempt messages.AttemptID
		next    stage
		run     func()
		reply   kit.Reply[messages.Equipment]
	}
	finished struct{ attempt messages.AttemptID }
)

type behavior struct {
	stages map[messages.AttemptID]stage
	// The first operation in each line is under way.
	lines map[messages.AttemptID][]operation
}

func (b *behavior) Receive(self kit.Self, message any) {
	switch m := message.(type) {
	case operation:
		if err := b.advance(m); err != nil {
			m.reply.Send(messages.Equipment{}, err)
		} else if b.lines[m.attempt] = append(b.lines[m.attempt], m); len(b.lines[m.attempt]) == 1 {
			begin(self, m)
		}
	case finished:
		if rest := b.lines[m.attempt][1:]; len(rest) > 0 {
			b.lines[m.attempt] = rest
			begin(self, rest[0])
		} else {
			delete(b.lines, m.attempt)
		}
	}
}

func (b *behavior) advance(op operation) error {
	switch now := b.stages[op.attempt]; {
	case op.next == prepared && now == prepared:
		return messages.ErrPrepared
	case op.next == prepared && now == revoked:
		return messages.ErrDestroyed
	case op.next == unknown:
		delete(b.stages, op.attempt)
	default:
		b.stages[op.attempt] = op.next
	}
	return nil
}

func begin(self kit.Self, op operation) {
	self.Go(func(context.Context) any {
		op.run()
		return finished{op.attempt}
	})
}
