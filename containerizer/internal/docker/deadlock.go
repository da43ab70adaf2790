package docker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/clock"
)

// Compose starts one service at a time, so a project keeps its first GPUs while it waits for more.

const (
	// projectAnnotation is for every user to see, unlike a label.
	projectAnnotation = "public.compose-project"
	deadlockPause     = 2 * time.Second
	// A deadlock is seen so many times before the youngest project fails, or any other, if that one's client is gone.
	youngestSightings, otherSightings = 2, 6
	// sameUp is how long before a start the project's other services count as having come up with it.
	sameUp = 10 * time.Minute
)

func (r *createRequest) project() string { return r.Labels["com.docker.compose.project"] }

// projectOf is USER/PROJECT, or empty for a task that is in none or needs no GPUs.
func projectOf(task *berthv1.Task) string {
	if name := task.GetSpec().GetAnnotations()[projectAnnotation]; name != "" {
		return fmt.Sprintf("%s/%s", cmp.Or(task.GetUser(), fmt.Sprint(task.GetUid())), name)
	}
	return ""
}

// guardAgainstDeadlock ends a task's wait if its project is in one, until over is called, which then says so.
func (c *call) guardAgainstDeadlock(task *berthv1.Task) (over func() error) {
	if projectOf(task) == "" {
		return func() error { return nil }
	}
	ctx, cancel := context.WithCancel(c.ctx)
	verdict, began := make(chan error, 1), time.Now()
	go func() {
		defer close(verdict)
		for sightings := 0; clock.Sleep(ctx, deadlockPause); {
			found := c.lookForDeadlock(task)
			if sightings++; found == nil {
				sightings = 0
			} else if sightings >= otherSightings || sightings >= youngestSightings && found.youngest == projectOf(task) {
				verdict <- c.giveWay(task, found, began)
				return
			}
		}
	}()
	return func() error {
		cancel()
		return <-verdict
	}
}

func (c *call) lookForDeadlock(task *berthv1.Task) *deadlock {
	gpus, err := c.API.ListGpus(c.ctx, &berthv1.ListGpusRequest{})
	if err != nil {
		return nil
	}
	// A container waits for the node that has its files.
	tasks, err := c.tasks(&berthv1.ListTasksRequest{Array: "*"}, func(t *berthv1.Task) bool { return t.GetNode() == task.GetNode() || t.GetNode() == "" })
	if err != nil {
		return nil
	}
	return findDeadlock(projectOf(task), tasks, keep(gpus.GetGpus(), func(gpu *berthv1.Gpu) bool { return gpu.GetNode() == task.GetNode() }))
}

// giveWay stops the task, and those of its project that came up with it. Older ones may have work to lose.
func (c *call) giveWay(task *berthv1.Task, found *deadlock, began time.Time) error {
	if !c.withdraw(task) {
		return nil
	}
	outcome := "its services with GPUs were stopped, so bring it up again"
	for _, holder := range found.holders[projectOf(task)] {
		if began.Sub(holder.GetStartedAt().AsTime()) > sameUp {
			outcome = "free its GPUs with `docker compose stop`, and bring it up again"
		} else if _, err := c.API.StopTask(c.ctx, &berthv1.StopTaskRequest{Task: holder.GetId()}); err != nil {
			outcome = fmt.Sprintf("%s could not be stopped: %v", nameOf(holder), err)
		}
	}
	return fail(http.StatusConflict, "deadlock: %s waits for GPUs that %.200q keeps, which waits for those that this project holds; %s",
		nameOf(task), strings.Join(found.others, ", "), outcome)
}

// A deadlock is projects that hold GPUs, and wait for more that only their own ending would free.
type deadlock struct {
	holders map[string][]*berthv1.Task
	// youngest got a GPU last, and so has least to lose.
	youngest string
	// others are those that the project in question is locked with.
	others []string
}

// findDeadlock returns the one that a project is in, or nil. A task with a time limit will end, and so locks nothing.
func findDeadlock(project string, tasks []*berthv1.Task, gpus []*berthv1.Gpu) *deadlock {
	queue := keep(tasks, func(t *berthv1.Task) bool { return t.GetQueuePosition() > 0 && fewestGPUs(t) > 0 })
	slices.SortFunc(queue, func(a, b *berthv1.Task) int { return cmp.Compare(a.GetQueuePosition(), b.GetQueuePosition()) })
	need := map[string]int{}
	for _, task := range keep(queue, func(t *berthv1.Task) bool { return projectOf(t) != "" }) {
		need[projectOf(task)] = min(fewestGPUs(task), cmp.Or(need[projectOf(task)], len(gpus)))
	}
	found, locked, latest := &deadlock{holders: map[string][]*berthv1.Task{}}, map[string]bool{}, time.Time{}
	for _, task := range tasks {
		if of := projectOf(task); need[of] > 0 && task.GetState() == berthv1.TaskRunning && len(task.GetGpus()) > 0 && task.GetDeadline() == nil {
			found.holders[of], locked[task.GetId()] = append(found.holders[of], task), true
			if started := task.GetStartedAt().AsTime(); started.After(latest) {
				found.youngest, latest = of, started
			}
		}
	}
	if found.holders[project] == nil {
		return nil
	}
	// open GPUs are free or may become so. With none of the latter, the queue stands still, whatever its rules.
	open, still := 0, true
	for _, gpu := range gpus {
		if !slices.ContainsFunc(gpu.GetTasks(), func(id string) bool { return locked[id] }) && (gpu.GetState() == berthv1.GpuFree || gpu.GetState() == berthv1.GpuBusy || len(gpu.GetTasks()) > 0) {
			open, still = open+1, still && gpu.GetState() == berthv1.GpuFree
		}
	}
	projects := slices.Sorted(maps.Keys(found.holders))
	found.others = keep(projects, func(other string) bool { return other != project })
	switch first := queue[0]; {
	case len(found.others) > 0 && (still || !slices.ContainsFunc(projects, func(p string) bool { return need[p] <= open })):
		return found
	case still && need[project] <= open && projectOf(first) != project:
		found.others = []string{nameOf(first)} // The free GPUs are kept for it.
		return found
	}
	return nil
}

// fewestGPUs is the least that a request can mean.
func fewestGPUs(task *berthv1.Task) int {
	want := task.GetSpec().GetGpus()
	if want.GetAll() || want.GetShare() > 0 {
		return 1
	}
	return int(want.GetCount()) + len(want.GetDevices())
}
