package docker

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/berth/berth/containerizer/runflags"
	"github.com/berth/berth/messages/berthv1"
)

// longestGrace is berth's, and stands for none.
const longestGrace = 7 * 24 * time.Hour

// owns reports whether a task is one of the caller's containers, or was.
func (c *call) owns(task *berthv1.Task) bool {
	return task != nil && task.GetUid() == c.caller.UID && task.GetSpec().GetArray() == nil && task.GetArrayId() == "" && !task.GetSpec().GetNoImage()
}

// isGone reports whether a task has given up its container and its name, and is only a record.
func isGone(task *berthv1.Task) bool {
	return task.Ended() && !task.GetLasting() && (task.GetSpec().GetAutoRemove() || task.GetState() == berthv1.TaskFailed && task.GetAttempt() == 1 && task.GetStartedAt() == nil)
}

func isRunning(task *berthv1.Task) bool { return stateOf(task) == "running" }

// waits reports whether a task is on its way to running.
func waits(task *berthv1.Task) bool {
	return slices.Contains([]string{berthv1.TaskPulling, berthv1.TaskQueued, berthv1.TaskStarting}, task.GetState())
}

// find takes an id, a prefix of one, or a name. With orGone, the whole id of a removed container will do too.
func (c *call) find(reference string, orGone bool) (*berthv1.Task, error) {
	if strings.HasPrefix(reference, builderPrefix) {
		return nil, refuseBuildKit(c)
	}
	var found *berthv1.GetTaskResponse
	err := c.insist(func() (err error) {
		found, err = c.API.GetTask(c.ctx, &berthv1.GetTaskRequest{Task: strings.TrimPrefix(reference, "/")})
		return err
	})
	switch task := found.GetTask(); {
	case connect.CodeOf(err) == connect.CodeInvalidArgument:
		// It is ambiguous, but perhaps only among others' tasks.
		own, listErr := c.containers(true)
		own = keep(own, func(task *berthv1.Task) bool { return strings.HasPrefix(task.GetId(), reference) })
		if listErr != nil || len(own) > 1 {
			return nil, cmp.Or(listErr, err)
		} else if len(own) == 1 {
			return own[0], nil
		}
	case err != nil && !isNotFound(err):
		return nil, err
	case c.owns(task) && (!isGone(task) || orGone && reference == task.GetId()):
		return task, nil
	}
	return nil, fail(http.StatusNotFound, "No such container: %.140s", reference)
}

func onTask(serve func(*call, *berthv1.Task) error) func(*call) error { return finding(serve, false) }

// onRecord is for the calls that can still be answered after --rm, which a client may lose a race with.
func onRecord(serve func(*call, *berthv1.Task) error) func(*call) error { return finding(serve, true) }

func finding(serve func(*call, *berthv1.Task) error, orGone bool) func(*call) error {
	return func(c *call) error {
		task, err := c.find(c.r.PathValue("id"), orGone)
		if err != nil {
			return err
		}
		return serve(c, task)
	}
}

// tasks lists everyone's that pass, newest first.
func (c *call) tasks(request *berthv1.ListTasksRequest, passes func(*berthv1.Task) bool) (tasks []*berthv1.Task, err error) {
	err = receive(c.ctx, c.API.ListTasks, request, func(batch *berthv1.ListTasksResponse) error {
		tasks = append(tasks, keep(batch.GetTasks(), passes)...)
		return nil
	})
	return tasks, err
}

func (c *call) containers(all bool) ([]*berthv1.Task, error) {
	return c.tasks(&berthv1.ListTasksRequest{All: all}, func(task *berthv1.Task) bool { return c.owns(task) && !isGone(task) })
}

func (c *call) listContainers() error {
	wanted, err := c.filters()
	if err != nil {
		return err
	}
	limit, _ := strconv.Atoi(c.query.Get("limit")) // Anything else is no limit.
	tasks, err := c.containers(c.flag("all") || limit > 0 || len(wanted["status"])+len(wanted["exited"]) > 0)
	if err != nil {
		return err
	}
	images, created := map[string]string{}, map[string]time.Time{}
	for _, name := range wanted["ancestor"] {
		image, _, _ := c.image(name) // One that is missing may still match by its name.
		images[name] = image.GetImage().GetId()
	}
	for _, name := range slices.Concat(wanted["before"], wanted["since"]) {
		task, err := c.find(name, false)
		if err != nil {
			return err
		}
		created[name] = task.GetCreatedAt().AsTime()
	}
	passes, err := filter(c, labelsOf, map[string]criterion[*berthv1.Task]{
		"id":     func(t *berthv1.Task, value string) bool { return strings.HasPrefix(t.GetId(), value) },
		"name":   matching(func(t *berthv1.Task) []string { return []string{nameOf(t), "/" + nameOf(t)} }),
		"status": func(t *berthv1.Task, value string) bool { return stateOf(t) == value },
		"exited": func(t *berthv1.Task, value string) bool {
			return stateOf(t) == "exited" && fmt.Sprint(t.GetExitCode()) == value
		},
		"health": func(t *berthv1.Task, value string) bool { return cmp.Or(healthOf(t), "none") == value },
		"ancestor": func(t *berthv1.Task, value string) bool {
			return t.GetSpec().GetImage() == value || t.GetImageId() == images[value]
		},
		"network": func(t *berthv1.Task, value string) bool { return c.isNetwork(networkOf(t), value) },
		"volume": func(t *berthv1.Task, value string) bool {
			return slices.ContainsFunc(t.GetSpec().GetMounts(), func(m *berthv1.Mount) bool { return m.GetSource() == value || m.GetTarget() == value })
		},
		"before": func(t *berthv1.Task, value string) bool { return t.GetCreatedAt().AsTime().Before(created[value]) },
		"since":  func(t *berthv1.Task, value string) bool { return t.GetCreatedAt().AsTime().After(created[value]) },
	})
	if err != nil {
		return err
	}
	if tasks = keep(tasks, passes); limit > 0 {
		tasks = tasks[:min(limit, len(tasks))]
	}
	return c.reply(http.StatusOK, each(tasks, c.summarize))
}

