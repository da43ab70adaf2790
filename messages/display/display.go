// Package display is what the command line and the status page show alike. It escapes nothing.
package display

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/docker/go-units"

	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/typed"
)

// Label is the shortest name by which its user's commands know the task.
func Label(task *berthv1.Task) string {
	if task.GetArrayId() != "" {
		return fmt.Sprintf("%.8s[%d]", task.GetArrayId(), task.GetArrayIndex())
	}
	return cmp.Or(task.GetName(), fmt.Sprintf("%.8s", task.GetId()))
}

// GPUName is the index, with a MIG instance's profile.
func GPUName(gpu *berthv1.Gpu) string {
	return strings.TrimSuffix(fmt.Sprintf("%d:%s", gpu.GetIndex(), gpu.GetMigProfile()), ":")
}

// Queue parts the queued tasks, in the order of their places, from the others and the arrays.
func Queue(tasks []*berthv1.Task) (queued, others []*berthv1.Task) {
	for _, task := range tasks {
		if task.GetState() == berthv1.TaskQueued && task.GetArray() == nil {
			queued = append(queued, task)
		} else {
			others = append(others, task)
		}
	}
	// A task with no place waits for something other than resources.
	slices.SortStableFunc(queued, func(a, b *berthv1.Task) int {
		return cmp.Compare(cmp.Or(a.GetQueuePosition(), math.MaxInt32), cmp.Or(b.GetQueuePosition(), math.MaxInt32))
	})
	return queued, others
}

// Running counts the tasks that run, with an array as its tasks and a gang as one.
func Running(tasks []*berthv1.Task) (count int) {
	for _, task := range tasks {
		if task.GetState() == berthv1.TaskRunning && task.GetArray() == nil && !task.InGang() {
			count++
		}
	}
	return count
}

// Exited reports whether a task has an exit code, which one that was only created has not.
func Exited(task *berthv1.Task) bool { return task.Ended() && task.GetState() != berthv1.TaskCreated }

// NewestFirst is the order in which tasks are listed.
func NewestFirst(a, b *berthv1.Task) int {
	return cmp.Or(b.GetCreatedAt().AsTime().Compare(a.GetCreatedAt().AsTime()), cmp.Compare(a.GetId(), b.GetId()))
}

// LastEndedFirst orders tasks that have ended.
func LastEndedFirst(a, b *berthv1.Task) int {
	return cmp.Or(b.GetEndedAt().AsTime().Compare(a.GetEndedAt().AsTime()), NewestFirst(a, b))
}

// Used is what an ended task used, or "".
func Used(task *berthv1.Task) string {
	used := task.GetUsed()
	if used == nil {
		return ""
	}
	text := "CPU " + typed.FormatElapsed(used.GetCpu().AsDuration())
	if peak := used.GetPeakMemoryBytes(); peak > 0 {
		text = "peak " + units.BytesSize(float64(peak)) + ", " + text
	}
	if used.GpuLoadPercent != nil {
		text += fmt.Sprintf(", GPU %d%%", used.GetGpuLoadPercent())
	}
	return text
}
