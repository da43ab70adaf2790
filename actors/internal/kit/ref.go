package kit

import (
	"context"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/berth/berth/messages/clock"
)

// A Ref is an actor's address.
type Ref struct {
	system *System
	pid    *actor.PID
}

// Tell sends a message. It never blocks.
func (r Ref) Tell(message any) { r.system.actors.Root.Send(r.pid, message) }

// Stopped is closed when the actor's system has failed or is being stopped.
func (r Ref) Stopped() <-chan struct{} { return r.system.Done() }

// Is reports whether two addresses are of one actor.
func (r Ref) Is(other Ref) bool { return r.pid.Equal(other.pid) }

// AtStop has the system's Stop wait for clean, unless cancel is called first.
// Only an actor, or work that it began with Go, may call it.
func (r Ref) AtStop(clean func()) (cancel func()) {
	cancelled := make(chan struct{})
	r.system.work.Go(func() {
		select {
		case <-cancelled:
		case <-r.system.Done():
			clean()
		}
	})
	return func() { close(cancelled) }
}

// Self is an actor's own handle, good for one Receive. Its Ref may be kept.
type Self struct {
	Ref
	context actor.Context
}

// Spawn starts a child.
func (s Self) Spawn(behavior Behavior) Ref {
	return Ref{s.system, s.context.Spawn(s.system.props(behavior))}
}

// Dismiss stops a child. Mail that it has not read is dropped.
func (s Self) Dismiss(child Ref) { s.context.Stop(child.pid) }

// Go runs slow work outside the mailbox, and sends the actor what it returns,
// unless that is nil. The work's context ends with cancel, or with the system.
func (s Self) Go(work func(context.Context) any) (cancel func()) {
	ctx, cancel := context.WithCancel(s.system.ctx)
	s.system.work.Go(func() {
		defer cancel()
		defer s.system.failOnPanic()
		if message := work(ctx); message != nil {
			s.Tell(message)
		}
	})
	return cancel
}

// After sends the actor a message later.
func (s Self) After(pause time.Duration, message any) {
	s.Go(func(ctx context.Context) any {
		clock.Sleep(ctx, pause)
		return message
	})
}

// A Reply takes a question's answer. Proto.Actor's futures are untyped, can't
// be cancelled, and hang if their actor stops with the question unread.
type Reply[T any] chan answer[T]

type answer[T any] struct {
	value T
	err   error
}

// Send answers. It never blocks, and only the first answer counts.
func (r Reply[T]) Send(value T, err error) {
	select {
	case r <- answer[T]{value, err}:
	default:
	}
}

// Ask sends the message that question makes, and waits for the answer. An
// error from ctx is not a "no": the actor may still do what was asked.
func Ask[T any](ctx context.Context, to Ref, question func(Reply[T]) any) (T, error) {
	reply := make(Reply[T], 1)
	to.Tell(question(reply))
	var none T
	select {
	case got := <-reply:
		return got.value, got.err
	case <-ctx.Done():
		return none, ctx.Err()
	case <-to.system.Done():
		return none, ErrStopped
	}
}

// Request is Ask for a question whose only answer is whether it worked.
func Request(ctx context.Context, to Ref, question func(Reply[struct{}]) any) error {
	_, err := Ask(ctx, to, question)
	return err
}
