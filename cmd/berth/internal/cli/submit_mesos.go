package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"connectrpc.com/connect"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/containerizer/taskinfo"
	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/typed"
)

const groupPoll = 50 * time.Millisecond

// submitMesos submits a TaskInfo or a TaskGroupInfo, which is one launch.
func (a *app) submitMesos(ctx context.Context, name, text string, dryRun bool) error {
	// JSON's own reader would let a repeated field replace the first.
	if _, err := typed.Parse(name, text); err != nil {
		return err
	}
	spec, err := taskinfo.Task([]byte(text))
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if dryRun {
		switch checked, err := a.daemon.Check(ctx, spec); {
		case errors.Is(err, client.ErrNoDaemon):
			a.status.Notice(onlySyntax)
		case err != nil:
			return fmt.Errorf("%s: %w", name, err)
		default:
			spec = checked.GetSpec()
		}
		return render.JSON(a.stdout, render.Array([]*berthv1.TaskSpec{spec}))
	}
	task, err := a.daemon.Launch(a.inheritTrace(ctx), spec)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	a.sayIfItStays(task)
	if err := a.print(line(task.GetId())); err != nil {
		return err
	}
	return a.printGroup(ctx, task.GetId(), spec.GetGroup())
}

// printGroup prints the ids of a group's tasks, which they get when their parent runs.
func (a *app) printGroup(ctx context.Context, id string, group []*berthv1.TaskSpec) error {
	for len(group) > 0 {
		// Asked first, so that a parent that has ended has submitted all that it ever will.
		parent, err := a.daemon.Task(ctx, id)
		if err != nil {
			return err
		}
		switch member, err := a.daemon.Task(ctx, group[0].GetName()); {
		case err == nil && member.GetParent() == id:
			if err := a.print(line(member.GetId())); err != nil {
				return err
			}
			group = group[1:]
		case err != nil && connect.CodeOf(err) != connect.CodeNotFound && connect.CodeOf(err) != connect.CodeInvalidArgument:
			return err // The two others only say that the name is nobody's yet.
		case parent.Ended():
			return fmt.Errorf("the group did not start: %s", parent.GetReason())
		case parent.GetState() == berthv1.TaskQueued:
			a.status.Notice("the group is queued, and its tasks start when it does; their task_ids will name them")
			return nil
		default:
			time.Sleep(groupPoll)
		}
	}
	return nil
}
