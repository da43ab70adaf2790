package actors

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/actors/internal/kit"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/supervisor"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// queueRefresh is how often a watcher asks what a queued task waits for.
const queueRefresh = time.Second

// Task returns the task that reference names: by id, name or a prefix of its id.
func (n *Node) Task(ctx context.Context, reference string) (*berthv1.Task, error) {
	c, snapshot, err := n.find(ctx, reference)
	if err != nil {
		return nil, err
	}
	return n.describe(ctx, c, snapshot)
}

// Tasks returns the tasks that have not ended, or all of them, newest first.
func (n *Node) Tasks(ctx context.Context, all bool) ([]*berthv1.Task, error) {
	c := n.crew.Load()
	snapshots, err := c.supervisor.List(ctx)
	if err != nil {
		return nil, err
	}
	if all {
		if snapshots, err = n.withEnded(snapshots); err != nil {
			return nil, err
		}
	}
	snapshots = slices.DeleteFunc(snapshots, func(s *supervisor.Snapshot) bool {
		return s.State.Phase == lifecycle.Admitting || s.State.Phase == lifecycle.Gone || !all && ended(s)
	})
	slices.SortFunc(snapshots, func(a, b *supervisor.Snapshot) int {
		return cmp.Or(b.Record.CreatedAt.Compare(a.Record.CreatedAt), cmp.Compare(a.Record.ID, b.Record.ID))
	})
	around, err := survey(ctx, c, snapshots...)
	if err != nil {
		return nil, err
	}
	tasks := make([]*berthv1.Task, len(snapshots))
	for i, snapshot := range snapshots {
		tasks[i] = n.present(snapshot, around)
	}
	return tasks, nil
}

func (n *Node) withEnded(live []*supervisor.Snapshot) ([]*supervisor.Snapshot, error) {
	hasActor := make(map[messages.TaskID]bool, len(live))
	for _, snapshot := range live {
		hasActor[snapshot.Record.ID] = true
	}
	records, err := n.store.Ended()
	for _, record := range records {
		if !hasActor[record.ID] {
			live = append(live, supervisor.Stored(record))
		}
	}
	return live, err
}

// Watch calls changed with a task now and at each change, until it has ended.
func (n *Node) Watch(ctx context.Context, reference string, changed func(*berthv1.Task) error) error {
	c, snapshot, err := n.find(ctx, reference)
	var last *berthv1.Task
	for err == nil {
		var task *berthv1.Task
		if task, err = n.describe(ctx, c, snapshot); err != nil {
			break
		}
		if !proto.Equal(last, task) {
			last, err = task, changed(task)
		}
		if err != nil || task.Ended() {
			break
		}
		var refresh <-chan time.Time
		if snapshot.State.Phase == lifecycle.Allocating {
			refresh = time.After(queueRefresh)
		}
		snapshot, err = next(ctx, c, snapshot, refresh)
	}
	return err
}

// Trace returns a task's trace id, and the spans that have begun.
func (n *Node) Trace(ctx context.Context, reference string) (string, []*berthv1.Span, error) {
	_, snapshot, err := n.find(ctx, reference)
	if err != nil {
		return "", nil, err
	}
	record := snapshot.Record
	spans := make([]*berthv1.Span, len(record.Spans))
	for i, span := range record.Spans {
		spans[i] = span.Proto(record.ID, record.Trace)
	}
	return record.Trace.ID, spans, nil
}

// Logs emits a task's output from offset on. With follow it goes on until the task has ended.
func (n *Node) Logs(ctx context.Context, reference string, offset uint64, follow bool, emit func(messages.LogChunk) error) error {
	c, snapshot, err := n.find(ctx, reference)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	complete := make(chan struct{})
	if follow {
		go func(from *supervisor.Snapshot) {
			if _, err := awaitEnd(ctx, c, from); err != nil {
				cancel(err)
				return
			}
			close(complete)
		}(snapshot)
	} else {
		close(complete)
	}
	if err := n.executor.ReadLogs(ctx, snapshot.Record.ID, offset, complete, emit); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

func (n *Node) find(ctx context.Context, reference string) (*crew, *supervisor.Snapshot, error) {
	c := n.crew.Load()
	id, err := n.store.Resolve(reference)
	if err != nil {
		return nil, nil, err
	}
	snapshot, err := n.look(ctx, c, id)
	return c, snapshot, err
}

// look asks the supervisor first. A task has an actor from before its first
// record until after its last, so without one the store is up to date.
func (n *Node) look(ctx context.Context, c *crew, id messages.TaskID) (*supervisor.Snapshot, error) {
	snapshot, err := c.supervisor.Look(ctx, id)
	if snapshot != nil || err != nil {
		return snapshot, err
	}
	record, err := n.store.Get(id)
	if err != nil {
		return nil, err
	}
	return supervisor.Stored(record), nil
}

func ended(snapshot *supervisor.Snapshot) bool {
	return snapshot.State.Phase > lifecycle.Concluding && snapshot.State.Final() != nil
}

func awaitEnd(ctx context.Context, c *crew, snapshot *supervisor.Snapshot) (_ *supervisor.Snapshot, err error) {
	for err == nil && !ended(snapshot) {
		snapshot, err = next(ctx, c, snapshot, nil)
	}
	return snapshot, err
}

// next returns the snapshot that follows, or the same one at refresh.
func next(ctx context.Context, c *crew, snapshot *supervisor.Snapshot, refresh <-chan time.Time) (*supervisor.Snapshot, error) {
	if snapshot.State.Phase == lifecycle.Gone {
		return nil, NotFound.wrap(fmt.Errorf("task %s was not admitted", snapshot.Record.ID))
	}
	select {
	case <-snapshot.Changed:
		return snapshot.Next, nil
	case <-refresh:
		return snapshot, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-c.system.Done():
		return nil, kit.ErrStopped
	}
}
