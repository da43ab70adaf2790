package container

import (
	"context"
	"time"

	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/executor"
	"github.com/berth/berth/messages"
)

// Images is the part of executor.Images that a task's steps use.
type Images interface {
	Pull(context.Context, executor.PullRequest, func(progress string)) (messages.Image, error)
	Hold(id string)
	MayBePruned(ctx context.Context, id string) bool
	AwaitEngine(context.Context, func(obstacle string)) error
	Restore(context.Context, executor.PullRequest, messages.Image, func(progress string)) error
}

// Executor is the part of executor.Runtime that they use.
type Executor interface {
	Fetch(context.Context, executor.FetchRequest, func(progress string)) error
	PrepareLogs(context.Context, messages.Launch) error
	Fork(context.Context, messages.AttemptID) (*executor.Gate, error)
	Watch(context.Context, messages.AttemptID, func(messages.Progress)) (messages.Exit, error)
	WatchAlive(context.Context, messages.AttemptID, func(messages.Progress)) (messages.Exit, error)
	Update(ctx context.Context, attempt messages.AttemptID, cpus float64, memoryBytes int64) error
	Fence(context.Context, messages.AttemptID) error
	Signal(ctx context.Context, attempt messages.AttemptID, signal int) error
	Terminate(context.Context, messages.AttemptID) error
	Collect(context.Context, messages.AttemptID) (messages.Exit, error)
	Keep(context.Context, messages.Launch) error
	RemoveContainer(context.Context, messages.AttemptID) error
	Forget(context.Context, messages.TaskID) error
}

// steps has the work of each phase that is no checkpoint, and the limit on one try at it, if any.
var steps = map[lifecycle.Phase]struct {
	do    func(*step, context.Context) error
	limit time.Duration
}{
	lifecycle.BackingOff:    {do: (*step).backOff},
	lifecycle.Pulling:       {do: (*step).pull},
	lifecycle.Fetching:      {do: (*step).fetch},
	lifecycle.Allocating:    {do: (*step).allocate},
	lifecycle.Isolating:     {do: (*step).isolate},
	lifecycle.PreparingLogs: {(*step).prepareLogs, time.Minute},
	lifecycle.Forking:       {(*step).fork, time.Minute},
	lifecycle.Starting:      {do: (*step).openGate},

	lifecycle.Reserving: {do: (*step).reserve},
	lifecycle.Refitting: {(*step).refit, time.Minute},
	lifecycle.Returning: {do: (*step).giveBack},

	lifecycle.RunningArray: {do: (*step).runArray},
	lifecycle.Running:      {do: (*step).runTask},

	lifecycle.Fencing:        {(*step).fence, time.Minute},
	lifecycle.EndingChildren: {do: (*step).endChildren},
	lifecycle.Stopping:       {do: (*step).stop},
	lifecycle.Revoking:       {(*step).revoke, time.Minute},
	lifecycle.Draining:       {(*step).drain, 10 * time.Second},
	lifecycle.Deallocating:   {do: (*step).deallocate},
	lifecycle.Collecting:     {(*step).collect, 10 * time.Second},
	lifecycle.Keeping:        {do: (*step).keep},
	lifecycle.Removing:       {do: (*step).remove},
	lifecycle.Forgetting:     {do: (*step).forget},
}
