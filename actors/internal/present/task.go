package present

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/actors/internal/journal"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/schedule"
	"github.com/berth/berth/actors/internal/supervisor"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

var taskIDPattern = regexp.MustCompile(`\b[0-9a-f]{16}\b`)

// A Setting is what is shown of a task beyond its own snapshot.
type Setting struct {
	Node, Sandbox string
	Wait          schedule.Wait
	// GPUs are the node's, as they are now.
	GPUs      []schedule.Status
	CollectAt func(endedAt time.Time) time.Time
}

// Task returns a task as far as the caller may see it.
func Task(caller messages.Identity, snapshot *supervisor.Snapshot, setting Setting) *berthv1.Task {
	record, state, attempt := snapshot.Record, snapshot.State, snapshot.State.Attempt
	wait := setting.Wait
	task := &berthv1.Task{
		Id: string(record.ID), Number: record.Number, Name: record.Spec.GetName(), Role: record.Role, Uid: record.UID, User: record.User,
		Spec: record.Current(), TraceId: record.Trace.ID, Sandbox: setting.Sandbox,
		Parent: string(record.Parent().Task), ArrayId: string(record.Array), ArrayIndex: int32(record.Index),
		State: state.Status(), Reason: Text(withNames(reason(state, wait), snapshot)), QueuePosition: int32(wait.Place),
		Attempt: int32(attempt.Number), ImageId: attempt.Image.ID,
		DockerId: attempt.Progress.DockerID, ExecutorPid: int32(attempt.Progress.ExecutorPID),
		CreatedAt: Time(record.CreatedAt), StartedAt: Time(attempt.Progress.StartedAt),
		ExpectedStart: Time(wait.Start), Deadline: Time(state.Deadline()), Node: setting.Node, Stays: Text(record.Stays()),
		Lasting: state.Stays(),
	}
	if state.Phase == lifecycle.Allocating {
		task.QueuedAt = Time(record.Spans.Began(journal.Allocate, attempt.Number))
	}
	if last := attempt.Previous; last != nil && last.Pause > 0 && !last.NodeFault {
		task.RestartedAfter = new(int32(last.Code))
	}
	for _, granted := range attempt.GPUs {
		g := grantedGPU(granted, setting.GPUs)
		g.Node = setting.Node
		task.Gpus = append(task.Gpus, g)
	}
	for _, fault := range attempt.Faults {
		task.GpuFaults = append(task.GpuFaults, Text(fault.Cause))
	}
	if tally := state.Tally; tally != nil {
		task.Array = &berthv1.ArrayStatus{Total: int32(tally.Total), Finished: int32(tally.Succeeded.Count()), Failed: int32(tally.Failed.Count())}
		if state.Phase == lifecycle.RunningArray {
			task.Array.Running = int32(tally.Running)
		}
	}
	if snapshot.Ended() {
		task.ExitCode, task.EndedAt = int32(attempt.Outcome.Code), Time(endTime(attempt))
		task.Signal, task.Breach = int32(state.FatalSignal()), state.Breach()
		if used := attempt.Used; used != nil && attempt.Ran() {
			task.Used = &berthv1.Used{PeakMemoryBytes: used.PeakMemoryBytes, Cpu: Duration(used.CPU), GpuLoadPercent: used.GPULoadPercent}
		}
		if !task.GetLasting() {
			task.CollectAt = Time(setting.CollectAt(attempt.Outcome.At))
		}
	} else {
		task.Health, task.Ports = attempt.Progress.Health, ports(attempt.Progress.Ports)
	}
	if !record.Allows(caller) {
		redact(task, state)
	}
	return task
}

func ports(published []messages.PublishedPort) (all []*berthv1.Port) {
	for _, p := range published {
		all = append(all, &berthv1.Port{HostIp: p.HostIP, HostPort: p.HostPort, ContainerPort: p.ContainerPort, Protocol: p.Protocol})
	}
	return all
}

// endTime is the container's own where that is known: the daemon may have been away.
func endTime(attempt lifecycle.Attempt) time.Time {
	if attempt.Exit != nil && !attempt.Exit.At.IsZero() {
		return attempt.Exit.At
	}
	return attempt.Outcome.At
}

// grantedGPU gives a GPU's numbers as the task knew them, and its state as it is now.
func grantedGPU(granted lifecycle.GPU, now []schedule.Status) *berthv1.Gpu {
	g := &berthv1.Gpu{
		Uuid: granted.UUID, Index: int32(granted.Index), Minor: int32(granted.Minor), Model: granted.Model,
		MemoryBytes: granted.MemoryBytes, MigProfile: granted.MIGProfile, Simulated: granted.Simulated,
		State: berthv1.GpuUnhealthy, Reason: "berth no longer finds this GPU",
	}
	for _, status := range now {
		if status.UUID == granted.UUID {
			g.State, g.Reason, g.Tasks = status.State, Text(status.Reason), holders(status)
		}
	}
	return g
}

