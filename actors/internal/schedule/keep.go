package schedule

import (
	"slices"

	"github.com/berth/berth/actors/internal/roletree"
)

const (
	// reservedPart is the part of the nodes, one in this many, beyond which a pool reserves only one.
	reservedPart = 4
	// shortlist is how many nodes, of those with the most loose GPUs, a reservation chooses among.
	shortlist = 4
	// patience is how often a role's first request is passed from within the role before it reserves in any case.
	patience = 4
)

// couldStart reports whether the ending of other tasks would let a request start on a node. A
// repair or a change of policy may take days, and the owner of a guarantee may never leave it
// idle, so a request that waits for one of those reserves nothing.
func (s *Scheduler) couldStart(p *pending, n *node) bool {
	return p.mayGo(n) && s.barrier(p.on(n), s.usable).cause == nothing
}

func (s *Scheduler) hopeless(p *pending) bool {
	return !p.enough(p.pool.nodes, func(n *node) bool { return s.couldStart(p, n) })
}

// worthKeeping reports whether a node has something free that a request is waiting to add
// to, and that others would take. Until then it has no need of a reservation.
func (s *Scheduler) worthKeeping(p *pending, n *node) bool {
	kept, cpusAtStake := len(p.pool.reservations), s.cpusAtStake(p.class)
	if p.isGang() && !slices.ContainsFunc(p.pool.reservations, (*reservation).keepsNode) {
		kept = 0 // It never starts without keeping nodes, so those that wait for a limit must not shut it out.
	}
	switch {
	case kept > 0 && (kept >= len(p.pool.nodes)/reservedPart || s.reservedNodes >= len(s.nodes)/reservedPart):
		return false
	case p.withGPUs && n.loose == 0 && !cpusAtStake, !p.mayGo(n):
		return false
	}
	at := p.on(n)
	more, loose := at.keepsMore()
	if !more {
		return false
	}
	if _, exceeds := p.amounts.Exceeds(p.keepable(n)); exceeds || !s.couldStart(p, n) {
		return false
	}
	if !p.withGPUs || cpusAtStake {
		return true
	}
	if !loose || n.slack == 0 && n.unreserved(p.ruler.name).GPUs < unit && !n.lends {
		return false
	}
	if s.unguaranteed(at, nil).GPUs < unit && n.slack == 0 {
		s.throttle(p.class)
		return false
	}
	return true
}

// cpusAtStake reports whether a class must reserve before any GPU is free, or lose its cpus and memory to tasks with none.
func (s *Scheduler) cpusAtStake(c *class) bool {
	return s.rivals > 0 && c.withScalars && len(c.pool.reservations) == 0
}

// keepable is the most that a request could ask for and find the node worth keeping. For
// one with no GPUs, some of each thing that it asks for must be free.
func (p *pending) keepable(n *node) amounts {
	most, free := n.ceiling(p.ruler.name), n.free()
	if p.withGPUs {
		return most
	}
	return roletree.Each(func(resource roletree.Resource) int64 { return most.Of(resource) * one(free.Of(resource) > 0) })
}

// keepsMore reports whether a node has something for a request that is not kept for one
// before it, and whether any of that is a GPU that it would not have to wait for.
func (at placement) keepsMore() (more, loose bool) {
	// A newcomer to a node gains nothing by pushing in before another of its tier.
	n, newcomer := at.node, at.reservation == nil || !at.isKeptOn(at.node)
	before := make([]*reservation, 0, 4)
	for _, r := range n.reservations {
		if newcomer && r.tier() == at.tier() || r.binds(at.pending) {
			if !at.withGPUs && !r.withGPUs || at.withGPUs && len(r.match.places) == len(n.slots) {
				return false, false
			}
			before = append(before, r)
		}
	}
	if !at.withGPUs {
		return at.withScalars, false
	}
	for _, place := range at.match.places {
		if slot := &n.slots[place]; !slot.outOfUse && !keptIn(before, place) {
			more, loose = true, loose || slot.load < unit || !at.preemptible && slot.loose
		}
	}
	return more, loose
}

func (s *Scheduler) reserveAnywhere(at placement) { s.settle(s.reserve(at.pending)) }

