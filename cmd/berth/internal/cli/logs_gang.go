package cli

import (
	"cmp"
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/messages/berthv1"
)

// gangLogs has read pass on the log of each of a gang's members, with the rank before each line: by
// attempt and then rank, except that with follow those that run are read side by side.
func (a *app) gangLogs(ctx context.Context, gang *berthv1.Task, follow bool, emit emitFunc, read readFunc) error {
	// This has no output, and refuses another user's gang as a whole.
	if err := a.daemon.Logs(ctx, gang.GetId(), client.LogOptions{}, emit); err != nil {
		return err
	}
	readers, ctx := errgroup.WithContext(ctx)
	merged, reading := &mergedOutput{emit: emit, cursors: map[string]cursor{}}, map[string]context.CancelFunc{}
	var failure error
	look := func(gang *berthv1.Task) {
		for _, member := range gang.GetGang().GetMembers() {
			id, last := member.GetId(), !follow || gang.Ended()
			switch ended := (&berthv1.Task{State: member.GetState()}).Ended(); {
			case member.GetState() == berthv1.TaskUnreachable && last:
				a.status.Notice(fmt.Sprintf("node %s is unreachable, so output of rank %d is missing", member.GetNode(), member.GetRank()))
				if reading[id] != nil {
					reading[id]()
				}
			case reading[id] == nil && member.GetState() != berthv1.TaskUnreachable && failure == nil:
				own, cancel := context.WithCancel(ctx)
				reading[id] = cancel
				show := func() error {
					if err := unlessRemoved(read(own, id, merged.of(member.GetRank()))); own.Err() == nil {
						return err
					}
					return nil
				}
				if last || ended {
					failure = show()
				} else {
					readers.Go(show)
				}
			}
		}
	}
	readers.Go(func() (err error) {
		if follow {
			_, err = a.daemon.Watch(ctx, gang.GetId(), look)
		} else {
			look(gang)
		}
		return cmp.Or(failure, err)
	})
	return readers.Wait()
}
