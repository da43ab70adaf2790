// Package admission is the one check of a TaskSpec and its caller, rights
// included. Every launch, update and retry passes it, whichever front it came by.
package admission

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/otel/trace"
	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/actors/internal/container"
	"github.com/berth/berth/actors/internal/errdefs"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/node"
	"github.com/berth/berth/actors/internal/policy"
	"github.com/berth/berth/actors/internal/present"
	"github.com/berth/berth/actors/internal/roles"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/actors/internal/tasks"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

const (
	maxKeyBytes  = 128
	maxAuthBytes = 16 << 10
	maxDepth     = 4
)

// Admission is safe for concurrent use.
type Admission struct {
	Node  *node.Node
	Tasks *tasks.Service
	Roles roles.Roles
	Queue Queue

	DefaultRole string
	// StopTimeout, unless it is 0, is given to each task that has none.
	StopTimeout      time.Duration
	SandboxDirectory string
	// Notifies is set if the daemon has a --notify-command.
	Notifies bool
}

// A Queue is where admitted tasks go: the machine's own (alone.go), or its fleet's (fleet.go).
type Queue interface {
	// launched returns the task that the request's key has made already, or "".
	launched(context.Context, messages.Identity, *berthv1.LaunchRequest) (messages.TaskID, error)
	// check refuses now what would be refused after the wait, and settles where the task may run.
	check(context.Context, *store.Record) error
	// checkName refuses a name that a task of the user's holds beyond the node.
	checkName(ctx context.Context, name string, uid uint32) error
	// checkMove refuses to send a nested task to its parent's node, if that lacks what it needs.
	checkMove(spec *berthv1.TaskSpec, node string) error
	// number gives a task its number, and takes those of the tasks that it will submit.
	number(context.Context, *store.Record) error
	// submit returns when the task is on disk.
	submit(context.Context, store.Record) error
	// earlierImage reports whether the image that an array had can still be run, and if so whether its name has moved on.
	earlierImage(ctx context.Context, array, admitted store.Record) (usable, outdated bool, err error)
}

// Launch admits a task and returns once it is on disk. The span in ctx, if
// there is one, becomes the parent of its trace. A repeat with the same key
// returns the first call's task.
func (a *Admission) Launch(ctx context.Context, caller messages.Identity, request *berthv1.LaunchRequest) (*berthv1.Task, error) {
	// Asked first, because the first call's own task may be what fills the node.
	id, err := a.Queue.launched(ctx, caller, request)
	if err == nil && id == "" {
		var record store.Record
		if record, err = a.admit(ctx, caller, request, request.GetCreate()); err == nil && request.GetDryRun() {
			return &berthv1.Task{Name: record.Spec.GetName(), Role: record.Role, Uid: record.UID, User: record.User, Spec: record.Current(), Stays: record.Stays()}, nil
		} else if err == nil {
			err = a.Queue.number(ctx, &record)
		}
		if err == nil {
			id, err = record.ID, a.Queue.submit(ctx, record)
		}
	}
	if repeated, is := errors.AsType[store.RepeatedError](err); is {
		id = repeated.First
	} else if err != nil {
		return nil, err
	}
	return a.Tasks.Launched(ctx, caller, id)
}

