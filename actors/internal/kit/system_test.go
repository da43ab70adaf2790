package kit

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	// Proto.Actor throttles its log of dead letters with a goroutine that lasts a second.
	goleak.VerifyTestMain(m, goleak.IgnoreTopFunction("github.com/asynkron/protoactor-go/actor.NewDeadLetter.NewThrottle.func4.1"))
}

type script func(Self, any)

func (s script) Receive(self Self, message any) { s(self, message) }

func TestAPanicFailsEveryOpenQuestion(t *testing.T) {
	for name, fail := range map[string]func(Self){
		"in an actor": func(Self) { panic("bug") },
		"in its work": func(self Self) { self.Go(func(context.Context) any { panic("bug") }) },
	} {
		system := NewSystem(slog.New(slog.DiscardHandler))
		ref := system.Spawn(script(func(self Self, message any) {
			if _, asked := message.(Reply[struct{}]); asked {
				fail(self)
			}
		}))
		if err := Request(t.Context(), ref, func(reply Reply[struct{}]) any { return reply }); !errors.Is(err, ErrStopped) {
			t.Errorf("%s: got %v", name, err)
		}
		if system.Stop(); system.Actors() != 0 {
			t.Errorf("%s: %d actors are left", name, system.Actors())
		}
	}
}

func TestStopWaitsForWorkAndNobodyHearsItFail(t *testing.T) {
	var ended, cleaned, heard atomic.Bool
	system, working := NewSystem(slog.Default()), make(chan struct{})
	system.Spawn(script(func(self Self, message any) {
		if _, first := message.(Started); !first {
			heard.Store(true)
			return
		}
		self.AtStop(func() { cleaned.Store(true) })
		self.Go(func(ctx context.Context) any {
			close(working)
			<-ctx.Done()
			ended.Store(true)
			return ctx.Err()
		})
	}))
	<-working
	if system.Actors() != 1 {
		t.Errorf("counted %d actors", system.Actors())
	}
	if system.Stop(); !ended.Load() || !cleaned.Load() || heard.Load() {
		t.Errorf("ended %t, cleaned %t, heard %t", ended.Load(), cleaned.Load(), heard.Load())
	}
}
