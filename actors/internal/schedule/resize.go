package schedule

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/actors/internal/ledger"
	"github.com/berth/berth/actors/internal/roletree"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

var errShareIsFixed = errors.New("a running task cannot begin or cease to share a GPU, or change its share; run it again")

// Grow raises a grant to at least the claim's count of GPUs, cpus and memory, or
// changes nothing. It returns all the grant's GPUs, the old ones first.
func (s *Scheduler) Grow(claim Claim, now time.Time) ([]gpu.GPU, error) {
	s.now = now
	g := s.grants[claim.Attempt]
	if g == nil {
		return nil, messages.ErrDestroyed
	}
	count := max(int(claim.Spec.GetGpus().GetCount())-len(g.uuids), 0)
	more := claim.scalars().Beyond(g.amounts)
	more[roletree.GPUs] = int64(count) * unit
	switch {
	case claim.gpuShare() != g.gpuShare():
		return nil, errShareIsFixed
	case more.IsZero():
		return s.gpusOf(g), nil
	case g.stopping:
		return nil, errors.New("the task is being stopped")
	}

	t := &ticket{Claim: claim, demand: demand{need: need{preemptible: g.preemptible()}}}
	if count > 0 {
		var err error
		if t, err = s.newTicket(claim); err != nil {
			return nil, err
		}
	}
	t.account, t.count, t.amounts = g.account, count, more
	p := s.plan()
	if p.start != nil { // It starts at the next call that can say so.
		p.kept = append(p.kept, &reservation{ticket: p.start.ticket})
	}
	if found := s.obstacle(t, p.kept); found.cause != nothing {
		return nil, fmt.Errorf("cannot grow: %s", s.words(t, found, p.kept))
	}
	added, err := s.take(t, p.kept)
	if err != nil {
		return nil, err
	}
	s.revise(g, func() {
		g.Claim, g.uuids, g.amounts = claim, slices.Concat(g.uuids, ledger.UUIDs(added)), g.amounts.Plus(more)
	})
	s.outlook = nil
	return s.gpusOf(g), nil
}

// Shrink lowers a grant to the GPUs in keep and to the claim's cpus and memory,
// and returns what that decides. It raises nothing, so a repeat frees nothing.
func (s *Scheduler) Shrink(claim Claim, keep []string, now time.Time) ([]Decision, error) {
	s.now = now
	g := s.grants[claim.Attempt]
	if g == nil {
		return nil, nil // It has been released, and holds less still.
	}
	if at := slices.IndexFunc(keep, func(uuid string) bool { return !slices.Contains(g.uuids, uuid) }); at >= 0 {
		return nil, fmt.Errorf("%s cannot keep GPU %s, which it does not hold", claim.Attempt, keep[at])
	}
	if len(keep) > 0 && claim.gpuShare() != g.gpuShare() {
		return nil, errShareIsFixed
	}
	var kept, returned []string
	for _, uuid := range g.uuids {
		if slices.Contains(keep, uuid) {
			kept = append(kept, uuid)
		} else {
			returned = append(returned, uuid)
		}
	}
	if err := s.giveBack(g.Attempt, returned); err != nil {
		return nil, err
	}
	s.revise(g, func() { g.Claim, g.uuids, g.amounts = claim, kept, g.amounts.Min(claim.scalars()) })
	return s.dispatch(), nil
}

// CheckRetime fails if the claim's new time limit would delay a task that the
// attempt backfilled ahead of. It changes nothing.
func (s *Scheduler) CheckRetime(claim Claim, now time.Time) error {
	s.now = now
	g := s.grants[claim.Attempt]
	if g == nil || !g.backfilled || g.amounts.IsZero() {
		return nil
	}
	// startWith is when r would start if the grant had the given spec.
	startWith := func(r *reservation, spec *berthv1.TaskSpec) time.Time {
		defer s.respecify(g, g.Spec)
		s.respecify(g, spec)
		return s.reserve(r.ticket, r.ahead, r.limiting, false).start
	}
	for _, r := range s.plan().kept {
		if !g.wentBefore(r) {
			continue
		}
		if due, delayed := startWith(r, g.Spec), startWith(r, claim.Spec); !due.IsZero() && (delayed.IsZero() || delayed.After(due)) {
			return g.wouldDelay(r, due)
		}
	}
	return nil
}

// wouldDelay refuses a time limit that ends after due.
func (g *grant) wouldDelay(r *reservation, due time.Time) error {
	most := g.timeLimit() + due.Sub(g.end())
	return fmt.Errorf("the task started ahead of task %s because it would end in time, and that limit would delay it; give at most %s",
		r.Attempt.Task, most.Truncate(time.Second))
}

// respecify changes a holder's time limit, and keeps the holders in order.
func (s *Scheduler) respecify(g *grant, spec *berthv1.TaskSpec) {
	s.holders = remove(s.holders, g, byEnd)
	g.Spec = spec
	s.holders = insert(s.holders, g, byEnd)
}

// Retime takes a queued or running attempt's new time limit, and returns what that decides.
func (s *Scheduler) Retime(claim Claim, now time.Time) []Decision {
	s.now = now
	if g := s.grants[claim.Attempt]; g != nil {
		s.revise(g, func() { g.Spec = claim.Spec })
	} else if t := s.queue.tickets[claim.Attempt]; t != nil {
		s.queue.remove(t)
		t.Spec, t.stay = claim.Spec, claim.longestStay()
		s.queue.add(t)
	}
	return s.dispatch()
}
