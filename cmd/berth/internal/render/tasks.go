package render

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/display"
	"github.com/berth/berth/messages/typed"
)

const (
	imageWidth   = 40
	commandWidth = 24
)

// Tasks is the table of `berth ps`.
func Tasks(tasks []*berthv1.Task, inFleet bool, now time.Time) string {
	rows := [][]string{{"ID", "NAME", "USER", "ROLE", "IMAGE", "COMMAND", "GPUS", "STATE", "AGE", "PORTS", "USED", "REASON"}}
	for _, task := range tasks {
		reason := Outlook(task, now)
		if reason == "" && task.GetParent() != "" {
			reason = "nested in " + task.GetParent()
		}
		rows = append(rows, []string{
			task.GetId(),
			cmp.Or(task.GetName()+indexes(task), none),
			owner(task.GetUser(), task.GetUid()),
			cmp.Or(task.GetRole(), none),
			cmp.Or(shorten(task.GetSpec().GetImage(), imageWidth), none),
			cmp.Or(shorten(Escape(strings.Join(task.GetSpec().GetCommand(), " ")), commandWidth), none),
			TaskGPUs(task),
			TaskState(task),
			typed.FormatAge(now.Sub(task.GetCreatedAt().AsTime())),
			cmp.Or(ports(task), none),
			cmp.Or(display.Used(task), none),
			reason,
		})
	}
	if inFleet {
		rows = withNodes(rows, slices.Index(rows[0], "GPUS"), tasks)
	}
	return table(dropIfEmpty(rows, "USED"))
}

// Whereabouts tells where a task of a fleet has gone since it was last seen, if anywhere. was may be nil.
func Whereabouts(was, task *berthv1.Task) string {
	node, lost, wasLost := task.GetNode(), task.GetState() == berthv1.TaskUnreachable, was.GetState() == berthv1.TaskUnreachable
	switch {
	case task.GetGang() != nil && node != was.GetNode() && node != "":
		return "the gang is on nodes " + node
	case lost && !wasLost:
		return fmt.Sprintf("node %s is unreachable, and the task may still be running there; waiting for it", node)
	case node == was.GetNode() && wasLost && !lost:
		return fmt.Sprintf("node %s is back", node)
	case node == "" && was.GetNode() != "":
		return fmt.Sprintf("the task has left node %s, and is queued again", was.GetNode())
	case node != was.GetNode() && task.GetStays() == "":
		return "the task is on node " + node
	}
	return ""
}

// indexes marks an array with its indexes, and one of its tasks with its own.
func indexes(task *berthv1.Task) string {
	array := task.GetSpec().GetArray()
	if task.GetArrayId() != "" {
		return fmt.Sprintf("[%d]", task.GetArrayIndex())
	} else if array == nil {
		return ""
	}
	var parts []string
	for _, r := range messages.ArrayRanges(array) {
		part := fmt.Sprint(r.GetFirst())
		if r.GetLast() > r.GetFirst() {
			part += fmt.Sprint("-", r.GetLast())
		}
		if r.GetStep() > 1 {
			part += fmt.Sprint(":", r.GetStep())
		}
		parts = append(parts, part)
	}
	if len(parts) > 4 {
		parts = []string{parts[0], parts[1], "...", parts[len(parts)-1]}
	}
	if array.GetLimit() > 0 {
		return fmt.Sprintf("[%s%%%d]", strings.Join(parts, ","), array.GetLimit())
	}
	return "[" + strings.Join(parts, ",") + "]"
}

func owner(user string, uid uint32) string {
	return cmp.Or(user, strconv.FormatUint(uint64(uid), 10))
}

// ports are written as `docker ps` writes them.
func ports(task *berthv1.Task) string {
	published := make([]string, len(task.GetPorts()))
	for i, port := range task.GetPorts() {
		inside, outside := Port(port)
		published[i] = outside + "->" + inside
	}
	return strings.Join(published, ", ")
}

// Port gives a published port's two ends, as in 80/tcp and 0.0.0.0:8080.
func Port(port *berthv1.Port) (inside, outside string) {
	return fmt.Sprintf("%d/%s", port.GetContainerPort(), cmp.Or(port.GetProtocol(), "tcp")),
		net.JoinHostPort(cmp.Or(port.GetHostIp(), "0.0.0.0"), strconv.Itoa(int(port.GetHostPort())))
}

// Outlook is Reason, with when a queued task should start. That is a time on
// now's clock, so the text stays the same while the wait shortens.
func Outlook(task *berthv1.Task, now time.Time) string {
	reason := Reason(task)
	if task.GetExpectedStart() == nil {
		return reason
	}
	start, layout := task.GetExpectedStart().AsTime().In(now.Location()), "Jan 2 15:04"
	start = start.Add(time.Minute - 1).Truncate(time.Minute)
	if start.Format(time.DateOnly) == now.Format(time.DateOnly) {
		layout = "15:04"
	}
	return strings.TrimPrefix(reason+"; expected to start by "+start.Format(layout), "; ")
}

// Reason is what a task waits for or why it ended, with any faults of its GPUs.
func Reason(task *berthv1.Task) string {
	var reasons []string
	if task.GetReason() != "" {
		reasons = append(reasons, task.GetReason())
	}
	for _, fault := range task.GetGpuFaults() {
		if !strings.Contains(task.GetReason(), fault) {
			reasons = append(reasons, fault)
		}
	}
	return strings.Join(reasons, "; ")
}

// TaskState is a task's state, with its health, exit code and attempt.
func TaskState(task *berthv1.Task) string {
	state := task.GetState()
	if display.Exited(task) {
		state += fmt.Sprintf(" (%d)", task.GetExitCode())
	}
	if task.GetHealth() != "" {
		state += " (" + task.GetHealth() + ")"
	}
	if task.GetAttempt() > 1 {
		state += fmt.Sprintf(", attempt %d", task.GetAttempt())
	}
	return state
}

// TaskGPUs lists the indexes of a task's GPUs, or counts a gang's.
func TaskGPUs(task *berthv1.Task) string {
	if len(task.GetGpus()) == 0 {
		return none
	}
	mark := simulatedMark(slices.ContainsFunc(task.GetGpus(), (*berthv1.Gpu).GetSimulated))
	if task.GetGang() != nil {
		return fmt.Sprintf("%d in all%s", len(task.GetGpus()), mark)
	}
	names := make([]string, len(task.GetGpus()))
	for i, gpu := range task.GetGpus() {
		names[i] = strconv.Itoa(int(gpu.GetIndex()))
		if gpu.GetMigProfile() != "" {
			names[i] += ":" + gpu.GetMigProfile()
		}
		if share := task.GetSpec().GetGpus().GetShare(); share > 0 {
			names[i] += ":" + display.Number(share)
		}
	}
	return strings.Join(names, ",") + mark
}

func simulatedMark(simulated bool) string {
	if simulated {
		return " (simulated)"
	}
	return ""
}
