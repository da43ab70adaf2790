package container

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/distribution/reference"
	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/clock"
)

// GroupMember returns the record of the index'th task of a group.
func GroupMember(parent store.Record, index int) store.Record {
	spec := proto.CloneOf(parent.Spec.GetGroup()[index])
	spec.Parent, spec.Role = string(parent.ID), parent.Role
	member := store.Record{
		ID: groupMemberID(parent.ID, index), Number: parent.MemberNumber(index), UID: parent.UID, User: parent.User, Confined: parent.Confined, Admin: parent.Admin, Role: parent.Role,
		Ancestors: append(slices.Clip(parent.Ancestors), parent.AttemptID()), Index: index,
		Spec: store.Spec{TaskSpec: spec}, Trace: messages.NewTrace(), SandboxDirectory: parent.SandboxDirectory,
		Facts: lifecycle.Facts{Policy: lifecycle.PolicyOf(spec), TimeLimit: spec.GetTimeLimit().AsDuration()},
	}
	if spec.GetImage() == parent.Spec.GetImage() {
		member.Facts.Attempt.Image = parent.Facts.Attempt.Image // In a fleet, the name may mean another here.
	}
	if registry(spec.GetImage()) == registry(parent.Spec.GetImage()) {
		member.RegistryAuth = parent.RegistryAuth
	}
	return member
}

// groupMemberID is the same in every attempt: a group runs once, but may fetch in an attempt that the node fails.
func groupMemberID(parent messages.TaskID, index int) messages.TaskID {
	return messages.AttemptID{Task: parent, Number: 1}.Member(index)
}

// IsGroupMember reports whether a task's parent submitted it, and so holds its cpus and memory.
func IsGroupMember(record store.Record) bool {
	return len(record.Ancestors) > 0 && record.ID == groupMemberID(record.Parent().Task, record.Index)
}

func registry(image string) string {
	named, err := reference.ParseNormalizedNamed(image)
	if err != nil {
		return "" // It is an id.
	}
	return reference.Domain(named)
}

// runGroup submits the group's tasks, and has the end of each reported.
func (s *step) runGroup(ctx context.Context) {
	if err := s.submitGroup(ctx); err != nil {
		if ctx.Err() == nil {
			s.report(lifecycle.Report{Group: &lifecycle.GroupChange{Err: errorText(err)}})
		}
		return
	}
	for index, spec := range s.record.Spec.GetGroup() {
		id := groupMemberID(s.attempt.Task, index)
		s.Tasks.Notify(ctx, id, func(lifecycle.State) {}, func(outcome lifecycle.Outcome, err error) {
			if errors.Is(err, store.ErrNotFound) {
				outcome.State, err = berthv1.TaskFinished, nil // It has been removed since it ended, and the group went on.
			}
			s.report(lifecycle.Report{Group: &lifecycle.GroupChange{Task: cmp.Or(spec.GetName(), string(id)), Outcome: outcome, Err: errorText(err)}})
		})
	}
}

func (s *step) submitGroup(ctx context.Context) error {
	if s.state.Attempt.GroupSubmitted {
		return nil
	}
	for index := range s.record.Spec.GetGroup() {
		member := GroupMember(s.record, index)
		err := s.submitOnce(ctx, member)
		// The supervisor may not have heard yet that the parent runs, and a full disk is waited out.
		for (errors.Is(err, ErrParentEnding) || errors.Is(err, store.ErrDiskFull)) && ctx.Err() == nil {
			clock.Sleep(ctx, firstRetryPause)
			err = s.submitOnce(ctx, member)
		}
		if err != nil {
			return err
		}
	}
	s.report(lifecycle.Report{GroupSubmitted: true})
	return nil
}

// forgetGroup frees the names of a group's tasks, so that it can be submitted again.
func (s *step) forgetGroup(ctx context.Context) error {
	for index := range s.record.Spec.GetGroup() {
		id := groupMemberID(s.attempt.Task, index)
		err := s.Tasks.Discard(ctx, id)
		if err == nil {
			// One that was never submitted may have the files that were fetched for it.
			if _, err = s.Tasks.Record(ctx, id); errors.Is(err, store.ErrNotFound) {
				err = s.Executor.Forget(ctx, id)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
