package lifecycle

import (
	"fmt"
	"strings"
	"time"

	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// Unlaunched is the outcome of a task that a stop, or else a failure, ends in the fleet's queue.
func Unlaunched(autoRemove bool, stop *Stop, failure string, now time.Time) *Outcome {
	return Facts{Policy: Policy{AutoRemove: autoRemove}, Stop: stop, Attempt: Attempt{Number: 1, Failure: failure}}.outcome(now)
}

// Lost is the outcome of a task whose node can no longer account for it.
func Lost(reason string, now time.Time) *Outcome {
	return &Outcome{State: berthv1.TaskFailed, Code: codeLost, Reason: reason, At: now}
}

// CheckDependency fails unless a task that another was to run after has
// succeeded. The outcome is nil for one that has been removed.
func CheckDependency(id messages.TaskID, outcome *Outcome) error {
	switch {
	case outcome == nil:
		return fmt.Errorf("task %s, which it was to run after, has been removed", id)
	case outcome.State != berthv1.TaskFinished:
		return fmt.Errorf("task %s, which it was to run after, has %s with code %d",
			id, strings.Replace(outcome.State, berthv1.TaskKilled, "been killed", 1), outcome.Code)
	}
	return nil
}
