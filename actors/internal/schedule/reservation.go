package schedule

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// A reservation keeps what a request waits for from those behind it: the GPUs that it
// could use on one node, the cpus and memory that it needs there, and room under its
// limits. The request has left the queue, and keeps its turn however the shares shift.
type reservation struct {
	placement
	turn int
	// limit is set, and it has no node, while it waits for room under this role's limit.
	limit *account
	// overdue is set if it was made for a request that was passed too often, and
	// brief if it was made only to preempt, and so lasts no longer than that.
	overdue, brief bool
	// due is set if it must be looked at afresh, on every node.
	due bool
	prospect
	// withheld is the GPUs that stand idle for it, and withheldBefore for those before it.
	withheld, withheldBefore int64
	// parts are what a gang keeps on each node. Only those nodes list them.
	parts []*reservation
}

func byReservation(a, b *reservation) int { return cmp.Compare(a.turn, b.turn) }

// turn is after every reservation's for a request in the queue.
func (p *pending) turn() int {
	if p.reservation == nil {
		return math.MaxInt
	}
	return p.reservation.turn
}

// A tier is served before those that follow it.
type tier int

const (
	guaranteedTier tier = iota
	firmTier
	preemptibleTier
)

func (p *pending) tier() tier {
	switch {
	case p.owner != nil:
		return guaranteedTier
	case p.preemptible:
		return preemptibleTier
	}
	return firmTier
}

// binds reports whether a request is behind the reservation. That is only ever so in the order
// of their tiers and then their turns, so no two can wait for each other.
func (r *reservation) binds(p *pending) bool {
	switch {
	case p.nested && (r.withGPUs || r.behind):
		return false // What is awaited may be the end of its parent.
	case r.tier() != p.tier():
		return r.tier() < p.tier()
	case p.owner != nil && !r.account.under(p.owner) && !r.imminent:
		return false // Within its guarantee a role waits behind no other, unless that has preempted.
	}
	return r.turn < p.turn()
}

// window is the longest stay that would be over by the reservation's start.
func (r *reservation) window(now time.Time) time.Duration {
	if r.imminent || r.start.IsZero() {
		return -1
	}
	return min(r.start.Sub(now), forever-1)
}

// letsBy reports whether a request may backfill.
func (r *reservation) letsBy(p *pending, now time.Time) bool {
	return p.stay < forever && p.stay <= r.window(now)
}

// lendsTo reports whether a request could be preempted in time.
func (r *reservation) lendsTo(p *pending) bool { return p.preemptible && !r.preemptible && !r.imminent }

// keepsUnder reports whether it keeps room under a role's limit. One that waits for
// a limit keeps none under those above it.
func (r *reservation) keepsUnder(role *account) bool { return r.limit == nil || role.under(r.limit) }

// inTheWay lists the reservations on a node that a placement must respect. It lasts until the next call.
func (s *Scheduler) inTheWay(at placement) []*reservation {
	s.ahead = s.ahead[:0]
	for _, r := range at.node.reservations {
		if r.binds(at.pending) && !r.letsBy(at.pending, s.now) && !r.lendsTo(at.pending) {
			s.ahead = append(s.ahead, r)
		}
	}
	return s.ahead
}

func keptIn(reservations []*reservation, place int) bool {
	return slices.ContainsFunc(reservations, func(r *reservation) bool { return r.match.has(place) })
}

func spareBeside(reservations []*reservation) amounts {
	spare := unlimited
	for _, r := range reservations {
		spare = spare.Min(r.spare)
	}
	return spare
}

// reserve takes a request out of the queue. What it asks for counts towards its share
// from now on, so that one user's array does not reserve every node.
func (s *Scheduler) reserve(p *pending) *reservation {
	s.stepOut(p)
	r := &reservation{placement: p.nowhere(), withheldBefore: s.withheld}
	p.reservation = r
	s.list(r, s.turns+1)
	s.update(p.account, func(a *account) { a.reserved = a.reserved.Plus(p.inAll(p.amounts)) })
	p.owe(p.amounts)
	s.actions, s.due = s.actions+1, true
	return r
}

