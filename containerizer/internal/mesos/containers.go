package mesos

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"github.com/berth/berth/actors"
	"github.com/berth/berth/containerizer/internal/api"
	"github.com/berth/berth/containerizer/taskinfo"
	"github.com/berth/berth/messages/berthv1"
)

func (a *Agent) launchContainer(ctx context.Context, c *call) (object, error) {
	task, err := a.launch(ctx, c, taskinfo.KindContainer)
	if err != nil {
		return nil, err
	}
	return nil, a.awaitStart(ctx, task)
}

func (a *Agent) launch(ctx context.Context, c *call, kind taskinfo.Kind) (*berthv1.Task, error) {
	id := c.fields.ContainerID
	parent, err := a.find(ctx, id.Parent)
	if isNotFound(err) {
		return nil, fail(http.StatusBadRequest, "Parent container %s does not exist", id.Parent)
	} else if err != nil {
		return nil, err
	}
	caller, inherited := api.Caller(ctx), parent
	if parent != nil && parent.GetUid() != caller.UID {
		// Asked first, so that a refusal comes before any fault of the call. The launch meets the other errors again.
		trial := &berthv1.TaskSpec{Image: parent.GetSpec().GetImage(), NoImage: parent.GetSpec().GetNoImage(), Command: []string{"true"}, Parent: parent.GetId()}
		_, err := a.Node.Launch(ctx, caller, &berthv1.LaunchRequest{Spec: trial, DryRun: true})
		if actors.CodeOf(err) == connect.CodePermissionDenied {
			return nil, err
		}
		// Its image and mounts were chosen by someone whose rights may be less than the caller's.
		inherited = &berthv1.Task{Id: parent.GetId(), Name: parent.GetName(), Gpus: parent.GetGpus(), Spec: &berthv1.TaskSpec{Network: parent.GetSpec().GetNetwork()}}
	}
	spec, err := taskinfo.Container(c.body, inherited, kind)
	if err != nil {
		return nil, fail(http.StatusBadRequest, "%v", err)
	}
	if holder, err := a.find(ctx, id); err == nil && !holder.Ended() && (holder.GetUid() == caller.UID || parent != nil) {
		return nil, errInUse
	}
	if spec.GetParent() == "" {
		spec.Node = a.NodeName
	}
	task, err := a.Node.Launch(ctx, caller, &berthv1.LaunchRequest{Spec: spec})
	if err == nil {
		return task, nil
	}
	switch actors.CodeOf(err) {
	case connect.CodeAlreadyExists:
		// A launch that raced this one, unless it is an ended task's name that is in the way.
		if holder, err := a.find(ctx, id); err == nil && (!holder.Ended() || launchedAs(holder) != "") {
			return nil, errInUse
		}
		fallthrough
	case connect.CodeNotFound, connect.CodeFailedPrecondition, connect.CodeResourceExhausted:
		return nil, launchFailed(err.Error())
	default:
		return nil, err
	}
}

func launchFailed(why string) error {
	return fail(http.StatusBadRequest, "Failed to launch container: %s", strings.TrimSuffix(why, "; drop --no-wait to queue"))
}

var (
	errInUse   = errors.New("the id is in use")
	errStarted = errors.New("the task has started")
)

func (a *Agent) awaitStart(ctx context.Context, task *berthv1.Task) error {
	err := a.Node.Watch(ctx, api.Caller(ctx), task.GetId(), func(now *berthv1.Task) error {
		if task = now; now.GetStartedAt() != nil {
			return errStarted
		}
		return nil
	})
	switch {
	case task.GetStartedAt() != nil:
		return nil
	case err != nil:
		return err
	}
	return launchFailed(task.GetReason())
}

func (a *Agent) waitContainer(ctx context.Context, c *call) (object, error) {
	task, err := a.find(ctx, c.fields.ContainerID)
	if err == nil && !task.Ended() {
		err = a.Node.Watch(ctx, api.Caller(ctx), task.GetId(), func(now *berthv1.Task) error {
			task = now
			return nil
		})
	}
	if err != nil {
		return nil, err
	}
	termination := explain(task)
	if task.GetStartedAt() != nil {
		termination["exit_status"] = waitStatus(task)
	}
	return termination, nil
}

// waitStatus is as wait(2) gives it.
func waitStatus(task *berthv1.Task) int32 {
	if task.GetSignal() != 0 {
		return task.GetSignal()
	}
	return task.GetExitCode() << 8
}

func (a *Agent) killContainer(ctx context.Context, c *call) (object, error) {
	id := c.fields.ContainerID
	gone := fail(http.StatusNotFound, "Container '%s' cannot be found (or is already killed)", id)
	task, err := a.find(ctx, id)
	switch {
	case isNotFound(err) || task.Ended():
		return nil, gone
	case err != nil:
		return nil, err
	case c.fields.Signal == nil || *c.fields.Signal == int(syscall.SIGKILL) || task.GetStartedAt() == nil:
		_, err = a.Node.Stop(ctx, api.Caller(ctx), task.GetId(), new(time.Duration))
		return nil, err
	}
	if err = a.Node.SignalFirst(ctx, api.Caller(ctx), task.GetId(), *c.fields.Signal); actors.CodeOf(err) == connect.CodeFailedPrecondition {
		if now, _ := a.Node.Task(ctx, api.Caller(ctx), task.GetId()); now.GetState() != berthv1.TaskRunning {
			return nil, gone
		}
	}
	return nil, err
}

func (a *Agent) removeContainer(ctx context.Context, c *call) (object, error) {
	id := c.fields.ContainerID
	root := id
	for root.Parent != nil {
		root = root.Parent
	}
	if _, err := a.find(ctx, root); isNotFound(err) && root != id {
		return nil, fail(http.StatusInternalServerError, "Unknown root container %s", root)
	}
	task, err := a.find(ctx, id)
	if isNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	tasks, err := a.Node.Tasks(ctx, api.Caller(ctx), &berthv1.ListTasksRequest{All: true, Array: actors.EveryArray})
	if err != nil {
		return nil, err
	}
	return nil, a.removeTree(ctx, task.GetId(), tasks)
}

// removeTree takes the nested containers too, since no id would lead to them afterwards.
func (a *Agent) removeTree(ctx context.Context, id string, tasks []*berthv1.Task) error {
	if err := a.Node.Remove(ctx, api.Caller(ctx), id, false); err != nil && !isNotFound(err) {
		return err
	}
	for _, task := range tasks {
		if task.GetParent() == id {
			// An admin's session is not for its parent's owner to remove.
			if err := a.removeTree(ctx, task.GetId(), tasks); err != nil && actors.CodeOf(err) != connect.CodePermissionDenied {
				return err
			}
		}
	}
	return nil
}