// admit changes nothing.
func (a *Admission) admit(ctx context.Context, caller messages.Identity, request *berthv1.LaunchRequest, lasting bool) (record store.Record, err error) {
	if len(request.GetKey()) > maxKeyBytes || len(request.GetRegistryAuth()) > maxAuthBytes {
		return record, errdefs.Invalid.Errorf("a launch key may have %d bytes, and a registry's credentials %d", maxKeyBytes, maxAuthBytes)
	}
	spec, rules := proto.CloneOf(request.GetSpec()), a.Roles.Policy()
	if caller.Range = 0; !caller.Admin && !spec.GetNoImage() && a.Node.Executor.Engine.Info.NoRootInside == "" {
		if caller.Range, err = a.Node.Executor.Ranges.Of(ctx, caller.UID); err != nil && !caller.Is(spec.GetUser()) {
			return record, errdefs.NotNow.Wrap(err)
		}
	}
	if err := a.check(caller, spec); err != nil {
		return record, err
	}
	record = newRecord(ctx, caller, spec)
	record.Facts.Lasting, record.Facts.Unstarted = lasting, request.GetCreate()
	record.Key, record.RegistryAuth, record.ShownImage, record.SandboxDirectory = request.GetKey(), request.GetRegistryAuth(), request.GetImageId(), a.SandboxDirectory
	if spec.GetParent() != "" {
		err = a.nest(ctx, caller, &record)
	} else {
		err = a.settleRole(caller, spec, rules)
	}
	if err != nil {
		return record, err
	}
	for _, task := range append([]*berthv1.TaskSpec{spec}, spec.GetGroup()...) {
		if err := settleEnding(task, rules.Times(spec.GetRole()), a.StopTimeout); err != nil {
			return record, errdefs.Invalid.Wrap(err)
		}
	}
	record.Role, record.Facts.TimeLimit = spec.GetRole(), spec.GetTimeLimit().AsDuration()
	if record.Facts.After, err = a.dependencies(ctx, caller, spec.GetAfter()); err != nil {
		return record, err
	}
	// Asked before the ports, which a task that is being run twice also has.
	if err := a.Node.Store.Conflict(record); err != nil {
		return record, err
	}
	if err := a.admitGroup(ctx, caller, record); err != nil {
		return record, err
	}
	if record.Facts.Unstarted {
		err = a.checkCreated(ctx, record)
	} else {
		err = a.Queue.check(ctx, &record)
	}
	if err != nil {
		return record, err
	}
	return record, a.Node.CheckMounts(ctx, caller, spec)
}

// check refuses what no node could run, and what the caller may not have.
func (a *Admission) check(caller messages.Identity, spec *berthv1.TaskSpec) error {
	if err := cmp.Or(errdefs.Invalid.Wrap(checkSpec(spec)), errdefs.Forbidden.Wrap(checkRights(caller, spec))); err != nil {
		return err
	}
	if len(spec.GetNotify()) > 0 && !a.Notifies {
		return errdefs.NotNow.Errorf("nobody would be told, since the daemon has no --notify-command; ask an admin to set one, or drop --notify")
	}
	// With more, one task could crowd out other users'.
	if wanted := spec.GetPidsLimit(); !caller.Admin && wanted > 0 && wanted > a.Node.Isolator.MaxPidsLimit() {
		return errdefs.Forbidden.Errorf("--pids-limit above %d, a quarter of what the node can have, is for admins only; lower it", a.Node.Isolator.MaxPidsLimit())
	}
	return nil
}

func newRecord(ctx context.Context, caller messages.Identity, spec *berthv1.TaskSpec) store.Record {
	record := store.Record{
		ID: messages.NewTaskID(), UID: caller.UID, User: caller.Name, Spec: store.Spec{TaskSpec: spec}, Trace: messages.NewTrace(),
		Facts: lifecycle.Facts{Policy: lifecycle.PolicyOf(spec)},
	}
	record.Facts.Unfetched = container.CountURIs(spec) > 0
	if caller.Admin {
		record.Admin = &caller
	} else {
		record.Confined = &caller
	}
	if array := spec.GetArray(); array != nil {
		indexes := messages.ArrayIndexes(array)
		record.Facts.Tally, array.First, array.Last = &lifecycle.Tally{Total: len(indexes)}, int32(indexes[0]), int32(indexes[len(indexes)-1])
	}
	if parent := trace.SpanContextFromContext(ctx); parent.IsValid() {
		record.Trace = messages.Trace{
			ID: parent.TraceID().String(), Parent: parent.SpanID().String(),
			Unsampled: !parent.IsSampled(), State: parent.TraceState().String(),
		}
	}
	return record
}

