package mesos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"connectrpc.com/connect"

	"github.com/berth/berth/actors"
	"github.com/berth/berth/containerizer/internal/api"
	"github.com/berth/berth/containerizer/taskinfo"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// maxDepth bounds the work for an id. Tasks can't nest this deep.
const maxDepth = 32

type containerID struct {
	Value  string       `json:"value"`
	Parent *containerID `json:"parent,omitempty"`
}

func (id *containerID) String() string {
	if id.Parent == nil {
		return id.Value
	}
	return id.Parent.String() + "." + id.Value
}

func (id *containerID) check() error {
	for depth := 0; id != nil; id, depth = id.Parent, depth+1 {
		if _, err := taskinfo.Name(nil, id.Value); err != nil {
			return err
		}
		if depth > maxDepth {
			return fmt.Errorf("it has more than %d parents", maxDepth)
		}
	}
	return nil
}

// find returns the task that has a container's id, or had it last. That is nil at no id.
func (a *Agent) find(ctx context.Context, id *containerID) (*berthv1.Task, error) {
	if id == nil {
		return nil, nil
	}
	missing := fail(http.StatusNotFound, "Container %s cannot be found", id)
	parent, err := a.find(ctx, id.Parent)
	if isNotFound(err) {
		return nil, missing
	} else if err != nil {
		return nil, err
	}
	name, err := taskinfo.Name(parent, id.Value)
	if err != nil {
		return nil, err
	}
	references := []string{name, id.Value} // A task that was launched some other way goes by berth's id.
	if parent != nil {
		references = append(references, fmt.Sprintf("%d/%s", parent.GetUid(), name))
	}
	// An id has no room for USER/NAME. So it means another user's if the caller has none.
	caller := api.Caller(ctx)
	for _, seeker := range []messages.Identity{caller, daemon} {
		for _, reference := range references {
			switch task, err := a.Node.Task(ctx, seeker, reference); {
			case isNotFound(err), errors.As(err, new(actors.ElsewhereError)):
			case actors.CodeOf(err) == connect.CodeInvalidArgument:
				if isPrefix := strings.Trim(reference, "0123456789abcdef") == ""; !isPrefix && caller.Admin {
					missing = fail(http.StatusBadRequest, "More than one user has a container %s; give the id that `berth ps` shows", id)
				}
			case err != nil:
				return nil, err
			case task.GetParent() == parent.GetId() && (task.GetName() == name || task.GetId() == id.Value):
				return a.Node.Task(ctx, caller, task.GetId()) // The caller may see less of it.
			}
		}
	}
	return nil, missing
}

// A family is the tasks of one listing, by id.
type family map[string]*berthv1.Task

func familyOf(tasks []*berthv1.Task) family {
	f := make(family, len(tasks))
	for _, task := range tasks {
		f[task.GetId()] = task
	}
	return f
}

func (f family) containerID(task *berthv1.Task) *containerID {
	id := &containerID{Value: cmp.Or(launchedAs(task), task.GetId())}
	if parent := f[task.GetParent()]; parent != nil {
		id.Parent = f.containerID(parent)
	} else if task.GetParent() != "" {
		id.Parent = &containerID{Value: task.GetParent()}
	}
	return id
}

// root returns the top-level task, which stands for a task's executor.
func (f family) root(task *berthv1.Task) *berthv1.Task {
	for f[task.GetParent()] != nil {
		task = f[task.GetParent()]
	}
	return task
}

// launchedAs is empty unless the task came through this API.
func launchedAs(task *berthv1.Task) string { return taskinfo.OriginOf(task.GetSpec()).ContainerID }

func taskID(task *berthv1.Task) string {
	return cmp.Or(taskinfo.OriginOf(task.GetSpec()).TaskID, task.GetName(), task.GetId())
}

func value(id string) object { return object{"value": id} }
