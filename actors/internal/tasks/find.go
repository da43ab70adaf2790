package tasks

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"

	"github.com/berth/berth/actors/internal/errdefs"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

var memberPattern = regexp.MustCompile(`^(.+)\[([0-9]{1,9})]$`)

// resolve reads an id, a name of the caller's, USER/NAME, a prefix of an id, or one
// of those with [INDEX] for the latest task that an array or a gang has had for that index.
func (s *Service) resolve(ctx context.Context, caller messages.Identity, reference string) (messages.TaskID, error) {
	parts := memberPattern.FindStringSubmatch(reference)
	if parts == nil || memberPattern.MatchString(parts[1]) { // No array is in an array.
		return s.directory.resolve(ctx, caller, reference)
	}
	array, err := s.Record(ctx, caller, parts[1])
	if err != nil {
		return "", err
	}
	index, _ := strconv.Atoi(parts[2])
	for round := array.AttemptID(); round.Number > 0; round.Number-- {
		if member, err := s.node.Actors().Tasks.Record(ctx, round.Member(index)); !errors.Is(err, store.ErrNotFound) {
			return member.ID, err
		}
	}
	return "", fmt.Errorf("%w: %.140q; `berth ps -a --array %s` lists those that have been submitted", store.ErrNotFound, reference, parts[1])
}

// Record returns what is known here of a task, on whichever node it is.
func (s *Service) Record(ctx context.Context, caller messages.Identity, reference string) (store.Record, error) {
	id, err := s.resolve(ctx, caller, reference)
	if err != nil {
		return store.Record{}, err
	}
	return s.node.Actors().Tasks.Record(ctx, id)
}

func (s *Service) find(ctx context.Context, caller messages.Identity, reference string) (Task, error) {
	id, err := s.resolve(ctx, caller, reference)
	if err != nil {
		return nil, err
	}
	return s.directory.find(ctx, id)
}

// FindOwn finds a task that the caller wants to do something to.
func (s *Service) FindOwn(ctx context.Context, caller messages.Identity, reference, verb string) (Task, error) {
	task, err := s.find(ctx, caller, reference)
	if err != nil {
		return nil, err
	}
	if record := task.Latest().Record; !record.Allows(caller) {
		return nil, errdefs.Forbidden.Errorf("permission denied: task %s belongs to %s, and you can %s only your own", record.Called(reference), record.User, verb)
	}
	return task, nil
}

// FindSingle is FindOwn for what needs a container. An array has none, and a gang's is its first member's.
func (s *Service) FindSingle(ctx context.Context, caller messages.Identity, reference, verb string) (Task, error) {
	task, err := s.FindOwn(ctx, caller, reference, verb)
	if err != nil {
		return nil, err
	}
	if record := task.Latest().Record; record.Facts.Tally != nil {
		return nil, errdefs.Invalid.Errorf("%s is an array; name one of its tasks, as in '%[1]s[%d]'", record.Called(reference), record.Spec.GetArray().GetFirst())
	} else if record.IsGang() {
		if first, err := s.FindOwn(ctx, caller, string(record.AttemptID().Member(0)), verb); !errors.Is(err, store.ErrNotFound) {
			return first, err
		}
	}
	return task, nil
}

// FindInside is FindSingle for what acts with the task's own rights.
func (s *Service) FindInside(ctx context.Context, caller messages.Identity, reference, verb string) (*Local, error) {
	task, err := Here(s.FindSingle(ctx, caller, reference, verb))
	if err != nil {
		return nil, err
	}
	return task, CheckStillAdmin(caller, task.Record, verb)
}

// FindRunning is FindInside for what needs the task's container to be running.
func (s *Service) FindRunning(ctx context.Context, caller messages.Identity, reference, verb string) (*Local, error) {
	task, err := s.FindInside(ctx, caller, reference, verb)
	if err == nil && !task.State.Runs() {
		err = errdefs.NotNow.Errorf("task %s is %s, and you can %s only one that is running", reference, task.State.Status(), verb)
	}
	return task, err
}

// Here takes the result of a search, for what only the task's own node can do.
func Here(task Task, err error) (*Local, error) {
	if err != nil {
		return nil, err
	}
	return task.Local()
}

// CheckStillAdmin keeps a former admin from the rights that their old tasks have.
func CheckStillAdmin(caller messages.Identity, record store.Record, verb string) error {
	if caller.Admin || record.Confined != nil {
		return nil
	}
	return errdefs.Forbidden.Errorf("permission denied: task %s has an admin's rights, so only an admin can %s it; you can still stop it", record.Called(string(record.ID)), verb)
}

// IsAdmins reports whether this node has a task, and that has an admin's rights. A fleet's queue does not say.
func (s *Service) IsAdmins(ctx context.Context, id messages.TaskID) bool {
	record, err := s.node.Actors().Supervisor.Record(ctx, id)
	return err == nil && record.Confined == nil
}

// Task returns the task that reference names: by id, name or a prefix of its id.
func (s *Service) Task(ctx context.Context, caller messages.Identity, reference string) (*berthv1.Task, error) {
	task, err := s.find(ctx, caller, reference)
	if err != nil {
		return nil, err
	}
	return task.Describe(ctx, caller)
}

// Launched returns a task that has just been submitted here, wherever it has gone since.
func (s *Service) Launched(ctx context.Context, caller messages.Identity, id messages.TaskID) (*berthv1.Task, error) {
	task, err := s.directory.launched(ctx, id)
	if err != nil {
		return nil, err
	}
	return task.Describe(ctx, caller)
}

// Trace returns a task's trace id, and the spans that have begun. Of another
// user's task it gives the steps and their times, but not the words of a failure.
func (s *Service) Trace(ctx context.Context, caller messages.Identity, reference string) (string, []*berthv1.Span, error) {
	task, err := s.find(ctx, caller, reference)
	if _, err := Here(task, err); err != nil && !errors.As(err, new(UnplacedError)) {
		return "", nil, err
	}
	record := task.Latest().Record
	spans := make([]*berthv1.Span, len(record.Spans))
	for i, span := range record.Spans {
		if !record.Allows(caller) {
			span = span.Public()
		}
		spans[i] = span.Proto(record.ID, record.Trace)
	}
	return record.Trace.ID, spans, nil
}