// settleRole checks that a top-level task may be in its role, and settles its time limit.
func (a *Admission) settleRole(caller messages.Identity, spec *berthv1.TaskSpec, rules policy.Policy) error {
	spec.Role = cmp.Or(spec.GetRole(), a.DefaultRole)
	if err := messages.CheckRole(spec.GetRole()); err != nil {
		return errdefs.Invalid.Wrap(err)
	}
	err := rules.CheckMember(spec.GetRole(), caller)
	if err == nil && !caller.Admin && spec.GetRole() != a.DefaultRole {
		err = rules.CheckKnown(spec.GetRole())
	}
	return cmp.Or(errdefs.Forbidden.Wrap(err), limitTime(spec, rules))
}

// limitTime holds a time limit to the role's maximum, or fills in its default.
func limitTime(spec *berthv1.TaskSpec, rules policy.Policy) error {
	limit, err := rules.TimeLimit(spec.GetRole(), spec.GetTimeLimit().AsDuration())
	if err != nil {
		return errdefs.Forbidden.Wrap(err)
	}
	spec.TimeLimit = present.Duration(limit)
	return nil
}

// nest puts a task in its parent, whose role it has.
func (a *Admission) nest(ctx context.Context, caller messages.Identity, record *store.Record) error {
	spec := record.Spec
	running, err := a.Tasks.FindRunning(ctx, caller, spec.GetParent(), "nest a task in")
	if to, elsewhere := errors.AsType[tasks.ElsewhereError](err); elsewhere {
		return cmp.Or(a.Queue.checkMove(spec.TaskSpec, to.Node), err)
	} else if err != nil {
		return err
	}
	parent := running.Record
	switch {
	case spec.GetNode() != "" || spec.GetReschedule():
		return errdefs.Invalid.Errorf("a nested task runs where its parent does; drop --node and --reschedule")
	case len(parent.Ancestors) >= maxDepth:
		return errdefs.Invalid.Errorf("tasks nest at most %d deep; use one of %s's ancestors as the parent", maxDepth, spec.GetParent())
	case spec.GetRole() != "" && spec.GetRole() != parent.Role:
		return errdefs.Invalid.Errorf("a nested task has its parent's role, %s; drop --role", parent.Role)
	case spec.GetStopTimeout().AsDuration() > lifecycle.Grace(parent.Spec.TaskSpec)/2:
		return errdefs.Invalid.Errorf("a nested task gets half of its parent's stop timeout; give --stop-timeout at most %d, or run the parent with --stop-timeout %g",
			lifecycle.Grace(parent.Spec.TaskSpec)/2/time.Second, 2*spec.GetStopTimeout().AsDuration().Seconds())
	}
	if err := checkKin(spec.TaskSpec, parent.Spec.TaskSpec); err != nil {
		return errdefs.Invalid.Wrap(err)
	}
	record.Ancestors = append(slices.Clip(parent.Ancestors), parent.AttemptID())
	spec.Parent, spec.Role = string(parent.ID), parent.Role
	if owner := record.Confined; owner != nil && spec.GetShareParent() && !parent.Confined.RootInside(parent.Spec.TaskSpec) {
		owner.Range = 0 // Among its parent's processes, it can have only its parent's user namespace.
		return errdefs.Forbidden.Wrap(checkRights(*owner, spec.TaskSpec))
	}
	return nil
}

// dependencies returns those of --after that have yet to be met, by id: a name may go to another task later.
func (a *Admission) dependencies(ctx context.Context, caller messages.Identity, after []string) (unmet []lifecycle.Dependency, err error) {
	for _, entry := range after {
		condition, reference := messages.CutAfter(entry)
		record, err := a.Tasks.Record(ctx, caller, reference)
		if err != nil {
			return nil, fmt.Errorf("--after: %w", err)
		}
		dependency, outcome := lifecycle.DependOn(condition, record.ID), record.Facts.Final()
		if record.Facts.Unstarted || outcome != nil && outcome.State == berthv1.TaskCreated {
			return nil, errdefs.NotNow.Errorf("--after: task %s was only created; start it first", reference)
		}
		if (outcome == nil || dependency.Check(outcome) != nil) && !slices.Contains(unmet, dependency) {
			unmet = append(unmet, dependency)
		}
	}
	return unmet, nil
}
