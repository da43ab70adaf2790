package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/berth/berth/actors/internal/container"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/messages/berthv1"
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
	ErrPortTaken = errors.New("is taken")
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
	return b.portClash(record)
}

// portClash takes time in proportion to the ports that there are, not to their pairs.
func (b *behavior) portClash(record store.Record) error {
	wanted := map[uint32][]*berthv1.Port{}
	for _, port := range record.Spec.GetPorts() {
		if number := port.GetHostPort(); number != 0 {
			wanted[number] = append(wanted[number], port)
		}
	}
	if len(wanted) == 0 {
		return nil
	}
	for id, other := range b.tasks {
		theirs := other.latest.Record
		if other.latest.Ended() || record.Key != "" && theirs.Key == record.Key && theirs.UID == record.UID {
			continue
		}
		for _, held := range theirs.Spec.GetPorts() {
			if slices.ContainsFunc(wanted[held.GetHostPort()], held.Clashes) {
				return fmt.Errorf("port %d/%s %w by task %s; publish on another, or stop that task",
					held.GetHostPort(), cmp.Or(held.GetProtocol(), "tcp"), ErrPortTaken, cmp.Or(theirs.Spec.GetName(), string(id)))
			}
		}
	}
	return nil
}
