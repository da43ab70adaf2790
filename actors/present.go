package actors

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/schedule"
	"github.com/berth/berth/actors/internal/supervisor"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// surroundings are what the allocator knows about tasks.
type surroundings struct {
	waits map[messages.AttemptID]string
	gpus  []schedule.Status
}

// survey asks the allocator only for what the tasks need.
func survey(ctx context.Context, c *crew, tasks ...*supervisor.Snapshot) (around surroundings, err error) {
	if slices.ContainsFunc(tasks, func(s *supervisor.Snapshot) bool { return s.State.Phase == lifecycle.Allocating }) {
		if around.waits, err = c.Allocator.Explain(ctx); err != nil {
			return around, err
		}
	}
	if slices.ContainsFunc(tasks, func(s *supervisor.Snapshot) bool { return len(s.State.Attempt.GPUs) > 0 }) {
		all, err := c.Allocator.Survey(ctx)
		around.gpus = all.GPUs
		return around, err
	}
	return around, nil
}

func (n *Node) describe(ctx context.Context, c *crew, snapshot *supervisor.Snapshot) (*berthv1.Task, error) {
	around, err := survey(ctx, c, snapshot)
	if err != nil {
		return nil, err
	}
	return n.present(snapshot, around), nil
}

// present returns a task in the API's form.
func (n *Node) present(snapshot *supervisor.Snapshot, around surroundings) *berthv1.Task {
	record, attempt := snapshot.Record, snapshot.State.Attempt
	task := &berthv1.Task{
		Id: string(record.ID), Name: record.Spec.GetName(), Role: record.Role, Uid: record.UID,
		Spec: proto.CloneOf(record.Spec.TaskSpec), TraceId: record.Trace.ID, Sandbox: n.executor.Sandbox(record.ID),
		State: snapshot.State.Status(), Reason: utf8(reason(snapshot.State, around.waits[record.AttemptID()])),
		Attempt: int32(attempt.Number), ImageId: attempt.Image.ID,
		DockerId: attempt.Progress.DockerID, ExecutorPid: int32(attempt.Progress.ExecutorPID),
		CreatedAt: timestamppb.New(record.CreatedAt),
	}
	for _, granted := range attempt.GPUs {
		task.Gpus = append(task.Gpus, presentGranted(granted, around.gpus))
	}
	for _, fault := range attempt.Faults {
		task.GpuFaults = append(task.GpuFaults, fault.Cause)
	}
	if attempt.Ran() {
		task.StartedAt = timestamppb.New(attempt.Progress.StartedAt)
	}
	if ended(snapshot) {
		task.ExitCode, task.EndedAt = int32(attempt.Outcome.Code), timestamppb.New(endTime(attempt))
		task.CollectAt = timestamppb.New(attempt.Outcome.At.Add(max(n.config.KeepFor, minKeep)))
	}
	return task
}

// endTime is the container's own where that is known: the daemon may have been away.
func endTime(attempt lifecycle.Attempt) time.Time {
	if attempt.Exit != nil && !attempt.Exit.At.IsZero() {
		return attempt.Exit.At
	}
	return attempt.Outcome.At
}

// presentGranted gives a GPU's numbers as the task knew them, and its state as it is now.
func presentGranted(granted lifecycle.GPU, now []schedule.Status) *berthv1.Gpu {
	g := &berthv1.Gpu{
		Uuid: granted.UUID, Index: int32(granted.Index), Minor: int32(granted.Minor), Model: granted.Model,
		MemoryBytes: granted.MemoryBytes, MigProfile: granted.MIGProfile, Simulated: granted.Simulated,
		State: berthv1.GpuUnhealthy, Reason: "berth no longer finds this GPU",
	}
	for _, status := range now {
		if status.UUID == granted.UUID {
			g.State, g.Reason, g.Tasks = status.State, utf8(status.Reason), holders(status)
		}
	}
	return g
}

func reason(state lifecycle.State, queued string) string {
	attempt := state.Attempt
	var fault string
	if i := slices.IndexFunc(attempt.Faults, func(f lifecycle.Fault) bool { return f.Hardware }); i >= 0 {
		fault = attempt.Faults[i].Cause
	}
	switch {
	case state.Phase > lifecycle.Concluding && state.Final() != nil:
		return join(attempt.Outcome.Reason, fault)
	case state.Phase > lifecycle.Concluding:
		return join(restarting(attempt.Outcome), state.Waiting)
	case state.Phase == lifecycle.BackingOff:
		return restarting(attempt.Previous)
	case state.Phase == lifecycle.Allocating:
		return queued
	default:
		return join(state.Waiting, fault)
	}
}

func restarting(after *lifecycle.Outcome) string {
	why := cmp.Or(after.Reason, fmt.Sprintf("exit code %d", after.Code))
	return fmt.Sprintf("restarting after a pause of %s (%s)", after.Pause, why)
}

// utf8 is for words from the driver or a process's name: protobuf refuses any other text.
func utf8(text string) string { return strings.ToValidUTF8(text, "?") }

func join(first, second string) string {
	if first == "" || second == "" {
		return first + second
	}
	return first + "; " + second
}
