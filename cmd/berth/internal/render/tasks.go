package render

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/messages/berthv1"
)

const (
	imageWidth   = 40
	commandWidth = 24
)

// Tasks is the table of `berth ps`.
func Tasks(tasks []*berthv1.Task, now time.Time) string {
	rows := [][]string{{"ID", "NAME", "IMAGE", "COMMAND", "GPUS", "STATE", "AGE", "REASON"}}
	for _, task := range tasks {
		rows = append(rows, []string{
			task.GetId(),
			cmp.Or(task.GetName(), none),
			Shorten(task.GetSpec().GetImage(), imageWidth),
			cmp.Or(Shorten(Escape(strings.Join(task.GetSpec().GetCommand(), " ")), commandWidth), none),
			taskGPUs(task),
			taskState(task),
			age(now.Sub(task.GetCreatedAt().AsTime())),
			Reason(task),
		})
	}
	return table(rows)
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

func taskState(task *berthv1.Task) string {
	state := task.GetState()
	if task.Ended() {
		state += fmt.Sprintf(" (%d)", task.GetExitCode())
	}
	if task.GetAttempt() > 1 {
		state += fmt.Sprintf(", attempt %d", task.GetAttempt())
	}
	return state
}

func taskGPUs(task *berthv1.Task) string {
	if len(task.GetGpus()) == 0 {
		return none
	}
	names := make([]string, len(task.GetGpus()))
	for i, gpu := range task.GetGpus() {
		names[i] = strconv.Itoa(int(gpu.GetIndex()))
		if gpu.GetMigProfile() != "" {
			names[i] += ":" + gpu.GetMigProfile()
		}
	}
	return strings.Join(names, ",") + simulatedMark(slices.ContainsFunc(task.GetGpus(), (*berthv1.Gpu).GetSimulated))
}

func simulatedMark(simulated bool) string {
	if simulated {
		return " (simulated)"
	}
	return ""
}