func reason(state lifecycle.State, wait schedule.Wait) string {
	attempt := state.Attempt
	queued, fault := wait.Reason, ""
	if wait.Place > 0 {
		queued = fmt.Sprintf("%s; number %d in the queue", wait.Reason, wait.Place)
	}
	if i := slices.IndexFunc(attempt.Faults, func(f lifecycle.Fault) bool { return f.Hardware }); i >= 0 {
		fault = attempt.Faults[i].Cause
	}
	switch {
	case state.Phase > lifecycle.Concluding && state.Final() != nil:
		return Join(attempt.Outcome.Reason, fault)
	case state.Phase > lifecycle.Concluding:
		return Join(restarting(attempt.Outcome), state.Waiting)
	case state.Phase == lifecycle.BackingOff:
		return restarting(attempt.Previous)
	case state.Phase == lifecycle.Allocating && attempt.Previous != nil && (attempt.Previous.Preempted || attempt.Previous.AtLimit):
		return Join(attempt.Previous.Reason, queued)
	case state.Phase == lifecycle.Allocating:
		return queued
	case state.Phase == lifecycle.Awaiting:
		return awaiting(state.After)
	case state.Phase == lifecycle.RunningArray:
		return Join(fmt.Sprintf("%s, %d running", state.Tally, state.Tally.Running), queued, state.Waiting)
	case state.Ending() != nil:
		return Join(state.Ending().Cause, state.Waiting, fault)
	default:
		return Join(state.Waiting, state.Warning, fault)
	}
}

func awaiting(after []lifecycle.Dependency) string {
	var parts []string
	for _, kind := range [][2]string{{messages.AfterOK, "succeed"}, {messages.AfterNotOK, "fail"}, {messages.AfterAny, "end"}} {
		var tasks []string
		for _, dependency := range after {
			if condition, task := messages.CutAfter(string(dependency)); condition == kind[0] {
				tasks = append(tasks, task)
			}
		}
		if len(tasks) > 0 {
			parts = append(parts, "for "+strings.Join(tasks, " ")+" to "+kind[1])
		}
	}
	return "waiting " + strings.Join(parts, " and ")
}

func restarting(after *lifecycle.Outcome) string {
	if after.Pause == 0 || after.NodeFault {
		return after.Reason
	}
	why := cmp.Or(after.Reason, fmt.Sprintf("exit code %d", after.Code))
	return fmt.Sprintf("restarting after a pause of %s (%s)", after.Pause, why)
}

// withNames adds to the ids in a reason about dependencies the names that --after had
// for them. The two lists pair up while none has been met, or if there is just one.
func withNames(reason string, task *supervisor.Snapshot) string {
	given, unmet := task.Record.Spec.GetAfter(), task.State.After
	paired := len(given) == 1 || len(given) > 0 && len(given) == len(unmet)
	if !paired || task.State.Phase != lifecycle.Awaiting && !strings.Contains(reason, ", which it was to run after") {
		return reason
	}
	return taskIDPattern.ReplaceAllStringFunc(reason, func(id string) string {
		at := slices.IndexFunc(unmet, func(d lifecycle.Dependency) bool { return string(d.Task()) == id })
		if _, name := messages.CutAfter(given[max(at, 0)]); !strings.HasPrefix(id, name) {
			return name + " (" + id + ")"
		}
		return id
	})
}

// Outline is what anyone may see of a spec: its image, resources and place in the schedule.
func Outline(spec *berthv1.TaskSpec) *berthv1.TaskSpec {
	outline := &berthv1.TaskSpec{
		Image: spec.GetImage(), NoImage: spec.GetNoImage(), Name: spec.GetName(), Parent: spec.GetParent(),
		Gpus: spec.GetGpus(), Cpus: spec.GetCpus(), MemoryBytes: spec.GetMemoryBytes(),
		Role: spec.GetRole(), Priority: spec.GetPriority(), TimeLimit: spec.GetTimeLimit(), Preemptible: spec.GetPreemptible(),
		After: spec.GetAfter(), Array: spec.GetArray(), Restart: spec.GetRestart(), Node: spec.GetNode(), Reschedule: spec.GetReschedule(),
		Nodes: spec.GetNodes(),
	}
	outline.Annotations = maps.Clone(spec.GetAnnotations())
	maps.DeleteFunc(outline.Annotations, func(key, _ string) bool { return !strings.HasPrefix(key, "public.") })
	return outline
}

// redact leaves what anyone may see of a task.
func redact(task *berthv1.Task, state lifecycle.State) {
	task.Spec = Outline(task.GetSpec())
	task.Sandbox, task.ImageId, task.Stays = "", "", ""
	// Any other reason can quote the engine, and so a command or a path.
	inQueue := task.GetState() == berthv1.TaskQueued && task.GetQueuePosition() > 0
	tallying := state.Phase == lifecycle.RunningArray && state.Waiting == ""
	if state.Phase == lifecycle.BackingOff {
		task.Reason = "pausing before its next attempt"
	} else if !inQueue && !tallying && state.Phase != lifecycle.Awaiting {
		task.Reason = ""
	}
}
