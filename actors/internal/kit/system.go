// Package kit is how berth uses Proto.Actor: actors that stop and fail together,
// slow work that comes back as a message, and questions with typed answers.
package kit

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"

	"github.com/asynkron/protoactor-go/actor"
	cmap "github.com/orcaman/concurrent-map"

	"github.com/berth/berth/actors/internal/errdefs"
)

// ErrStopped answers a question to a system that has stopped or failed.
var ErrStopped = errdefs.Restarting.Errorf("the daemon is restarting; try again")

// A System is a set of actors and the goroutines that work for them.
//
// They fail as one. An actor restarted alone would have forgotten what the
// others believe it knows, so any panic ends the system, and its owner builds
// the next from the store, by the path that a restarted daemon takes.
type System struct {
	actors *actor.ActorSystem
	log    *slog.Logger
	ctx    context.Context
	end    context.CancelFunc
	// receiving is read-locked by each actor at work, so that Stop can wait them out.
	receiving sync.RWMutex
	work      sync.WaitGroup
	roots     []*actor.PID
}

// Proto.Actor's registry is 1,024 of these maps, which with 32 shards each take 3 MB when empty.
func init() { cmap.SHARD_COUNT = 1 }

// NewSystem returns a system with no actors.
func NewSystem(log *slog.Logger) *System {
	// Proto.Actor logs whole messages, and a task's spec may hold secrets.
	silent := actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) })
	s := &System{actors: actor.NewActorSystem(silent), log: log}
	s.ctx, s.end = context.WithCancel(context.Background())
	return s
}

// A Behavior is an actor's own state and code. Receive must never block.
type Behavior interface {
	Receive(self Self, message any)
}

// Started is each actor's first message.
type Started struct{}

// Spawn starts a top-level actor. Only the system's owner calls it, before Stop.
func (s *System) Spawn(behavior Behavior) Ref {
	pid := s.actors.Root.Spawn(s.props(behavior))
	s.roots = append(s.roots, pid)
	return Ref{s, pid}
}

func (s *System) props(behavior Behavior) *actor.Props {
	return actor.PropsFromFunc(func(c actor.Context) {
		s.receiving.RLock()
		defer s.receiving.RUnlock()
		// Work that the stop cancelled reports a failure. Nobody may hear it,
		// or stopping the daemon would destroy tasks.
		if s.ctx.Err() != nil {
			return
		}
		defer s.failOnPanic()
		self := Self{Ref{s, c.Self()}, c}
		switch message := c.Message().(type) {
		case *actor.Started:
			behavior.Receive(self, Started{})
		case actor.SystemMessage, actor.AutoReceiveMessage:
		default:
			behavior.Receive(self, message)
		}
	}, actor.WithDispatcher(dispatcher{}))
}

func (s *System) failOnPanic() {
	if cause := recover(); cause != nil {
		s.end()
		s.log.Error("an actor panicked", "panic", fmt.Sprint(cause), "stack", string(debug.Stack()))
	}
}

// Done is closed when the system has failed or is being stopped.
func (s *System) Done() <-chan struct{} { return s.ctx.Done() }

// Stop returns when every actor has stopped and all their work has ended.
func (s *System) Stop() {
	s.end()
	s.receiving.Lock()
	s.receiving.Unlock() //nolint:staticcheck // No actor is at work now, so none can start more.
	for _, pid := range s.roots {
		if err := s.actors.Root.StopFuture(pid).Wait(); err != nil {
			s.log.Warn("an actor was slow to stop", "error", err)
		}
	}
	s.work.Wait()
	s.actors.Shutdown()
}

// Actors counts the actors that are alive.
func (s *System) Actors() int {
	count := 0
	for _, shard := range s.actors.ProcessRegistry.LocalPIDs.LocalPIDs {
		shard.IterCb(func(_ string, process any) {
			if _, isActor := process.(*actor.ActorProcess); isActor {
				count++
			}
		})
	}
	return count
}
