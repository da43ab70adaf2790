package fleet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/berth/berth/actors/internal/fleet/registry"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/messages"
)

const (
	// noteInterval is how often a pull's progress is written to etcd.
	noteInterval   = 2 * time.Second
	maxReasonBytes = 512
	// A pull that may yet work gets pullTries. The pause between them doubles.
	pullTries      = 8
	firstPullPause = 2 * time.Second
)

// consider accepts or declines a task that is bound to the node.
func (a *agent) consider(ctx context.Context, entry *registry.Entry) error {
	if entry.Offer.Term != a.Leader() {
		return nil // The next leader will offer it again.
	}
	record, refusal := a.prepare(ctx, entry)
	if errors.Is(refusal, errOvertaken) || errors.Is(refusal, ErrEtcdDown) || ctx.Err() != nil {
		return refusal
	}
	return a.answer(ctx, entry, record, refusal)
}

// answer declines an offer if there is a refusal, or if the task could not start at once.
func (a *agent) answer(ctx context.Context, offered *registry.Entry, record store.Record, refusal error) error {
	if err := a.accepting.Acquire(ctx, 1); err != nil {
		return err
	}
	defer a.accepting.Release(1)
	entry, isNew := a.Task(offered.ID), offered.Holder == ""
	if !a.concerns(entry) || entry.Stage != registry.Bound || entry.Holder != offered.Holder {
		return errOvertaken
	}
	if isNew {
		record = placed(record, entry)
	}
	if refusal == nil && entry.Evict != "" {
		refusal = errors.New("preempted: " + entry.Evict)
	}
	if refusal == nil {
		refusal = a.host.Check(ctx, record)
	}
	next := *entry
	if refusal == nil && entry.IsMember() && entry.Index == 0 {
		next.Port, refusal = a.choosePort(entry.ID)
	}
	if refusal != nil {
		return a.decline(ctx, entry, refusal)
	}
	next.Stage, next.Holder, next.Instance, next.Note = registry.Accepted, a.Name, a.Instance, ""
	if entry.Status != nil {
		next.Status = &registry.Status{State: entry.Status.State, Holds: true}
	}
	switch err := a.commit(ctx, entry.Offer.Term.Fence(), registry.Edit{Before: entry, After: &next}); {
	case errors.Is(err, registry.ErrDeposed):
		return nil
	case err != nil || !isNew:
		return err
	}
	return a.store(ctx, entry, record)
}

func (a *agent) decline(ctx context.Context, entry *registry.Entry, refusal error) error {
	// What the node knows, and the leader did not, should reach it first.
	if err := a.report(ctx, false); err != nil {
		return err
	}
	next, why := entry.Unbound(), shorten(refusal.Error())
	switch unfit, is := errors.AsType[unfitError](refusal); {
	case !is:
		next.Note = "node " + a.Name + " declined it: " + why
	case unfit.mayPass && entry.FailedPulls+1 < pullTries:
		pause := firstPullPause << entry.FailedPulls
		next.FailedPulls, next.RetryAt = entry.FailedPulls+1, time.Now().Add(pause)
		next.Note = fmt.Sprintf("try %d of %d failed on node %s, and the next is after %s: %s", next.FailedPulls, pullTries, a.Name, pause, why)
	default:
		next.FailedPulls, next.Declined = 0, map[string]string{a.Name: why}
		maps.Copy(next.Declined, entry.Declined)
	}
	a.Log.Debug("declining a task", "task", entry.ID, "reason", why)
	return a.commit(ctx, nil, registry.Edit{Before: entry, After: next})
}

func shorten(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), maxReasonBytes)], "?")
}

