package cli

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/clock"
)

// inputPatience is how long the daemon gets to take the last keys before a
// detach, or to see that a task which refused its input has exited.
const inputPatience = 3 * time.Second

// feed passes the console's input to one attempt, once the one before has had its share.
func (at *attachment) feed(ctx context.Context, task *berthv1.Task) {
	previous, fed := at.fed, make(chan struct{})
	at.fed, at.fedAttempt = fed, task.GetAttempt()
	at.call(ctx, func() error {
		defer close(fed)
		if previous != nil {
			<-previous
		}
		if previous != nil && at.console.consumed.Load() {
			at.status.Notice("the task was started again, and its earlier attempt has had the input; killing it, so that it does not take a part for the whole: pass the input in a mounted file")
			_, err := at.daemon.Stop(ctx, task.GetId(), 0)
			return err
		}
		go at.console.greet(ctx, previous != nil)
		err := at.daemon.SendInput(ctx, task.GetId(), at.console.inputs, nil)
		if err != nil && at.stillRuns(ctx, task) {
			return fmt.Errorf("cannot pass on the input of task %s, which goes on: %w", task.GetId(), err)
		}
		return nil
	})
}

func (at *attachment) stillRuns(ctx context.Context, task *berthv1.Task) bool {
	clock.Sleep(ctx, inputPatience)
	now, err := at.daemon.Task(ctx, task.GetId())
	return err == nil && now.GetState() == berthv1.TaskRunning && now.GetAttempt() == task.GetAttempt()
}

func (at *attachment) onDetachKeys(signals <-chan os.Signal) {
	at.console.restore()
	select {
	case <-at.fed:
	case <-signals:
	case <-time.After(inputPatience):
	}
	at.sayDetached()
}