func (s *Scheduler) unreserve(r *reservation) {
	p := r.pending
	if r.node == nil && len(r.pool.reservations) == 1 { // No node is touched, and yet another of its pool may now reserve one.
		s.throttleAll(func(c *class) bool { return c.pool == r.pool })
	}
	s.move(r, p.nowhere())
	s.keepOnly(r, nil)
	s.unlist(r)
	s.update(p.account, func(a *account) { a.reserved = a.reserved.Minus(p.inAll(p.amounts)) })
	p.owe(p.amounts.Times(-1))
	p.reservation, p.owner, s.due = nil, nil, true
}

// requeue sends a request with a reservation back to its place in the queue.
func (s *Scheduler) requeue(r *reservation) {
	s.unreserve(r)
	r.passed = 0
	s.lineUp(r.pending)
}

func (s *Scheduler) list(r *reservation, turn int) {
	r.turn, s.turns = turn, max(s.turns, turn)
	s.reservations, r.pool.reservations = insert(s.reservations, r, byReservation), insert(r.pool.reservations, r, byReservation)
	for _, role := range r.account.limited {
		role.reservations = insert(role.reservations, r, byReservation)
	}
}

func (s *Scheduler) unlist(r *reservation) {
	s.ease(r.account)
	s.reservations, r.pool.reservations = remove(s.reservations, r, byReservation), remove(r.pool.reservations, r, byReservation)
	for _, role := range r.account.limited {
		role.reservations = remove(role.reservations, r, byReservation)
	}
}

func (p *pending) owe(change amounts) {
	for a := p.account; a != nil && p.owner != nil; a = a.parent {
		a.owed = a.owed.Plus(p.inAll(change))
	}
}

func (r *reservation) keepsWhole() bool {
	return !r.preemptible && len(r.match.places) == len(r.node.slots)
}

// move puts a reservation on another node, or on none.
func (s *Scheduler) move(r *reservation, to placement) {
	if n := r.node; n != nil {
		n.reservations = remove(n.reservations, r, byReservation)
		n.keptWhole = slices.ContainsFunc(n.reservations, (*reservation).keepsWhole)
		s.reservedNodes -= int(one(len(n.reservations) == 0))
		s.touch(n)
	}
	s.withheld -= r.withheld
	r.placement, r.prospect, r.withheld = to, prospect{}, 0
	if n := r.node; n != nil {
		n.keptWhole = n.keptWhole || r.keepsWhole()
		s.reservedNodes += int(one(len(n.reservations) == 0))
		if n.reservations = insert(n.reservations, r, byReservation); len(n.reservations) > 1 || len(r.account.limited) > 0 {
			s.touch(n)
		}
	}
}

// assess works a reservation's prospect out again, and preempts for it if that would let it start.
func (s *Scheduler) assess(r *reservation) {
	before := r.prospect
	if r.prospect = s.foresee(r.placement); r.imminent {
		s.preempt(r.placement)
	}
	s.withhold(r, before)
}

// withhold counts the GPUs that stand idle for a reservation with a new prospect, and lets others have what it no longer keeps.
func (s *Scheduler) withhold(r *reservation, before prospect) {
	withheld := r.withheld
	s.withheld -= r.withheld
	if r.withheld = 0; r.tier() == firmTier {
		earlier := r.node.reservations[:slices.Index(r.node.reservations, r)]
		for _, place := range r.match.places {
			at := &r.node.slots[place]
			r.withheld += unit * one(!at.outOfUse && at.firm() == nil && !keptIn(earlier, place))
		}
	}
	r.withheld = min(r.withheld, r.whole().GPUs)
	s.withheld += r.withheld
	if r.due = r.due || before.imminent && !r.imminent; r.withheld < withheld || r.keepsLessThan(before, s.now) {
		s.ease(r.account)
		s.touch(r.node)
	}
}

