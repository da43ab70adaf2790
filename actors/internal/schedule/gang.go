package schedule

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/messages"
)

// A gang waits as one request, whose amounts are one member's. Its reservation is on no
// node itself: it has a part on each node that it keeps, and all of them have its turn.
// So one gang is ahead of another on every node or on none. Once it starts, its members are grants like any other.

func (p *pending) isGang() bool { return p.pool.size > 1 }

// inAll is what a request comes to over all its nodes, with each on one.
func (p *pending) inAll(each amounts) amounts { return each.Times(int64(p.pool.size)) }

func (r *reservation) keepsNode() bool { return r.node != nil || len(r.parts) > 0 }

// enough reports whether a request has as many nodes that pass a test as it needs.
func (p *pending) enough(nodes []*node, passes func(*node) bool) bool {
	lacking := p.pool.size
	return slices.ContainsFunc(nodes, func(n *node) bool {
		lacking -= int(one(passes(n)))
		return lacking == 0
	})
}

// openTo lists the nodes on which a gang's member could start now, the best first.
func (s *Scheduler) openTo(p *pending) (open []*node) {
	for _, n := range p.pool.nodes {
		if n.hasGPUsFor(p) && !n.resting && p.mayGo(n) && !n.inDoubt(p.on(n).match) && s.fits(p.on(n)) {
			open = append(open, n)
		}
	}
	slices.SortStableFunc(open, func(a, b *node) int {
		x, y := p.preference(a), p.preference(b)
		return cmp.Or(slices.Compare(x[:], y[:]), cmp.Compare(one(!a.images[p.Image]), one(!b.images[p.Image])))
	})
	return open
}

// members returns what to grant for a placement: itself, or a gang's members in the order of their ranks.
func (s *Scheduler) members(at placement) (grants []*grant) {
	if !at.isGang() {
		return []*grant{s.grantFor(at, at.Request)}
	}
	for rank, n := range byIndex(s.openTo(at.pending)[:at.pool.size]) {
		member := at.Request
		member.Attempt, member.Nodes, member.Gang = messages.AttemptID{Task: at.Attempt.Member(rank), Number: 1}, 0, at.Attempt.Task
		grants = append(grants, s.grantFor(at.on(n), member))
	}
	return grants
}

// mayReserveGang reports whether a gang that cannot start has anything to keep or to preempt for on some nodes.
func (s *Scheduler) mayReserveGang(p *pending, among []*node) bool {
	if over := s.overLimitLater(p); over.cause != nothing {
		return over.available > 0 || !p.preemptible && !over.role.lent.IsZero()
	}
	return slices.ContainsFunc(among, func(n *node) bool { return s.worthKeeping(p, n) })
}

// mayActOnGang is the filter for a class of gangs, given its smallest possible request.
func (s *Scheduler) mayActOnGang(least *pending, among []*node) bool {
	if !least.impatient && s.mayReserveGang(least, among) || len(least.account.limited) > 0 {
		return true
	}
	least.stay = 0
	return len(s.openTo(least)) >= least.pool.size
}

// spread gives a gang's reservation the nodes on which it should start soonest, and preempts once that will do on
// all of them. While it waits for room under a limit, it keeps none unless preemption will make that room.
func (s *Scheduler) spread(r *reservation, mayWait bool) {
	chosen := s.chooseNodes(r)
	imminent := len(chosen) > 0
	s.supposePreempted(chosen, 0, func() {
		imminent = imminent && !slices.ContainsFunc(chosen, func(at placement) bool { return !s.fits(at) })
	})
	if !mayWait && !imminent {
		chosen = nil
	}
	s.keepOnly(r, chosen)

	start, futures := s.now, make([]prospect, len(r.parts))
	for i, part := range r.parts {
		if futures[i] = s.foresee(part.placement); futures[i].start.IsZero() || start.IsZero() {
			start = time.Time{}
		} else {
			start = later(start, futures[i].start)
		}
	}
	for i, part := range r.parts {
		before := part.prospect
		part.prospect, part.start, part.imminent = futures[i], start, imminent
		s.withhold(part, before)
	}
	if mayWait {
		r.start, r.imminent = start, imminent
	}
	for i := 0; i < len(chosen) && imminent; i++ {
		s.supposePreempted(slices.Delete(slices.Clone(chosen), i, i+1), i, func() { s.preempt(chosen[i]) })
	}
}

