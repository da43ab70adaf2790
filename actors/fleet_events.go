package actors

import (
	"context"
	"sync"
	"time"

	"github.com/berth/berth/actors/internal/fleet"
	"github.com/berth/berth/actors/internal/schedule"
	"github.com/berth/berth/actors/internal/supervisor"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// eventsInFleet adds to the node's own events those of the tasks that no node has, which were submitted here.
func (n *Node) eventsInFleet(ctx context.Context, caller messages.Identity, emit func(*berthv1.WatchEventsResponse) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	pending := make(chan fleet.Event, supervisor.KeptEvents)
	defer n.fleet.Events(func(event fleet.Event) {
		select {
		case pending <- event:
		default:
			cancel(supervisor.ErrBehind)
		}
	})()

	var (
		emitting sync.Mutex
		relaying sync.WaitGroup
	)
	inTurn := func(event *berthv1.WatchEventsResponse) error {
		emitting.Lock()
		defer emitting.Unlock()
		return emit(event)
	}
	relay := func() {
		for {
			select {
			case <-ctx.Done():
				return
			case event := <-pending:
				task := n.presentEntry(event.Entry, event.Entry.Spec.TaskSpec, caller, schedule.Wait{})
				if err := inTurn(&berthv1.WatchEventsResponse{Time: stamp(time.Now()), Type: event.Type, Task: task}); err != nil {
					cancel(err)
				}
			}
		}
	}
	cancel(n.ownEvents(ctx, caller, func(event *berthv1.WatchEventsResponse) error {
		if event.GetTask() == nil {
			defer relaying.Go(relay) // That message comes first.
		}
		return inTurn(event)
	}))
	relaying.Wait()
	return context.Cause(ctx)
}

// toldByFleet reports whether an event is only a task's arrival from the fleet's
// queue, or the end of a copy that is no longer the task.
func (n *Node) toldByFleet(event supervisor.Event) bool {
	record := event.Task.Record
	arrival := record.Placement != nil && record.Facts.Tally == nil && record.Facts.Attempt.Previous == nil && event.Type == berthv1.TaskQueued
	return n.fleet != nil && (arrival || n.fleet.Stale(n.fleet.Name, record.ID))
}
