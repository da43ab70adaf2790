package container

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/berth/berth/actors/internal/allocator"
	"github.com/berth/berth/actors/internal/kit"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/executor"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/clock"
)

// A destroy's step that fails is tried again for ever, after a pause that
// doubles up to the longest.
const (
	firstRetryPause   = 100 * time.Millisecond
	longestRetryPause = 5 * time.Second
	maxErrorBytes     = 2048
)

// A handover is what one step makes for a later one. None of it is stored:
// after a crash the steps are repeated.
type handover struct {
	gpus    []gpu.GPU
	meeting Meeting
	edits   messages.ContainerEdits
	gate    *executor.Gate
	// disown cancels the gate's abort at the system's stop.
	disown func()
}

// A step is one phase's work. It runs outside the mailbox, on its own copy of
// everything, and comes back as a stepped.
type step struct {
	*Env
	actor, parent kit.Ref
	record        store.Record
	state         lifecycle.State
	attempt       messages.AttemptID
	// written is the write that the step consists of, or that a stop begins with.
	written store.Pending
	answer  lifecycle.Answer
	handed  handover
}

type stepped struct {
	lifecycle.Answer
	err    error
	handed handover
}

func (c *container) beginStep(self kit.Self) {
	s := &step{Env: c.env, actor: self.Ref, parent: c.parent, record: c.record, state: c.state, attempt: c.record.AttemptID(), handed: c.handed}
	// A write is queued from here, so that an older record never lands on a newer.
	if phase := c.state.Phase; phase == lifecycle.Admitting {
		s.written = c.env.Store.Insert(c.record)
	} else if c.state.AwaitsWrite() || phase == lifecycle.Stopping {
		s.written = c.env.Store.Update(c.record)
	}
	c.cancelStep = self.Go(s.run)
}

func (s *step) run(ctx context.Context) any {
	if failures := s.state.Failures; failures > 0 {
		clock.Sleep(ctx, min(firstRetryPause<<min(failures-1, 10), longestRetryPause))
	}
	err := s.try(ctx)
	if errors.Is(err, allocator.ErrQueued) {
		return lifecycle.Report{Serial: s.state.Serial, Queued: true, Parked: true}
	}
	if s.answer.Err = errorText(err); ctx.Err() == nil && s.state.MayBlameNode(s.answer) {
		s.inspectNode(ctx)
	}
	for s.state.MayBlameShutdown(s.answer) && ctx.Err() == nil && s.ShuttingDown(ctx) {
		clock.Sleep(ctx, longestRetryPause)
	}
	s.answer.Serial, s.answer.At = s.state.Serial, time.Now()
	return stepped{s.answer, err, s.handed}
}

func (s *step) try(ctx context.Context) error {
	phase := s.state.Phase
	if s.state.AwaitsWrite() {
		return <-s.written
	}
	if limit := steps[phase].limit; limit > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	return steps[phase].do(s, s.traced(ctx))
}

func (s *step) report(report lifecycle.Report) {
	report.Serial, report.At, report.Waiting = s.state.Serial, time.Now(), presentable(report.Waiting)
	s.actor.Tell(report)
}

// waiting says what holds the step up.
func (s *step) waiting(text string) { s.report(lifecycle.Report{Waiting: text}) }

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return presentable(err.Error())
}

// presentable makes another program's words fit to store and to send as protobuf.
func presentable(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), maxErrorBytes)], "?")
}
