package schedule

import (
	"cmp"
	"slices"
)

// overLimit finds the highest role whose limit is in the way of a request that would hold wanted on each of its nodes.
func (s *Scheduler) overLimit(p *pending, wanted amounts) obstacle {
	for _, role := range p.account.limited {
		if found := exceeding(roleLimit, p.inAll(wanted), role.limit.Minus(role.held), s.underLimit(p, role)); found.cause != nothing {
			if found.role = role; !slices.Contains(p.heldBy, role) {
				p.heldBy, role.heldBack = append(p.heldBy, role), append(role.heldBack, p.class)
			}
			return found
		}
	}
	return obstacle{}
}

// overLimitLater is overLimit for a request that is not starting now, and so cannot count on backfilling.
func (s *Scheduler) overLimitLater(p *pending) obstacle {
	defer p.withoutTimeLimit()()
	return s.overLimit(p, p.amounts)
}

// underLimit is what a role's limit leaves for a request, beside the reservations ahead of it.
func (s *Scheduler) underLimit(p *pending, role *account) amounts {
	room := role.limit.Minus(role.held)
	if s.supposals > 0 { // What is stopping makes room on whichever node it is.
		room = role.limit.Minus(role.staying)
	}
	for _, r := range role.reservations {
		if r.keepsUnder(role) && r.binds(p) && !r.letsBy(p, s.now) {
			room = room.Minus(r.inAll(r.takes))
		}
	}
	return room
}

// awaitLimit reports whether a reservation lacks room under a limit, and works out when it will have it.
func (s *Scheduler) awaitLimit(r *reservation) bool {
	defer r.withoutTimeLimit()()
	role, before := s.overLimit(r.pending, r.takes).role, r.start
	if role != r.limit {
		s.ease(r.account)
	}
	if r.limit, r.prospect = role, (prospect{}); role == nil {
		return false
	}
	room, start := s.underLimit(r.pending, role).Plus(role.held.Minus(role.staying)), s.now
	for rest := role.grants; ; rest = rest[1:] {
		if _, lacks := r.inAll(r.takes).Exceeds(room); !lacks {
			r.start = start
			break
		} else if len(rest) == 0 || !rest[0].timed {
			break
		} else if g := rest[0]; !g.Stopping {
			room, start = room.Plus(g.amounts), later(start, g.ends)
		}
	}
	if r.start.After(later(before, s.now)) {
		s.ease(r.account)
	}
	return true
}

// isLent reports whether a limit that is in a request's way has room that preemptible tasks hold, and that no reservation keeps.
func (s *Scheduler) isLent(p *pending, over obstacle) bool {
	if over.role == nil || p.preemptible || over.role.lent.Of(over.resource) == 0 || p.pool.awaits(over.role) {
		return false
	}
	defer p.withoutTimeLimit()()
	return s.underLimit(p, over.role).Plus(over.role.lent).Of(over.resource) > 0
}

// awaits reports whether one of a pool's requests waits for a limit already. What it can't preempt for, the next can't either.
func (p *pool) awaits(role *account) bool {
	return slices.ContainsFunc(p.reservations, func(r *reservation) bool { return r.limit == role })
}

// preemptUnderLimit makes room under a reservation's limits on any nodes, and keeps a node that will then take it.
func (s *Scheduler) preemptUnderLimit(r *reservation) {
	if _, lacks := r.takes.Exceeds(s.underLimit(r.pending, r.limit).Plus(r.limit.lent)); lacks || r.preemptible || r.isGang() {
		return
	}
	defer r.withoutTimeLimit()()
	among := s.anywhere(r.class)
	target := slices.IndexFunc(among, func(n *node) (takes bool) {
		if n.mayClear(r.pending) && s.couldStart(r.pending, n) {
			s.suppose(n, func() {
				s.liftPreemptible(r.on(n))
				takes = s.obstacle(r.on(n), s.inTheWay(r.on(n))).cause == nothing
			})
		}
		return takes
	})
	if target < 0 {
		return
	}
	at := r.on(among[target])
	if s.stop(s.fewestUnderLimit(at), at); s.foresee(at).imminent {
		r.limit = nil
		s.move(r, at)
		s.assess(r)
	}
}

// fewestUnderLimit takes the grants on the placement's own node first, then those of the smallest gangs or of none, and then the youngest.
func (s *Scheduler) fewestUnderLimit(at placement) (victims []*grant) {
	liftAll := func(grants []*grant, lifted bool) {
		for _, g := range grants {
			s.lift(g, lifted)
		}
	}
	var tasks [][]*grant
	s.suppose(at.node, func() {
		defer func() { liftAll(slices.Concat(tasks...), false) }()
		for over := s.overLimit(at.pending, at.takes); over.role != nil; over = s.overLimit(at.pending, at.takes) {
			rest := slices.DeleteFunc(slices.Clone(over.role.grants), func(g *grant) bool {
				return g.lifted || g.Stopping || !g.preemptible || g.amounts.Of(over.resource) == 0 || g.sheltered(at.pending)
			})
			if len(rest) == 0 {
				return
			}
			next := slices.MaxFunc(rest, func(a, b *grant) int {
				return cmp.Or(cmp.Compare(one(a.node == at.node), one(b.node == at.node)), cmp.Compare(b.Spec.GetNodes(), a.Spec.GetNodes()),
					a.grantedAt.Compare(b.grantedAt), olderFirst(a, b))
			})
			members := slices.DeleteFunc(rest, func(g *grant) bool { return g != next && (g.Gang == "" || g.Gang != next.Gang) })
			liftAll(members, true)
			tasks = append(tasks, members)
		}
		for _, members := range tasks { // A later one may have made an earlier one needless.
			if liftAll(members, false); s.overLimit(at.pending, at.takes).role != nil {
				liftAll(members, true)
				victims = append(victims, members...)
			}
		}
	})
	return victims
}
