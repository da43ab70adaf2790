package telemetry

import (
	"context"
	"maps"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// Export replays a span that has ended into the SDK, with the ids and times
// that the task's record gives it. It never blocks.
func (e *Exporter) Export(of messages.Trace, span *berthv1.Span) {
	if e.provider == nil || of.Unsampled {
		return
	}
	// The ids are berth's own or were checked at admission. Only a parent can be absent.
	var ids recorded
	ids.trace, _ = trace.TraceIDFromHex(of.ID)
	ids.span, _ = trace.SpanIDFromHex(span.GetId())
	ctx := context.WithValue(context.Background(), recordedIDs{}, ids)
	if parent, err := trace.SpanIDFromHex(span.GetParentId()); err == nil {
		state, _ := trace.ParseTraceState(of.State)
		ctx = trace.ContextWithSpanContext(ctx, trace.NewSpanContext(trace.SpanContextConfig{
			TraceID: ids.trace, SpanID: parent, TraceFlags: trace.FlagsSampled, TraceState: state, Remote: span.GetParentId() == of.Parent,
		}))
	}
	if of.Parent == "" && !e.samples(ids) {
		return
	}

	_, replayed := e.provider.Tracer("berth").Start(ctx, span.GetName(), trace.WithTimestamp(span.GetStart().AsTime()))
	for _, key := range slices.Sorted(maps.Keys(span.GetAttributes())) {
		replayed.SetAttributes(attribute.String(key, span.GetAttributes()[key]))
	}
	if span.GetError() != "" {
		replayed.SetStatus(codes.Error, span.GetError())
	}
	replayed.End(trace.WithTimestamp(span.GetEnd().AsTime()))
}

// samples asks OTEL_TRACES_SAMPLER about the trace's root, which is exported
// after its children. The span that it starts is never ended, so never sent.
func (e *Exporter) samples(ids recorded) bool {
	_, root := e.provider.Tracer("berth").Start(context.WithValue(context.Background(), recordedIDs{}, ids), "launch")
	return root.SpanContext().IsSampled()
}

type recorded struct {
	trace trace.TraceID
	span  trace.SpanID
}

// recordedIDs is an id generator that reads the ids from the context, under itself as the key.
type recordedIDs struct{}

func (key recordedIDs) NewIDs(ctx context.Context) (trace.TraceID, trace.SpanID) {
	ids, _ := ctx.Value(key).(recorded)
	return ids.trace, ids.span
}

func (key recordedIDs) NewSpanID(ctx context.Context, _ trace.TraceID) trace.SpanID {
	_, id := key.NewIDs(ctx)
	return id
}