// chooseNodes returns as many placements as a gang needs, or none. It leaves a node that it keeps only for a better one.
func (s *Scheduler) chooseNodes(r *reservation) []placement {
	var kept, others []choice
	for _, n := range r.pool.nodes {
		if !s.couldStart(r.pending, n) {
			continue
		}
		c := choice{n, score{one(!n.lendsUnder(r.limit)), one(len(n.reservations) > 0), -int64(n.loose)}}
		if r.isKeptOn(n) {
			kept = append(kept, c)
		} else {
			others = append(others, c)
		}
	}
	byRank := func(a, b choice) int { return slices.Compare(a.rank[:], b.rank[:]) }
	slices.SortStableFunc(others, byRank)
	choices := slices.Concat(kept, others[:min(len(others), r.pool.size+shortlist)])
	if len(choices) < r.pool.size {
		return nil
	}
	if r.limit == nil {
		for i := range choices {
			choices[i].rank = s.foresee(r.on(choices[i].node)).rank
		}
		slices.SortStableFunc(choices, byRank)
	}
	chosen := make([]placement, r.pool.size)
	for i := range chosen {
		chosen[i] = r.on(choices[i].node)
	}
	return chosen
}

// lendsUnder reports whether a preemption on the node could make room under a role's limit. It is true of no role.
func (n *node) lendsUnder(role *account) bool {
	return role == nil || slices.ContainsFunc(n.holders, func(g *grant) bool { return g.preemptible && g.account.under(role) })
}

func (p *pending) isKeptOn(n *node) bool {
	return slices.ContainsFunc(n.reservations, func(r *reservation) bool { return r.pending == p })
}

// keepOnly gives a reservation a part for each placement, and no other.
func (s *Scheduler) keepOnly(r *reservation, chosen []placement) {
	r.parts = slices.DeleteFunc(r.parts, func(part *reservation) bool {
		stays := slices.ContainsFunc(chosen, func(at placement) bool { return at.node == part.node })
		if !stays {
			s.move(part, r.nowhere())
		}
		return !stays
	})
	for _, at := range chosen {
		if !r.isKeptOn(at.node) {
			r.parts = append(r.parts, &reservation{turn: r.turn})
			s.move(r.parts[len(r.parts)-1], at)
		}
	}
}

// supposePreempted lets think see the fleet without all that some placements could preempt. The first few have done so already.
func (s *Scheduler) supposePreempted(all []placement, done int, think func()) {
	if len(all) == 0 {
		think()
		return
	}
	s.suppose(all[0].node, func() {
		if s.liftStopping(all[0].node); done <= 0 {
			s.liftPreemptible(all[0])
		}
		s.supposePreempted(all[1:], done-1, think)
	})
}

// gangReason says how many nodes a gang lacks, and what is in its way on one of those.
func (s *Scheduler) gangReason(p *pending) string {
	open := s.openTo(p)
	if len(open) >= p.pool.size {
		return p.nowhere().words(obstacle{}, nil)
	}
	n := s.nearest(p, open...)
	if n == nil {
		return s.checkNodes(p).Error()
	}
	text := s.reasonOn(p, n)
	if s.whyBarred(p, n) == "" && s.firstObstacle(p.on(n)).isFleetWide() {
		return text
	}
	return fmt.Sprintf("%d of the %d nodes that it needs have room; %s", len(open), p.pool.size, text)
}

// tooFewNodes refuses a gang for which some nodes would do, but not enough.
func (s *Scheduler) tooFewNodes(p *pending) error {
	able := slices.DeleteFunc(slices.Clone(s.nodes), func(n *node) bool { return !n.couldHold(p) })
	return fmt.Errorf("the gang needs %d nodes, and only %d of the fleet's %d could ever run a member; ask for fewer, or for less on each",
		p.pool.size, len(able), len(s.nodes))
}

// wanted is how much of a resource an obstacle is to.
func (at placement) wanted(found obstacle) int64 {
	if found.isFleetWide() {
		return at.inAll(at.takes).Of(found.resource)
	}
	return at.takes.Of(found.resource)
}
