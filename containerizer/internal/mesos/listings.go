package mesos

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/berth/berth/actors"
	"github.com/berth/berth/containerizer/internal/api"
	"github.com/berth/berth/containerizer/taskinfo"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/display"
)

// list leaves out arrays, which have no container, but not their tasks.
func (a *Agent) list(ctx context.Context, caller messages.Identity, all bool) ([]*berthv1.Task, error) {
	tasks, err := a.Node.Tasks(ctx, caller, &berthv1.ListTasksRequest{All: all, Array: actors.EveryArray})
	return slices.DeleteFunc(tasks, func(task *berthv1.Task) bool { return task.GetArray() != nil }), err
}

// isLaunched reports whether a task has its resources, and has not ended.
func isLaunched(task *berthv1.Task) bool {
	return slices.Contains([]string{berthv1.TaskStarting, berthv1.TaskRunning, berthv1.TaskStopping}, task.GetState())
}

func (a *Agent) getContainers(ctx context.Context, c *call) (object, error) {
	tasks, err := a.list(ctx, api.Caller(ctx), false)
	f, containers := familyOf(tasks), []object{}
	for _, task := range tasks {
		root := f.root(task)
		standalone := launchedAs(root) != ""
		if !isLaunched(task) || task.GetParent() != "" && !c.fields.ShowNested || standalone && !c.fields.ShowStandalone {
			continue
		}
		container := object{"container_id": f.containerID(task), "container_status": containerStatus(f, task)}
		if !standalone {
			container["framework_id"], container["executor_id"], container["executor_name"] = value(framework), value(taskID(root)), taskID(root)
		}
		// It fails for one that is starting, or has just ended.
		if statistics, err := a.statistics(task); err == nil {
			container["resource_statistics"] = statistics
		}
		containers = append(containers, container)
	}
	return object{"containers": containers}, err
}

func (a *Agent) statistics(task *berthv1.Task) (object, error) {
	used, err := a.Usage(messages.AttemptID{Task: messages.TaskID(task.GetId()), Number: int(task.GetAttempt())})
	statistics := object{
		"timestamp": unixSeconds(time.Now()), "mem_rss_bytes": used.MemoryBytes,
		"cpus_user_time_secs": (used.CPU - used.SystemCPU).Seconds(), "cpus_system_time_secs": used.SystemCPU.Seconds(),
	}
	spec := task.GetSpec()
	cpuLimit, memoryLimit := messages.Limits(spec)
	for name, amount := range map[string]float64{"cpus_limit": cpuLimit, "cpus_soft_limit": spec.GetCpus()} {
		if amount > 0 {
			statistics[name] = amount
		}
	}
	for name, bytes := range map[string]int64{"mem_limit_bytes": memoryLimit, "mem_soft_limit_bytes": spec.GetMemoryBytes()} {
		if bytes > 0 {
			statistics[name] = bytes
		}
	}
	return statistics, err
}

func (a *Agent) getTasks(ctx context.Context, _ *call) (object, error) {
	tasks, err := a.list(ctx, api.Caller(ctx), true)
	return a.sortTasks(tasks), err
}

// isTask is false of what Mesos has only as a container or an executor, and of what was only created, for which it has no state.
func isTask(task *berthv1.Task) bool {
	return launchedAs(task) == "" && !isGroup(task) && task.GetState() != berthv1.TaskCreated
}

func isGroup(task *berthv1.Task) bool {
	return taskinfo.OriginOf(task.GetSpec()).Kind == taskinfo.KindGroup
}

func (a *Agent) sortTasks(tasks []*berthv1.Task) object {
	// No task waits for its last status to be acknowledged, so none is "terminated".
	lists := map[string][]object{"pending_tasks": {}, "queued_tasks": {}, "launched_tasks": {}, "terminated_tasks": {}, "completed_tasks": {}}
	f := familyOf(tasks)
	for _, task := range tasks {
		list := "pending_tasks"
		switch {
		case !isTask(task):
			continue
		case task.Ended():
			list = "completed_tasks"
		case isLaunched(task):
			list = "launched_tasks"
		case task.GetState() == berthv1.TaskQueued:
			list = "queued_tasks"
		}
		lists[list] = append(lists[list], a.describe(f, task))
	}
	reply := object{}
	for name, list := range lists {
		reply[name] = list
	}
	return reply
}

func (a *Agent) getState(ctx context.Context, _ *call) (object, error) {
	tasks, err := a.list(ctx, api.Caller(ctx), true)
	executors, completed, roles := []object{}, []object{}, []string{"*"}
	for _, task := range tasks {
		if task.GetParent() != "" || launchedAs(task) != "" {
			continue
		}
		executor := object{"executor_info": object{
			"executor_id": value(taskID(task)), "framework_id": value(framework), "name": taskID(task), "resources": resources(task),
		}}
		if roles = append(roles, cmp.Or(task.GetRole(), "*")); display.Exited(task) {
			completed = append(completed, executor)
		} else if isLaunched(task) {
			executors = append(executors, executor)
		}
	}
	slices.Sort(roles)
	info := object{"id": value(framework), "name": framework, "user": "root", "roles": slices.Compact(roles)}
	return object{
		"get_tasks":      a.sortTasks(tasks),
		"get_executors":  object{"executors": executors, "completed_executors": completed},
		"get_frameworks": object{"frameworks": []object{{"framework_info": info}}, "completed_frameworks": []object{}},
	}, err
}
