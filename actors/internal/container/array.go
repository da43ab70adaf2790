package container

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/clock"
)

const (
	// arrayWindow is the most tasks that an array has queued or running.
	arrayWindow      = 256
	parallelRemovals = 8
)

// runArray submits the array's tasks in order, as room opens under its limit, and returns when all have ended.
func (s *step) runArray(ctx context.Context) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	tally, limit := s.state.Tally, int64(min(cmp.Or(int(s.record.Spec.GetArray().GetLimit()), arrayWindow), arrayWindow))
	room := semaphore.NewWeighted(limit)
	for n, index := range messages.ArrayIndexes(s.record.Spec.GetArray()) {
		if tally.Succeeded.Has(n) || tally.Failed.Has(n) {
			continue
		}
		member := ArrayMember(s.record, n, index)
		if room.Acquire(ctx, 1) != nil || !s.submitMember(ctx, member) {
			break
		}
		running := false
		s.Tasks.Notify(ctx, member.ID, func(state lifecycle.State) {
			if now := state.Status() == berthv1.TaskRunning; now != running {
				running = now
				s.report(lifecycle.Report{Member: &lifecycle.MemberChange{N: n, Running: now}})
			}
		}, func(outcome lifecycle.Outcome, err error) {
			if err != nil && !errors.Is(err, store.ErrNotFound) {
				fail(err)
				return
			}
			s.report(lifecycle.Report{Member: &lifecycle.MemberChange{N: n, Outcome: &outcome}})
			room.Release(1)
		})
	}
	_ = room.Acquire(ctx, limit) // It fails only for the cause below.
	return context.Cause(ctx)
}

// submitMember waits out a full disk or queue, rather than fail every task that is left.
func (s *step) submitMember(ctx context.Context, member store.Record) (submitted bool) {
	for ; ctx.Err() == nil; clock.Sleep(ctx, longestRetryPause) {
		err := s.submitOnce(ctx, member)
		if err == nil {
			return true
		}
		s.waiting(err.Error())
	}
	return false
}

// ArrayMember returns the record of an array's n'th task, counted from 0, which has that index.
func ArrayMember(array store.Record, n, index int) store.Record {
	id, spec := array.AttemptID().Member(index), array.Current()
	env := map[string]string{}
	maps.Copy(env, spec.GetEnv())
	env["BERTH_ARRAY_ID"], env["BERTH_ARRAY_INDEX"] = string(array.ID), strconv.Itoa(index)
	env["BERTH_ARRAY_NUMBER"] = strconv.FormatUint(array.Number, 10)
	spec.Name, spec.Array, spec.After, spec.Notify, spec.Env = "", nil, nil, nil, env
	return store.Record{
		ID: id, Number: array.MemberNumber(n), UID: array.UID, User: array.User, Confined: array.Confined, Admin: array.Admin, Role: array.Role,
		Array: array.ID, Index: index, ArrayName: array.Spec.GetName(),
		Spec: store.Spec{TaskSpec: spec}, Trace: messages.NewTrace(), SandboxDirectory: array.SandboxDirectory,
		CreatedAt: time.Now().Round(0), Placement: array.Placement, RegistryAuth: array.RegistryAuth,
		Facts: lifecycle.Facts{
			Policy: array.Facts.Policy, TimeLimit: array.Facts.TimeLimit, Unfetched: array.Facts.Unfetched,
			// Every task has the array's image, and its place in the queue.
			Attempt: lifecycle.Attempt{Image: array.Facts.Attempt.Image, Due: array.Facts.Attempt.Due.Add(time.Duration(n))},
		},
	}
}

// WouldResubmit reports whether an array, resumed from this record, would run its task again if that were gone.
func WouldResubmit(array, member store.Record) bool {
	n, _ := slices.BinarySearch(messages.ArrayIndexes(array.Spec.GetArray()), member.Index)
	facts := array.Facts
	return !facts.Doomed() && array.AttemptID().Member(member.Index) == member.ID && !facts.Tally.Succeeded.Has(n) && !facts.Tally.Failed.Has(n)
}

// awaitTally keeps the record of an array's task until the array has stored how it ended.
func (s *step) awaitTally(ctx context.Context) error {
	for ; s.record.Array != "" && ctx.Err() == nil; clock.Sleep(ctx, firstRetryPause) {
		array, err := s.Store.Get(s.record.Array)
		if errors.Is(err, store.ErrNotFound) {
			return nil
		} else if err != nil || !WouldResubmit(array, s.record) {
			return err
		}
	}
	return ctx.Err()
}

// forgetMembers deletes the tasks of all an array's attempts.
func (s *step) forgetMembers(ctx context.Context) error {
	if s.state.Tally == nil {
		return s.forgetGroup(ctx)
	}
	var removals errgroup.Group
	removals.SetLimit(parallelRemovals)
	for round := s.attempt; round.Number > 0; round.Number-- {
		for _, index := range messages.ArrayIndexes(s.record.Spec.GetArray()) {
			id := round.Member(index)
			removals.Go(func() error { return s.Tasks.Discard(ctx, id) })
		}
	}
	return removals.Wait()
}
