package leader

import (
	"context"
	"reflect"
	"time"

	"github.com/berth/berth/actors/internal/kit"
	"github.com/berth/berth/messages/clock"
)

// saveInterval bounds what a change of leader loses of the history. etcd keeps each version, so it is not shorter.
const saveInterval = 30 * time.Second

type saveDue struct{}

func (l *Leader) save(self kit.Self) {
	history := l.scheduler.History()
	unchanged := reflect.DeepEqual(history, l.History)
	l.History = history
	self.Go(func(ctx context.Context) any {
		if !unchanged {
			if err := l.Registry.SetHistory(ctx, l.term.Fence(), history); err != nil {
				l.Log.Warn("could not save the queue's history", "error", err)
			}
		}
		clock.Sleep(ctx, saveInterval)
		return saveDue{}
	})
}
