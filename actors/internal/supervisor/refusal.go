package supervisor

import (
	"errors"
	"fmt"

	"github.com/berth/berth/actors/internal/container"
	"github.com/berth/berth/actors/internal/store"
)

const (
	maxTasks = 20000
	// maxUserTasks binds those who are not admins.
	maxUserTasks = 2000
)

var (
	// ErrTooManyTasks refuses a submission.
	ErrTooManyTasks = errors.New("too many tasks")
	// ErrPortTaken refuses a port that another task has, or will have when it runs.
	ErrPortTaken = errors.New("port is taken")
)

// An account counts a user's tasks. Arrays' tasks have their own, or a user
// with many arrays could leave no room for any of their tasks.
type account struct {
	uid      uint32
	ofArrays bool
}

func accountOf(record store.Record) account { return account{record.UID, record.Array != ""} }

// refusal makes the checks that must see every task at one moment.
func (b *behavior) refusal(record store.Record) error {
	if len(b.tasks) >= maxTasks {
		return fmt.Errorf("%w: the node has %d queued or running; submit more when some have ended", ErrTooManyTasks, maxTasks)
	}
	if record.Confined != nil && b.counts[accountOf(record)] >= maxUserTasks {
		return fmt.Errorf("%w: you have %d queued or running; wait for some to end, or use --array", ErrTooManyTasks, maxUserTasks)
	}
	// A parent is doomed here before it asks for its children, so none can slip in behind.
	if id := record.Parent(); id.Task != "" {
		if parent := b.tasks[id.Task]; parent == nil || parent.latest.Record.AttemptID() != id || !parent.latest.State.Runs() {
			return fmt.Errorf("the task can't start: %w", container.ErrParentEnding)
		}
	}
	for _, port := range record.Spec.GetPorts() {
		for id, other := range b.tasks {
			for _, held := range other.latest.Record.Spec.GetPorts() {
				if port.Clashes(held) && !other.latest.Ended() && (record.Key == "" || other.latest.Record.Key != record.Key) {
					return fmt.Errorf("the %w: task %s has %d; publish another, or stop that task", ErrPortTaken, id, port.GetHostPort())
				}
			}
		}
	}
	return nil
}