func (s *Scheduler) reserveNode(at placement) {
	r := s.reserve(at.pending)
	s.move(r, at)
	r.prospect = s.foresee(at)
	if s.relocate(r, true); r.node == at.node {
		s.assess(r)
	}
}

func (s *Scheduler) reserveToPreempt(at placement) {
	r := s.reserve(at.pending)
	r.brief = true
	s.move(r, at)
	s.assess(r)
}

// relocate is improve over all nodes.
func (s *Scheduler) relocate(r *reservation, mayWait bool) {
	among := s.anywhere(r.class)
	if mayWait && len(among) < len(r.pool.nodes) {
		// Of the full nodes that nobody waits for, the first few are as good as any.
		among = append(s.among[:0], among...)
		for rest, lacking := r.pool.nodes, shortlist; len(rest) > 0 && lacking > 0; rest = rest[1:] {
			if n := rest[0]; n.loose == 0 {
				among, lacking = append(among, n), lacking-int(one(len(n.reservations) == 0 && s.couldStart(r.pending, n)))
			}
		}
		s.among = among
	}
	s.improve(r, among, mayWait)
}

// improve moves a reservation to the best of some nodes, if that is better than its own.
// Unless it may wait there, it looks only at those where it could preempt.
func (s *Scheduler) improve(r *reservation, among []*node, mayWait bool) {
	if r.isGang() {
		s.spread(r, mayWait)
		return
	}
	if over := s.overLimit(r.pending, r.amounts).role; !mayWait && (r.tier() == preemptibleTier || over != nil && over.lent.IsZero() && over.held == over.staying) {
		return // It could preempt nowhere.
	}
	best, least := r.node, r.rank
	for _, c := range s.likeliest(r, among, mayWait) {
		if rank := s.foresee(r.on(c.node)).rank; best == nil || rank.before(least) {
			best, least = c.node, rank
		}
	}
	if best != r.node {
		s.move(r, r.on(best))
		s.assess(r)
	}
}

// A choice is a node, ranked for one request.
type choice struct {
	node *node
	rank score
}

// likeliest lists the few nodes on which a reservation's prospect is worth working out: first those where
// it could preempt, then those with something that is not kept, and of each those with the most loose GPUs.
func (s *Scheduler) likeliest(r *reservation, among []*node, mayWait bool) []choice {
	p, list := r.pending, make([]choice, 0, shortlist+1)
	for _, n := range among {
		rank := score{1, 0, -int64(n.loose)}
		switch {
		case n == r.node:
			continue
		case n.mayYield(p) && s.couldPreempt(p, n):
			rank[0] = 0
		case !mayWait || len(list) == shortlist && !rank.before(list[shortlist-1].rank) || !p.mayGo(n):
			continue
		default:
			if len(n.reservations) > 0 {
				more, _ := p.on(n).keepsMore()
				rank[1] = one(!more)
			}
			if rank[1] > 0 && r.node != nil || !s.couldStart(p, n) {
				continue
			}
		}
		at := len(list)
		for at > 0 && rank.before(list[at-1].rank) {
			at--
		}
		list = slices.Insert(list, at, choice{n, rank})
		list = list[:min(len(list), shortlist)]
	}
	return list
}

// passedBy lists the requests that are first in the roles of one that starts out of turn. That
// raises the roles' shares, so enough of it would keep those from their turn for ever.
func (s *Scheduler) passedBy(at placement) (firsts []*pending) {
	s.order(s.root)
	for a := at.account.parent; at.reservation == nil && !at.amounts.IsZero() && a.parent != nil; a = a.parent {
		if first := a.front(); first != at.pending && !first.preemptible && !first.impatient && first.competesWith(at) && !slices.Contains(firsts, first) {
			firsts = append(firsts, first)
		}
	}
	return firsts
}

// notePassed reserves for a request that has been passed too often, one at a time in each pool.
func (s *Scheduler) notePassed(p *pending) {
	p.passed++
	if p.passed >= patience && !slices.ContainsFunc(p.pool.reservations, func(r *reservation) bool { return r.overdue }) && !s.hopeless(p) {
		r := s.reserve(p)
		r.overdue = true
		s.relocate(r, !s.awaitLimit(r))
	}
}
