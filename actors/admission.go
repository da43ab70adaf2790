package actors

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/trace"
	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/actors/internal/container"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

const (
	maxKeyBytes = 128
	pingTimeout = 10 * time.Second
)

// A Caller is who made a request.
type Caller struct{ UID uint32 }

// Launch admits a task and returns once it is on disk. The span in ctx, if
// there is one, becomes the parent of its trace. A repeat with the same key
// returns the first call's task.
func (n *Node) Launch(ctx context.Context, caller Caller, spec *berthv1.TaskSpec, key string) (*berthv1.Task, error) {
	if len(key) > maxKeyBytes {
		return nil, Invalid.wrap(fmt.Errorf("the launch key has %d bytes; use at most %d", len(key), maxKeyBytes))
	}
	if err := checkSpec(spec); err != nil {
		return nil, Invalid.wrap(err)
	}
	c := n.crew.Load()
	// Asked first, because the first call's own task may be what fills the node.
	id, err := n.store.Launched(caller.UID, key)
	if err == nil && id == "" {
		id, err = n.admit(ctx, c, store.Record{
			ID: messages.NewTaskID(), Key: key, UID: caller.UID, Role: n.config.DefaultRole,
			Spec: store.Spec{TaskSpec: proto.CloneOf(spec)}, Trace: newTrace(ctx),
			Facts: lifecycle.Facts{Policy: lifecycle.Policy{
				Restart: spec.GetRestart().GetMode(), MaxRestarts: int(spec.GetRestart().GetMaxRestarts()), AutoRemove: spec.GetAutoRemove(),
			}},
		})
	}
	if err != nil {
		return nil, err
	}
	snapshot, err := n.look(ctx, c, id)
	if err != nil {
		return nil, err
	}
	return n.describe(ctx, c, snapshot)
}

func (n *Node) admit(ctx context.Context, c *crew, record store.Record) (messages.TaskID, error) {
	if err := c.Allocator.Admit(ctx, container.Claim(record)); err != nil {
		return "", NoRoom.wrap(err)
	}
	ping, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	if err := n.executor.Ping(ping); err != nil {
		return "", NotNow.wrap(err)
	}
	err := c.supervisor.Submit(ctx, record)
	if repeated, is := errors.AsType[store.RepeatedError](err); is {
		return repeated.First, nil
	}
	return record.ID, err
}

func newTrace(ctx context.Context) messages.Trace {
	if parent := trace.SpanContextFromContext(ctx); parent.IsValid() {
		return messages.Trace{
			ID: parent.TraceID().String(), Parent: parent.SpanID().String(),
			Unsampled: !parent.IsSampled(), State: parent.TraceState().String(),
		}
	}
	var id trace.TraceID
	rand.Read(id[:])
	return messages.Trace{ID: hex.EncodeToString(id[:])}
}
