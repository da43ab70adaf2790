package schedule

import (
	"cmp"
	"slices"
	"time"
)

// A Grant is what an attempt holds on a node.
type Grant struct {
	// Stopping is set if it is on its way out, so that no other is preempted in its stead.
	Stopping bool
	Request
	UUIDs []string
	// StartedAt is zero until it has been launched.
	StartedAt time.Time
}

// A grant is a Grant in the scheduler's accounts. Here, as in a node and a pending, what a supposal reads comes first, so that it shares cache lines.
type grant struct {
	node *node
	// hold works these out. places are those of its GPUs that are in the inventory.
	account            *account
	amounts            amounts
	places             []int
	ends               time.Time
	preemptible, timed bool
	// lifted is set only within a supposal.
	lifted bool

	Grant
	// charged is what amounts counts for in its user's share.
	charged   amounts
	grantedAt time.Time
	// offered is set until its node has taken it up, and listed if the node's last report had it.
	offered, listed bool
	// backfilled is set if it could start only because its time limit would end it in time.
	backfilled bool
	// guess is set while its UUIDs are not the node's word.
	guess *match
	// preempted says why it must stop, which its node was last told at toldAt.
	preempted string
	toldAt    time.Time
}

func olderFirst(a, b *grant) int { return byAge(&a.Request, &b.Request) }

func byEnd(a, b *grant) int {
	if order := a.ends.Compare(b.ends); order != 0 {
		return order
	}
	return olderFirst(a, b)
}

// hold enters a grant on its node and in every account.
func (s *Scheduler) hold(g *grant) {
	n, count := g.node, len(g.UUIDs)
	if g.guess != nil {
		count, n.guessed = g.guess.count, append(n.guessed, g)
	}
	g.account, g.preemptible, g.amounts = s.join(g.Request), g.Spec.GetPreemptible(), g.scalars()
	g.timed, g.ends = g.timeLimit() < forever, cmp.Or(g.StartedAt, g.grantedAt).Add(g.timeLimit())
	g.amounts.GPUs = int64(count) * cmp.Or(g.gpuShare(), unit)
	n.grants[g.Attempt] = g
	s.granted[g.Attempt]++
	if g.preempted != "" {
		s.preempted = append(s.preempted, g)
	}
	if g.amounts.IsZero() {
		return
	}
	n.holders = insert(n.holders, g, byEnd)
	for _, role := range g.account.limited {
		role.grants = insert(role.grants, g, byEnd)
	}
	g.places = n.placesOf(g.UUIDs)
	s.occupy(g, g.account, 1)
	s.setCharge(g, g.amounts)
	s.chargeSharers(g)
	s.summarize(n)
}

// release undoes hold.
func (s *Scheduler) release(g *grant) {
	n := g.node
	delete(n.grants, g.Attempt)
	if s.granted[g.Attempt]--; s.granted[g.Attempt] == 0 {
		delete(s.granted, g.Attempt)
	}
	if n.guessed = without(n.guessed, g); g.preempted != "" {
		s.preempted = without(s.preempted, g)
	}
	if !g.amounts.IsZero() {
		n.holders = remove(n.holders, g, byEnd)
		for _, role := range g.account.limited {
			role.grants = remove(role.grants, g, byEnd)
		}
		s.ease(g.account)
		s.occupy(g, g.account, -1)
		s.setCharge(g, amounts{})
		s.chargeSharers(g)
		s.summarize(n)
	}
	s.leave(g.account)
}

// revise changes a grant, and keeps every account and order true.
func (s *Scheduler) revise(g *grant, change func()) {
	s.drop(g)
	change()
	s.hold(g)
}

// drop is release for a grant that has gone, and whose room others may want.
func (s *Scheduler) drop(g *grant) {
	s.release(g)
	s.touch(g.node)
}

func (s *Scheduler) setCharge(g *grant, charged amounts) {
	s.charge(g.account, charged.Minus(g.charged))
	g.charged = charged
}

// chargeSharers divides all of the GPU that a grant shares among its holders, since
// what they leave of it is of no use to a task that needs a whole one.
func (s *Scheduler) chargeSharers(g *grant) {
	if g.gpuShare() == 0 || len(g.places) == 0 {
		return
	}
	holders, sum := g.node.slots[g.places[0]].holders, int64(0)
	for _, holder := range holders {
		sum += holder.amounts.GPUs
	}
	for _, holder := range holders {
		charged := holder.amounts
		charged.GPUs = charged.GPUs * unit / sum
		s.setCharge(holder, charged)
	}
}

// occupy counts a grant in all that decides whether another fits, from an account up. A sign of -1 undoes that.
func (s *Scheduler) occupy(g *grant, from *account, sign int64) {
	n, change := g.node, g.amounts.Times(sign)
	n.used = n.used.Plus(change)
	for a := from; a != nil; a = a.parent {
		if a.held = a.held.Plus(change); !g.Stopping {
			a.staying = a.staying.Plus(change)
		}
		if g.preemptible {
			a.lent = a.lent.Plus(change)
		}
	}
	change.GPUs = 0
	s.useFloors(g, g, change)
	for _, place := range g.places {
		at, load := &n.slots[place], min(g.amounts.GPUs, unit)
		if load < unit && n.exclusive(place) {
			load = unit
		}
		s.useSlot(g, at, -unit)
		if at.load += sign * load; sign > 0 {
			at.holders = insert(at.holders, g, olderFirst)
		} else {
			at.holders = without(at.holders, g)
		}
		s.useSlot(g, at, unit)
	}
}

// useSlot counts a GPU whole against its oldest holder's floors, even if it is
// shared, since the rest of it is of no use to a role that is owed a GPU.
func (s *Scheduler) useSlot(moving *grant, at *slot, change int64) {
	if len(at.holders) > 0 && (moving.node.reserved != nil || len(s.floored) > 0 && !moving.preemptible) {
		s.useFloors(at.holders[0], at.firm(), amounts{GPUs: change})
	}
}

// useFloors counts a change against what the node reserves for roles, which binds any
// holder, and against the guarantees, which bind only one that cannot be preempted.
func (s *Scheduler) useFloors(holder, firm *grant, change amounts) {
	if n := holder.node; n.reserved != nil {
		n.reserved.Of(holder.account.ruler.name).Use(change)
	}
	if len(s.floored) > 0 && firm != nil && !firm.preemptible {
		firm.account.ruler.guarantee.Use(change)
	}
}

// suppose lets think lift grants off a node to see what would fit, and then puts them back.
func (s *Scheduler) suppose(n *node, think func()) {
	n.supposing, s.supposals = true, s.supposals+1
	think()
	n.supposing, s.supposals = false, s.supposals-1
	for _, g := range n.holders {
		s.lift(g, false)
	}
}

func (s *Scheduler) lift(g *grant, lifted bool) {
	if g.lifted != lifted {
		g.lifted = lifted
		s.occupy(g, g.account.ruler, 1-2*one(lifted)) // No rule looks at the accounts below that.
	}
}

// inDoubt reports whether a wrong guess at some grant's GPUs could matter to a match. It
// cannot where each of those grants could take all of the same GPUs, or none of them.
func (n *node) inDoubt(m *match) bool {
	return slices.ContainsFunc(n.guessed, func(g *grant) bool { return g.guess.overlaps(m) && !slices.Equal(g.guess.eligible, m.eligible) })
}
