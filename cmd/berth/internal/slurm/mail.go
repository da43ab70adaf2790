package slurm

import (
	"context"
	"slices"
	"strings"

	"connectrpc.com/connect"

	"github.com/berth/berth/messages/berthv1"
)

// mailEvents has the events for each --mail-type. A time limit and a dependency that can't be met each fail a job.
var mailEvents = map[string][]string{
	"BEGIN": {berthv1.NoticeStart}, "END": {berthv1.NoticeEnd}, "ALL": {berthv1.NoticeStart, berthv1.NoticeEnd, berthv1.NoticeFail},
	"FAIL": {berthv1.NoticeFail}, "TIME_LIMIT": {berthv1.NoticeFail}, "INVALID_DEPEND": {berthv1.NoticeFail},
	"REQUEUE": nil, // A preemption is always told.
}

// notify honours --mail-type as far as the node can. As under Slurm, a job runs even if no mail can be sent.
func (f *front) notify(ctx context.Context, r *reader, spec *berthv1.TaskSpec) error {
	var events []string
	for _, kind := range r.list("mail-type") {
		kind = strings.ToUpper(strings.TrimSpace(kind))
		if more, known := mailEvents[kind]; known {
			events = append(events, more...)
		} else if kind == "NONE" {
			events = nil
		} else {
			r.settings = append(r.settings, setting{name: "mail-type=" + kind, passed: true})
		}
	}
	if spec.Notify = slices.Compact(slices.Sorted(slices.Values(events))); len(events) == 0 {
		return nil
	}
	if _, err := f.daemon.Check(ctx, spec); connect.CodeOf(err) != connect.CodeFailedPrecondition {
		return err
	}
	// The refusal was for the notices only if the job passes without them.
	spec.Notify = nil
	_, err := f.daemon.Check(ctx, spec)
	if err == nil && !r.has("quiet") {
		f.note("note: --mail-type has no effect, since the daemon has no --notify-command; an admin can set one")
	}
	return err
}
