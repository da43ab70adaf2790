package schedule

import (
	"slices"
	"time"
)

// A scope is where one walk looks. A request that could do nothing in the last pass can do
// something now only on a node that has been touched, unless its class has been throttled.
type scope struct {
	preemptible bool
	// scarce is set once a request has found nothing. Until then, the filters are not worth measuring.
	scarce bool
	// prunedAt is how many actions there had been when the nodes were last pruned.
	prunedAt int
	// probe stands in for a class's smallest request.
	probe pending
	// Of the classes, the first so many are spent, and the rest may have a request for
	// which there is something to do. shortest is the least stay of any.
	spent    int
	classes  []*class
	shortest time.Duration
	// open is the part of touched that has an opening, and allOpen that of all the nodes.
	touched, open, allOpen []*node
}

func (s *Scheduler) newScope(touched []*node, preemptible bool) *scope {
	in := &s.scope
	*in = scope{
		preemptible: preemptible, prunedAt: -1, shortest: forever, touched: touched,
		classes: in.classes[:0], open: append(in.open[:0], touched...), allOpen: append(in.allOpen[:0], s.loose...),
	}
	for _, c := range s.classList {
		if c.setLive(c.preemptible == preemptible && !s.awaitsFullNode(c)); c.live {
			in.classes, in.shortest = append(in.classes, c), min(in.shortest, c.least.stay)
		}
	}
	s.prune(in)
	return in
}

// awaitsFullNode is true of most classes in a busy fleet, since each task that is preempted waits for its own node.
func (s *Scheduler) awaitsFullNode(c *class) bool {
	return c.only != nil && c.only.loose == 0 && !c.limited && s.needsOpening(c)
}

// prune drops the nodes that have no opening left, and the classes that are spent, as far as one that is not.
func (s *Scheduler) prune(in *scope) {
	if in.prunedAt != s.actions {
		closed := func(n *node) bool { return n.loose == 0 || !in.hasOpening(n, s.now) }
		in.prunedAt, in.open, in.allOpen = s.actions, slices.DeleteFunc(in.open, closed), slices.DeleteFunc(in.allOpen, closed)
	}
	for ; in.spent < len(in.classes); in.spent++ {
		if c := in.classes[in.spent]; c.size > 0 && (c.limited || len(s.nodesFor(c, in)) > 0) {
			if s.measure(c, in); c.admitsAny() {
				break
			}
		}
	}
}

// reopen forgets what was measured of the classes under a limit that has less room, since more of their requests may now reserve that.
func (s *Scheduler) reopen(in *scope, role *account) {
	for _, c := range s.classList {
		if c.limited && c.pass == s.passes && c.preemptible == in.preemptible && c.ruler.under(role) {
			c.setLive(true)
			c.pass, in.classes = 0, append(in.classes, c)
		}
	}
}

// hasOpening reports whether a node has a GPU that any request of the walk could take, preempt for or reserve.
func (in *scope) hasOpening(n *node, now time.Time) bool {
	for place := range n.slots {
		keeps := func(r *reservation) bool {
			return r.tier() != preemptibleTier && r.match.has(place) && r.window(now) < in.shortest
		}
		if at := &n.slots[place]; in.preemptible && at.load < unit || !in.preemptible && at.loose && !slices.ContainsFunc(n.reservations, keeps) {
			return true
		}
	}
	return false
}

// nodesFor returns the nodes on which a class is to be tried.
func (s *Scheduler) nodesFor(c *class, in *scope) []*node {
	touched, all := in.open, in.allOpen
	if !s.needsOpening(c) {
		touched, all = in.touched, s.nodes
	}
	if c.everywhere >= s.passes {
		touched = all
	}
	if len(c.pool.nodes) < len(touched) {
		return c.pool.nodes
	}
	return touched
}

// anywhere returns nodes among which are all that a class could start or preempt on.
func (s *Scheduler) anywhere(c *class) []*node {
	if s.needsOpening(c) && len(s.loose) < len(c.pool.nodes) {
		return s.loose
	}
	return c.pool.nodes
}

// needsOpening reports whether a class can do nothing on a node that has no loose GPU.
func (s *Scheduler) needsOpening(c *class) bool { return c.withGPUs && !c.nested && !s.cpusAtStake(c) }

func (s *Scheduler) throttle(c *class) { c.everywhere, s.throttled = s.passes+1, s.passes+1 }

func (s *Scheduler) throttleAll(which func(*class) bool) {
	for _, c := range s.classList {
		if c.size > 0 && which(c) {
			s.throttle(c)
			s.due = true
		}
	}
}

// ease notes that there may be more room under the limits above an account.
func (s *Scheduler) ease(a *account) {
	for _, role := range a.limited {
		for _, c := range role.heldBack {
			s.throttle(c)
			s.due, c.heldBy = true, without(c.heldBy, role)
		}
		role.heldBack = role.heldBack[:0]
	}
}
