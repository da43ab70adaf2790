package admission

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/actors/internal/errdefs"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/executor"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// Start admits a task again, as the rules and its owner's groups are today. It
// returns who the task is to run as, which is nil for an admin's.
func (a *Admission) Start(ctx context.Context, caller messages.Identity, task store.Record) (start lifecycle.Start, confined *messages.Identity, err error) {
	if task.Confined != nil && caller.UID != task.UID {
		caller = *task.Confined
	}
	caller.Admin = task.Confined == nil
	spec := task.Current()
	spec.Name, spec.After = "", nil // It has its name, and a start waits for nothing.
	admitted, err := a.admit(ctx, caller, &berthv1.LaunchRequest{Spec: spec}, true)
	if err != nil {
		return start, nil, err
	}
	if err := keepIDs(task.Confined, admitted.Confined, spec, a.Node.Executor.Engine.Info.NoRootInside); err != nil {
		return start, nil, err
	}
	if image := task.Facts.Attempt.Image; image.ID != "" && (!task.Facts.Unstarted || a.Node.Images.MayBePruned(ctx, image.ID)) {
		a.Node.Images.Hold(image.ID)
		if had, err := a.Node.Images.PinLocal(ctx, executor.PullRequest{Image: image.ID}); err != nil {
			return start, nil, errdefs.NotNow.Wrap(err)
		} else if had.ID == "" {
			return start, nil, errdefs.NotNow.Errorf("the task's image, %s (%.19s), was rebuilt or removed; get that image again, or run a new task", spec.GetImage(), image.ID)
		}
	}
	return lifecycle.Start{At: time.Now().Round(0), TimeLimit: admitted.Facts.TimeLimit}, admitted.Confined, nil
}

// keepIDs has a user's task start with a user namespace if it had one, and otherwise without: its files have those ids.
func keepIDs(was, now *messages.Identity, spec *berthv1.TaskSpec, why string) error {
	switch {
	case was == nil || was.RootInside(spec) == now.RootInside(spec):
		return nil
	case was.RootInside(spec):
		return errdefs.NotNow.Errorf("the task is root inside, but %s", cmp.Or(why, "your groups have changed; `berth commit` keeps its files for a new task"))
	}
	now.Range = 0
	return errdefs.Forbidden.Wrap(checkRights(*now, spec))
}

// checkCreated is the queue's check of a task that is only created, and so needs nothing to be free yet.
func (a *Admission) checkCreated(ctx context.Context, record store.Record) error {
	spec := proto.CloneOf(record.Spec.TaskSpec)
	if spec.GetArray() != nil || spec.GetParent() != "" || len(spec.GetAfter()) > 0 || spec.GetReschedule() || record.IsGang() {
		return errdefs.Invalid.Errorf("a task with --array, --parent, --after, --nodes or --reschedule can't be created for later; use `berth run`")
	}
	spec.Ports, spec.NoWait, record.Spec.TaskSpec = nil, false, spec
	return a.Queue.check(ctx, &record)
}

// checkLasting is for a task that runs where its files are: on this node.
func (q inFleet) checkLasting(ctx context.Context, record store.Record) error {
	if only := record.Spec.GetNode(); only != "" && only != q.member.Name {
		return errdefs.Invalid.Errorf("a task is created on the node that is called, which is %s; drop --node, or call %s with --host", q.member.Name, only)
	}
	if err := q.member.CheckName(record.Spec.GetName(), record.UID); err != nil {
		return err
	}
	record.Spec.TaskSpec = proto.CloneOf(record.Spec.TaskSpec)
	record.Spec.Node = ""
	return q.alone.check(ctx, &record)
}

// Rename refuses a name that is malformed, or that a task of the user's has on another node.
func (a *Admission) Rename(ctx context.Context, task store.Record, name string) error {
	switch {
	case task.Facts.Tally != nil || task.Array != "":
		return errdefs.Invalid.Errorf("an array and its tasks can't be renamed")
	case !task.Facts.HoldsName():
		return errdefs.NotNow.Errorf("the task has given up its name, since it had --rm or its first launch failed")
	case name == task.Spec.GetName():
		return nil
	}
	if err := messages.CheckName(name); err != nil {
		return errdefs.Invalid.Wrap(err)
	}
	return a.Queue.checkName(ctx, name, task.UID)
}

// checkName leaves it to the store.
func (alone) checkName(context.Context, string, uint32) error { return nil }

func (q inFleet) checkName(ctx context.Context, name string, uid uint32) error {
	if err := q.member.Catch(ctx); err != nil {
		return err
	}
	return q.member.CheckName(name, uid)
}
