package actors

import (
	"context"
	"errors"

	"github.com/berth/berth/actors/internal/fleet"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// retimeUnheld is Update for a task in the fleet's queue.
func (n *Node) retimeUnheld(ctx context.Context, caller messages.Identity, record store.Record, request *berthv1.UpdateTaskRequest) (*berthv1.Task, error) {
	spec := record.Current()
	spec.TimeLimit = request.GetTimeLimit()
	if err := n.checkTimeLimit(record, spec); err != nil {
		return nil, err
	}
	switch refusal, err := n.fleet.Retime(ctx, record.ID, request.GetTimeLimit().AsDuration()); {
	case refusal != nil:
		return nil, NotNow.wrap(refusal)
	case errors.Is(err, fleet.ErrTaken):
		return nil, Restarting.wrap(err)
	case err != nil:
		return nil, err
	}
	return n.Task(ctx, caller, string(record.ID))
}

// growInFleet has the leader set aside what a resize adds, until done is called.
// Only it knows what the task's role has on the other nodes.
func (n *Node) growInFleet(ctx context.Context, record store.Record, size lifecycle.Size) (done func(), err error) {
	now, then := record.Current(), record.Sized(size)
	more := &berthv1.TaskSpec{
		Role: record.Role, NoWait: true, Preemptible: now.GetPreemptible(),
		Cpus: max(then.GetCpus()-now.GetCpus(), 0), MemoryBytes: max(then.GetMemoryBytes()-now.GetMemoryBytes(), 0),
	}
	if had := len(record.Facts.Attempt.GPUs); size.GPUs != nil && *size.GPUs > had {
		more.Gpus = then.GetGpus()
		more.Gpus.Count = float64(*size.GPUs - had)
	}
	if n.fleet == nil || !record.Facts.Runs() || more.GetCpus() == 0 && more.GetMemoryBytes() == 0 && more.GetGpus() == nil {
		return func() {}, nil
	}
	return n.fleet.Grow(ctx, record.ID, more)
}
