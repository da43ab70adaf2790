package schedule

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// remindEvery is how often a preemption is repeated until its task has let go.
const remindEvery = 10 * time.Second

// outranks reports whether a request may take the place of a preemptible grant. One that is itself
// preemptible does only for its guarantee, or two such could preempt each other by turns.
func (p *pending) outranks(g *grant) bool {
	return !p.preemptible || p.owner != nil && !g.account.under(p.owner)
}

// sheltered reports whether a grant is within a guarantee that a request has no part in.
func (g *grant) sheltered(p *pending) bool {
	for a := g.account.ruler; !p.account.under(a); a = a.parent {
		if a.covers(g.amounts, a.staying) {
			return true
		}
	}
	return false
}

// spares reports whether a placement must leave a grant alone. To end one that a reservation
// before it has to wait for would bring that forward, and close the gap that it was to backfill.
func (at placement) spares(g *grant) bool {
	awaits := func(r *reservation) bool {
		return !g.ends.After(r.start) && r.binds(at.pending) && g.sheltered(r.pending)
	}
	return g.sheltered(at.pending) || at.stay < forever && slices.ContainsFunc(at.node.reservations, awaits)
}

// unshelters reports whether a new grant may have put more of its role's preemptible tasks on some node beyond the guarantee.
func (s *Scheduler) unshelters(g *grant) bool {
	for a := g.account.ruler; a.parent != nil; a = a.parent {
		if !a.lent.IsZero() && !a.floor.IsZero() && !a.covers(g.amounts, a.staying) && a.covers(g.amounts, a.staying.Minus(g.amounts).Minus(a.lent.Min(s.largest))) {
			return true
		}
	}
	return false
}

// candidates lists the grants that a placement might preempt: the smallest first, and of those the youngest. A gang's member takes the rest with it.
func (s *Scheduler) candidates(at placement) (found []*grant) {
	for _, g := range at.node.holders {
		if g.preemptible && !g.lifted && at.outranks(g) {
			found = append(found, g)
		}
	}
	slices.SortFunc(found, func(a, b *grant) int {
		return cmp.Or(cmp.Compare(a.amounts.GPUs, b.amounts.GPUs), cmp.Compare(a.Spec.GetNodes(), b.Spec.GetNodes()),
			b.grantedAt.Compare(a.grantedAt), olderFirst(b, a))
	})
	return found
}

func (s *Scheduler) liftStopping(n *node) {
	for _, g := range n.holders {
		if g.Stopping {
			s.lift(g, true)
		}
	}
}

// liftPreemptible lifts all that a placement could preempt, the largest first.
func (s *Scheduler) liftPreemptible(at placement) {
	s.liftStopping(at.node)
	for _, g := range slices.Backward(s.candidates(at)) {
		if !at.spares(g) {
			s.lift(g, true)
		}
	}
}

// mayClear is false if a node would lack a request's GPUs even with all gone that is stopping or preemptible.
func (n *node) mayClear(p *pending) bool {
	if n.clearedIdle > 0 {
		return int64(n.clearedIdle)*unit >= p.amounts.GPUs
	}
	return !p.withGPUs || n.clearedSlack >= p.amounts.GPUs && slices.Contains(n.sharers, p.ruler.gpuFloor)
}

// mayYield reports whether preemption could leave a node with a request's count of GPUs.
func (n *node) mayYield(p *pending) bool {
	return n.lends && int64(n.loose)*unit >= p.amounts.GPUs && n.mayClear(p)
}

// mayPreempt is a quick test, which passes every node on which a request could preempt.
func (s *Scheduler) mayPreempt(p *pending, n *node) bool {
	if !n.mayYield(p) || p.tier() == preemptibleTier || !p.mayGo(n) {
		return false
	}
	over := s.overLimit(p, p.amounts).role
	return over == nil || slices.ContainsFunc(n.holders, func(g *grant) bool { return (g.preemptible || g.Stopping) && g.account.under(over) })
}

// couldPreempt reports whether preemption would let a request start on a node.
func (s *Scheduler) couldPreempt(p *pending, n *node) (could bool) {
	if !s.mayPreempt(p, n) {
		return false
	}
	s.suppose(n, func() {
		s.liftPreemptible(p.on(n))
		could = s.fits(p.on(n))
	})
	return could && s.couldStart(p, n)
}

// preempt stops the fewest grants that will let a placement start, beside those that are stopping already.
func (s *Scheduler) preempt(at placement) {
	var victims []*grant
	s.suppose(at.node, func() {
		s.liftStopping(at.node)
		victims = s.fewest(at)
	})
	s.stop(victims, at)
}

func (s *Scheduler) stop(victims []*grant, at placement) {
	why := fmt.Sprintf("task %s, which is not preemptible, can now start", at.Attempt.Task)
	if at.owner != nil {
		why = fmt.Sprintf("role %s needs what it is guaranteed, for task %s", at.role(), at.Attempt.Task)
	}
	for _, g := range victims {
		s.revise(g, func() { g.Stopping, g.preempted = true, why })
		s.tell(g)
	}
}

// fewest lifts the largest candidates until any one more will do, and then the first such.
func (s *Scheduler) fewest(at placement) (victims []*grant) {
	suffices := func(g *grant) bool {
		defer s.lift(g, false)
		s.lift(g, true)
		return s.fits(at)
	}
	for !s.fits(at) {
		rest := slices.DeleteFunc(s.candidates(at), at.spares)
		if len(rest) == 0 {
			return nil
		}
		next := rest[len(rest)-1]
		if i := slices.IndexFunc(rest, suffices); i >= 0 {
			next = rest[i]
		}
		s.lift(next, true)
		victims = append(victims, next)
	}
	// Some may have held nothing that it lacks.
	return slices.DeleteFunc(victims, func(g *grant) bool {
		s.lift(g, false)
		s.lift(g, !s.fits(at))
		return !g.lifted
	})
}

func (s *Scheduler) tell(g *grant) {
	g.toldAt, s.decisions = s.now, append(s.decisions, Decision{Attempt: g.Attempt, Node: g.node.name, Evict: g.preempted})
}

func (s *Scheduler) remind() {
	for _, g := range s.preempted {
		if s.now.Sub(g.toldAt).Abs() >= remindEvery {
			s.tell(g)
		}
	}
}