// assignOwners sees again which reservations are within a guarantee.
func (s *Scheduler) assignOwners() {
	if len(s.floored) == 0 {
		return
	}
	for _, role := range s.floored {
		role.outgrown = [2]bool{}
	}
	for _, r := range s.reservations {
		r.owe(r.amounts.Times(-1))
	}
	for _, r := range s.reservations {
		if owner := r.guarantor(); owner != r.owner {
			r.owner, r.due = owner, true
			s.ease(r.account)
			if r.node != nil {
				s.touch(r.node)
			}
		}
		r.owe(r.amounts)
		for a := r.ruler; a != nil && r.tier() == firmTier; a = a.parent {
			a.outgrown[one(r.withGPUs)] = true
		}
	}
}

// review starts each reservation of one tier if it now can, and otherwise sees to what it keeps.
func (s *Scheduler) review(touched []*node, of tier) {
	var withheld int64
	roomy := slices.DeleteFunc(slices.Clone(touched), func(n *node) bool { return n.loose == 0 })
	for _, n := range touched {
		n.reviewedIn = s.passes
	}
	s.reviewed = append(s.reviewed[:0], s.reservations...)
	for _, r := range s.reviewed {
		if r.withheldBefore = withheld; r.reservation == r && r.tier() == of && !s.full() {
			among := touched
			if r.withGPUs {
				among = roomy
			}
			s.tend(r, among, r.node != nil && r.node.reviewedIn == s.passes)
		}
		withheld += r.withheld
		for _, part := range r.parts {
			withheld += part.withheld
		}
	}
}

// tend tries a reservation's request on some nodes. changed is set if its own node has.
func (s *Scheduler) tend(r *reservation, among []*node, changed bool) {
	if r.node == nil {
		s.settle(r)
		return
	}
	everywhere := r.due || r.everywhere >= s.passes
	if r.due = false; everywhere {
		among = s.anywhere(r.class)
	} else if len(among) == 0 && !changed {
		return
	}
	if at := s.bestStart(r.pending, among); at.node != nil {
		s.start(at)
		return
	}
	if changed || everywhere || r.everywhere >= s.passes {
		if !s.couldStart(r.pending, r.node) {
			s.move(r, r.nowhere())
			s.settle(r)
			return
		}
		if s.assess(r); r.brief && !r.imminent && r.owner == nil {
			s.requeue(r)
			return
		}
	}
	// To look for a better node is costly, so only those with most to gain look at all of them.
	switch mayWait := r.owner != nil || r.behind || r.pool.reservations[0] == r; {
	case r.imminent:
	case everywhere:
		s.relocate(r, mayWait)
	default:
		s.improve(r, among, mayWait)
	}
}

// settle finds what a reservation with no node is to keep: room under a limit, or else the best node.
func (s *Scheduler) settle(r *reservation) {
	p := r.pending
	if s.hopeless(p) {
		s.requeue(r)
		return
	}
	if r.limit != nil && !s.awaitLimit(r) {
		// It has kept no node so far, so it goes behind those that have, and so do the others that have not.
		for _, other := range slices.Clone(s.reservations[slices.Index(s.reservations, r):]) {
			if !other.keepsNode() {
				s.unlist(other)
				s.list(other, s.turns+1)
			}
		}
		r.withheldBefore, s.due = s.withheld, true
	}
	if at := s.bestStart(p, s.anywhere(p.class)); at.node != nil {
		s.start(at)
	} else if s.relocate(r, !s.awaitLimit(r)); r.node != nil {
		r.limit = nil
	} else if r.limit != nil {
		s.preemptUnderLimit(r)
	}
}

// displace requeues the reservations that a new request comes before by its user's own order.
func (s *Scheduler) displace(p *pending) {
	if p.account.reserved.IsZero() || p.impatient {
		return
	}
	for _, r := range slices.Clone(s.reservations) {
		if r.account == p.account && r.preemptible == p.preemptible && byTurn(p, r.pending) < 0 && p.competesWith(r.placement) {
			s.requeue(r)
		}
	}
}

// competesWith reports whether a request could use a placement's GPUs, or like it has none.
func (p *pending) competesWith(at placement) bool {
	if p.withGPUs != at.withGPUs || at.node == nil {
		return p.withGPUs == at.withGPUs
	}
	return p.mayGo(at.node) && (!p.withGPUs || p.on(at.node).match.overlaps(at.match))
}