// grace reads a stop's timeout. It is nil for the task's own.
func (c *call) grace() (*durationpb.Duration, error) {
	if err := c.only("t"); err != nil || c.query.Get("t") == "" {
		return nil, err
	}
	seconds, err := strconv.ParseInt(c.query.Get("t"), 10, 32)
	if err != nil {
		return nil, invalid("t=%.40q is not a timeout; give whole seconds", c.query.Get("t"))
	} else if seconds < 0 {
		return durationpb.New(longestGrace), nil
	}
	return durationpb.New(time.Duration(seconds) * time.Second), nil
}

func (c *call) stop(task *berthv1.Task) error {
	grace, err := c.grace()
	if err != nil {
		return err
	} else if task.Ended() {
		return c.reply(http.StatusNotModified, nil)
	}
	return c.done(c.API.StopTask(c.ctx, &berthv1.StopTaskRequest{Task: task.GetId(), Grace: grace}))
}

// kill also takes a task out of the queue, since it is what `docker run` makes of Ctrl-C.
func (c *call) kill(task *berthv1.Task) error {
	signal, err := runflags.ParseSignal(cmp.Or(c.query.Get("signal"), "KILL"))
	switch ending := []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM}; {
	case err != nil:
		return invalid("there is no signal %.40q; %v", c.query.Get("signal"), err)
	case task.Ended():
		return notRunning(task)
	case waits(task) && slices.Contains(ending, signal):
		signal = syscall.SIGKILL
	}
	return c.done(c.API.SignalTask(c.ctx, &berthv1.SignalTaskRequest{Task: task.GetId(), Signal: int32(signal)}))
}

func notRunning(task *berthv1.Task) error {
	return fail(http.StatusConflict, "container %s is not running: it is %s", nameOf(task), task.GetState())
}

func (c *call) rename(task *berthv1.Task) error {
	return c.done(c.API.RenameTask(c.ctx, &berthv1.RenameTaskRequest{Task: task.GetId(), Name: strings.TrimPrefix(c.query.Get("name"), "/")}))
}

func (c *call) update(task *berthv1.Task) error {
	var request struct{ NanoCpus, Memory int64 }
	if err := c.decode(&request); err != nil {
		return err
	}
	change := &berthv1.UpdateTaskRequest{Task: task.GetId()}
	if request.NanoCpus != 0 {
		change.Cpus = new(float64(request.NanoCpus) / 1e9)
	}
	if request.Memory != 0 {
		change.MemoryBytes = &request.Memory
	}
	if _, err := c.API.UpdateTask(c.ctx, change); err != nil {
		return err
	}
	return c.reply(http.StatusOK, object{"Warnings": []string{}})
}

func (c *call) remove(task *berthv1.Task) error {
	if err := c.only("force v"); err != nil {
		return err
	}
	if _, err := c.API.RemoveTask(c.ctx, &berthv1.RemoveTaskRequest{Task: task.GetId(), Force: c.flag("force")}); err != nil {
		return err
	}
	if anonymous := keep(volumesOf(task), isAnonymous); c.flag("v") && len(anonymous) > 0 {
		if _, err := c.removeUnusedVolumes(anonymous); err != nil {
			return err
		}
	}
	return c.done(nil, nil)
}

func (c *call) pruneContainers() error {
	passes, err := filter(c, labelsOf, map[string]criterion[*berthv1.Task]{
		"until": func(t *berthv1.Task, value string) bool { return isBefore(t.GetCreatedAt().AsTime(), value) },
	})
	if err != nil {
		return err
	}
	tasks, err := c.containers(true)
	if err != nil {
		return err
	}
	ended := each(keep(keep(tasks, (*berthv1.Task).Ended), passes), (*berthv1.Task).GetId)
	removed, err := prune(ended, func(id string) (any, error) { return c.API.RemoveTask(c.ctx, &berthv1.RemoveTaskRequest{Task: id}) })
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, object{"ContainersDeleted": removed, "SpaceReclaimed": 0})
}

// prune passes over what has gone already, or is in use, as by a task that is no container of the caller's.
func prune(names []string, remove func(string) (any, error)) ([]string, error) {
	removed := []string{}
	for _, name := range names {
		if _, err := remove(name); err == nil {
			removed = append(removed, name)
		} else if !isNotFound(err) && connect.CodeOf(err) != connect.CodeFailedPrecondition {
			return nil, err
		}
	}
	return removed, nil
}