// recover stores a task that was accepted before a crash, or an array that was submitted here.
func (a *agent) recover(ctx context.Context, entry *registry.Entry) error {
	if entry.Stop != nil {
		return a.commit(ctx, nil, registry.Edit{Before: entry, After: entry.Stopped(*entry.Stop)})
	}
	record, err := a.prepare(ctx, entry)
	if errors.As(err, new(unfitError)) {
		// With no image, the launch pulls it by name, and fails as any launch does.
		record, err = a.submission(ctx, entry)
	}
	if err != nil {
		return err
	}
	return a.store(ctx, entry, placed(record, entry))
}

// prepare reads the submission and gets the image, for as long as the task is the node's to take.
func (a *agent) prepare(ctx context.Context, entry *registry.Entry) (store.Record, error) {
	record, err := a.submission(ctx, entry)
	switch {
	case errors.Is(err, registry.ErrUnreadable):
		return record, never(err)
	case errors.Is(err, store.ErrNotFound):
		if a.Sync(ctx) == nil && a.Task(entry.ID) != entry {
			return record, errOvertaken
		}
		return record, never(err)
	case err != nil:
		return record, a.down(err)
	case record.Facts.Tally != nil:
		return record, nil // An array runs nothing itself.
	}

	pulling, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	lines := make(chan string, 1)
	a.work.Go(func() { cancel(a.showPull(pulling, entry.ID, lines)) })
	began := time.Now()
	image, err := a.host.Prepare(pulling, record, entry.Origin, func(line string) {
		select {
		case lines <- line:
		default:
		}
	})
	if err != nil && pulling.Err() != nil {
		return record, context.Cause(pulling)
	}
	record.Facts.Attempt.Image, record.Spans = image, pullSpan(entry, image, began)
	return record, err
}

// showPull shows a pull's progress in the entry, and returns if the task is no longer wanted here.
func (a *agent) showPull(ctx context.Context, id messages.TaskID, lines <-chan string) error {
	follower := a.Follow(id)
	defer follower.Close()
	for noted := (time.Time{}); ; {
		entry, gone := follower.Entry()
		if gone || !a.concerns(entry) || entry.Stop != nil {
			return errOvertaken
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-follower.Changed():
		case line := <-lines:
			if time.Since(noted) >= noteInterval {
				a.note(ctx, entry, line)
				noted = time.Now()
			}
		}
	}
}

// note tries once to say what the node is busy with.
func (a *agent) note(ctx context.Context, entry *registry.Entry, text string) {
	next := *entry
	next.Note = shorten(text)
	_, _ = a.Commit(ctx, nil, registry.Edit{Before: entry, After: &next})
}

// placed returns a submission with what has happened to the task since.
func placed(record store.Record, entry *registry.Entry) store.Record {
	if record.Spec.TaskSpec == nil {
		return record // It could not be read.
	}
	facts := &record.Facts
	facts.Attempt.Number, facts.Attempt.Due, facts.TimeLimit = entry.Attempt, entry.Due, entry.Spec.GetTimeLimit().AsDuration()
	record.Placement.Earlier = entry.Attempt - 1
	if facts.Tally == nil {
		facts.After, facts.Attempt.Queued = nil, true
		// It may have been updated in the queue, or on the node that it was taken from.
		record.Spec.Priority = entry.Spec.GetPriority()
		record.Spec.Gpus, record.Spec.Cpus, record.Spec.MemoryBytes = entry.Spec.GetGpus(), entry.Spec.GetCpus(), entry.Spec.GetMemoryBytes()
	}
	return record
}

// store makes an accepted task the node's. There is no way back to the queue:
// a write to etcd that seemed to fail could land after the task had begun.
func (a *agent) store(ctx context.Context, entry *registry.Entry, record store.Record) error {
	record.Spans = acceptedSpans(entry, record.Spans)
	a.saveWatermark()
	if err := a.host.Submit(ctx, record); err != nil {
		if now := a.Task(entry.ID); now != nil && now.Status == nil && ctx.Err() == nil {
			a.note(ctx, now, err.Error())
		}
		return err
	}
	a.export(entry, record.Spans, false)
	return errOvertaken // Now there is a task to speak for.
}
