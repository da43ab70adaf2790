package container

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"github.com/berth/berth/actors/internal/journal"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/messages"
)

// stepSpans names the span that is open during a phase.
var stepSpans = map[lifecycle.Phase]string{
	lifecycle.Pulling:       journal.Pull,
	lifecycle.Fetching:      journal.Fetch,
	lifecycle.Allocating:    journal.Allocate,
	lifecycle.Isolating:     journal.Isolate,
	lifecycle.PreparingLogs: journal.PrepareLogs,
	lifecycle.Forking:       journal.ForkExecutor,
	lifecycle.AtGate:        journal.ForkExecutor,
	lifecycle.Starting:      journal.ForkExecutor,
	lifecycle.Deallocating:  journal.Deallocate,
}

// trace brings the journal into line with the state. It goes by the state, not
// the event, so that it also closes the spans that an earlier daemon left open.
func (c *container) trace(before lifecycle.State, now time.Time) {
	phase, attempt := c.state.Phase, c.state.Attempt
	if phase == lifecycle.Gone || phase == lifecycle.BackingOff {
		return
	}
	if phase <= lifecycle.Concluding {
		c.begin(journal.Launch, now)
	}
	for _, open := range c.record.Spans {
		if open.End.IsZero() && open.Name != journal.Launch && open.Name != journal.Destroy && open.Name != stepSpans[phase] {
			c.end(open.Name, now, c.stepError(before, open.Name))
		}
	}
	if c.state.Policy.NoImage {
		c.traceCall(journal.HostStart, attempt.Progress.Start)
	} else {
		c.traceCall(journal.DockerCreate, attempt.Progress.Create)
		c.traceCall(journal.DockerStart, attempt.Progress.Start)
	}
	if attempt.Ran() {
		c.end(journal.Launch, now, "")
	}

	if phase > lifecycle.Running && phase < lifecycle.Concluding {
		c.begin(journal.Destroy, now)
	}
	if name := stepSpans[phase]; name != "" {
		c.begin(name, now)
	}
	if attempt.Outcome != nil {
		c.end(journal.Launch, now, attempt.Outcome.Reason)
		c.end(journal.Destroy, now, "")
	}
}

func (c *container) stepError(before lifecycle.State, name string) string {
	switch {
	case name != stepSpans[before.Phase] || c.state.Phase <= lifecycle.Running || before.Phase > lifecycle.Running:
		return ""
	case !c.state.Doomed():
		return "" // It was only to be created.
	case c.state.Attempt.Failure != "":
		return c.state.Attempt.Failure
	default:
		return messages.ErrDestroyed.Error()
	}
}

// traceCall makes a span of a call that the executor timed.
func (c *container) traceCall(name string, call messages.Call) {
	if !call.Ended.IsZero() {
		c.begin(name, call.Began)
		c.end(name, call.Ended, presentable(call.Error))
	}
}

func (c *container) begin(name string, at time.Time) {
	c.record.Spans = c.record.Spans.Begin(name, c.state.Attempt.Number, at)
}

func (c *container) end(name string, at time.Time, failure string) {
	number := c.state.Attempt.Number
	if !c.record.Spans.Open(name, number) {
		return
	}
	span := journal.Span{Name: name, Attempt: number, End: at, Error: failure, Attributes: c.attributes(name)}
	c.record.Spans, span = c.record.Spans.End(span)
	c.env.Export(c.record.Trace, span.Proto(c.record.ID, c.record.Trace))
}

// attributes never include the command or the environment, which may hold secrets.
func (c *container) attributes(span string) map[string]string {
	attempt, all := c.state.Attempt, map[string]string{}
	set := func(key, value string) {
		if value != "" {
			all[key] = value
		}
	}
	switch span {
	case journal.Launch, journal.Allocate, journal.Isolate, journal.Deallocate:
		indexes := make([]string, len(attempt.GPUs))
		for i, granted := range attempt.GPUs {
			indexes[i] = strconv.Itoa(granted.Index)
		}
		set("berth.gpu.count", strconv.Itoa(len(indexes)))
		set("berth.gpu.indexes", strings.Join(indexes, ","))
		set("berth.gpu.uuids", strings.Join(attempt.UUIDs(), ","))
	case journal.Pull:
		set("container.image.name", c.record.Spec.GetImage())
		set(journal.ImageIDAttribute, attempt.Image.ID)
	case journal.Fetch:
		set("berth.fetch.count", strconv.Itoa(CountURIs(c.record.Spec.TaskSpec)))
	case journal.ForkExecutor:
		set("berth.executor.pid", strconv.Itoa(attempt.Progress.ExecutorPID))
	case journal.DockerCreate, journal.DockerStart:
		set("container.id", attempt.Progress.DockerID)
	case journal.Destroy:
		set("berth.task.state", attempt.Outcome.State)
		set("berth.task.exit_code", strconv.Itoa(attempt.Outcome.Code))
		set(journal.ReasonAttribute, attempt.Outcome.Reason)
	}
	if tally := c.state.Tally; tally != nil && span != journal.Pull {
		set("berth.array.size", strconv.Itoa(tally.Total))
	}
	if span == journal.Launch {
		set("berth.task.id", string(c.record.ID))
		set("berth.task.name", c.record.Spec.GetName())
		if c.state.Policy.Member {
			set("berth.gang.rank", strconv.Itoa(c.record.Index))
		}
		set("berth.task.attempt", strconv.Itoa(attempt.Number))
		set("container.image.name", c.record.Spec.GetImage())
	}
	return all
}

// traced puts a step's span in its context, which travels with its messages to
// the other actors, and with its calls to the engine.
func (s *step) traced(ctx context.Context) context.Context {
	span := stepSpans[s.state.Phase]
	if span == "" && s.state.Phase > lifecycle.Running {
		span = journal.Destroy
	} else if span == "" {
		span = journal.Launch
	}
	carrier := propagation.MapCarrier{"traceparent": s.traceParent(span), "tracestate": s.record.Trace.State}
	return propagation.TraceContext{}.Extract(ctx, carrier)
}

func (s *step) traceParent(span string) string {
	flags := "01"
	if s.record.Trace.Unsampled {
		flags = "00"
	}
	return fmt.Sprintf("00-%s-%s-%s", s.record.Trace.ID, journal.ID(s.attempt, span), flags)
}
