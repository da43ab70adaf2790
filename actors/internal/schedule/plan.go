package schedule

import (
	"cmp"
	"slices"
	"time"
)

const (
	// fewArrivals is how many new requests are tried singly. Beyond it, every node is looked at afresh.
	fewArrivals = 512
	// idleRounds bounds how often a Plan goes over the reservations without deciding anything. The next goes on.
	idleRounds = 64
)

// A planner is what has changed since the last Plan, and the work of the one in progress.
type planner struct {
	touched []*node
	// throttled is the last pass in which any class must be tried on every node.
	throttled int
	// due is set if a pass could find anything to do.
	due bool
	// arrivals have yet to be tried on every node, and unchecked for whether they could ever start.
	arrivals, unchecked []*pending

	// passes, walks and actions count those so far.
	passes, walks, actions int
	decisions              []Decision
	most, rounds           int
	// supposals counts those in progress.
	supposals int
	// These are only kept so that inTheWay, review, relocate and walk need not allocate.
	ahead, reviewed []*reservation
	among           []*node
	scope           scope
}

// touch notes that there may be more to do on a node.
func (s *Scheduler) touch(n *node) {
	if s.due = true; !n.touched {
		n.touched, s.touched = true, append(s.touched, n)
	}
}

func (s *Scheduler) touchAll() {
	for _, n := range s.nodes {
		s.touch(n)
	}
}

func (s *Scheduler) takeTouched() []*node {
	touched := s.touched
	for _, n := range touched {
		n.touched = false
	}
	s.touched = nil
	return byIndex(touched)
}

func nodeOrder(a, b *node) int { return cmp.Compare(a.index, b.index) }

func byIndex(nodes []*node) []*node {
	slices.SortFunc(nodes, nodeOrder)
	return slices.Compact(nodes)
}

// Plan returns what can be decided now. If that is most decisions or more, call it
// again. Call it each second too, since time alone ends a node's rest.
func (s *Scheduler) Plan(now time.Time, most int) []Decision {
	s.now, s.most, s.rounds, s.outlook = now, most, 0, outlook{}
	s.refresh()
	s.passTime()
	s.forgetDeclines()
	s.remind()
	impatient := s.refuseImpossible()
	for s.tryArrivals(); s.due && !s.full(); s.tryArrivals() {
		s.pass()
	}
	for _, p := range impatient {
		switch {
		case p.gone:
		case s.full():
			s.unchecked = append(s.unchecked, p)
		default:
			s.refuse(p, s.wouldWait(p))
		}
	}
	decisions := s.decisions
	s.decisions = nil
	return decisions
}

func (s *Scheduler) full() bool {
	return len(s.decisions) >= s.most || s.rounds > idleRounds+2*len(s.decisions)
}

// tryArrivals sees whether the new requests call for a pass, in which they take their turns.
func (s *Scheduler) tryArrivals() {
	arrivals := s.arrivals
	if s.arrivals = nil; len(arrivals) > fewArrivals {
		s.touchAll()
		return
	}
	for _, p := range arrivals {
		if p.gone || p.reservation != nil {
			continue
		}
		if at, act := s.decide(p, s.anywhere(p.class)); act != nil || p.guarantor() != nil {
			if s.throttle(p.class); at.node != nil {
				s.touch(at.node) // Those before it may yet reserve what it would take.
			}
			s.due = true
		}
	}
}

// pass serves three tiers in turn: the requests within a guarantee, those that cannot be
// preempted, and the rest. In each, those with a reservation come before the queue.
func (s *Scheduler) pass() {
	s.passes, s.due = s.passes+1, false

	// A reservation that starts or moves makes room for the others, which come before the queue.
	var nodes []*node
	for again := true; again && !s.full(); again = len(s.touched) > 0 {
		s.rounds++
		s.assignOwners()
		touched := s.takeTouched()
		s.review(touched, guaranteedTier)
		s.serveGuarantees()
		s.review(touched, firmTier)
		nodes = byIndex(append(nodes, touched...))
	}
	s.walk(nodes, false)
	s.review(nodes, preemptibleTier)
	s.walk(nodes, true)

	if s.full() { // The next pass must finish this one.
		for _, n := range nodes {
			s.touch(n)
		}
		for _, c := range s.classList {
			if c.everywhere == s.passes {
				s.throttle(c)
			}
		}
		s.due = true
	}
}

// serveGuarantees starts each role's requests, or reserves for them, for as long as they are within its guarantee.
func (s *Scheduler) serveGuarantees() {
	for _, role := range s.floored {
		s.serveGuarantee(role, false)
		s.serveGuarantee(role, true)
	}
}

// serveGuarantee passes over the preemptible requests, unless it is told to serve them too.
func (s *Scheduler) serveGuarantee(role *account, preemptible bool) {
	left := role.floor.Beyond(role.held.Minus(role.lent.Times(one(!preemptible))).Plus(role.owed))
	open := [2]bool{left.CPUs+left.Mem > 0, left.GPUs > 0}
	for s.walks++; open != [2]bool{} && !s.full(); {
		s.order(s.root)
		p := role.next(s.walks, nil, func(e entry) bool {
			return (preemptible || !e.preemptible) && open[one(e.withGPUs)] && (e.withGPUs || e.withScalars)
		})
		switch {
		case p == nil:
			return
		case s.hopeless(p):
		case !role.hasRoomFor(p):
			open[one(p.withGPUs)] = false // Those behind it must not get ahead of it.
		default:
			s.serve(p)
		}
	}
}

func (s *Scheduler) serve(p *pending) {
	p.owner = p.guarantor()
	if at := s.bestStart(p, s.anywhere(p.class)); at.node != nil {
		s.start(at)
	} else if over := s.overLimit(p, p.amounts); p.impatient || over.cause != nothing && !s.isLent(p, over) {
		p.owner = nil
	} else {
		s.settle(s.reserve(p))
	}
}

// guarantor returns the nearest role whose guarantee has room for a request, or nil.
func (p *pending) guarantor() *account {
	for a := p.ruler; a.parent != nil; a = a.parent {
		if a.hasRoomFor(p) {
			return a
		}
	}
	return nil
}

func (a *account) hasRoomFor(p *pending) bool {
	// If it is preemptible, any such reservation would preempt it as soon as it had started.
	blocked := a.outgrown[one(p.withGPUs)] || p.preemptible && a.outgrown != [2]bool{}
	used := a.held.Plus(a.owed).Plus(p.inAll(p.amounts))
	if !p.preemptible || p.owner == a {
		// If its role's preemptible tasks could cost it its turn, each one's start could call for its own preemption.
		used = used.Minus(a.lent)
	}
	return !blocked && a.covers(p.amounts, used)
}

// walk gives each request of one tier its turn, in fair order.
func (s *Scheduler) walk(touched []*node, preemptible bool) {
	if len(touched) == 0 && s.throttled < s.passes {
		return
	}
	in := s.newScope(touched, preemptible)
	s.walks++
	for in.spent < len(in.classes) && !s.full() {
		s.order(s.root)
		p := s.root.next(s.walks, in, func(e entry) bool { return e.live && s.admits(e, in) })
		if p == nil {
			return
		}
		if at, act := s.decide(p, s.nodesFor(p.class, in)); act != nil {
			if act(s, at); len(p.account.limited) > 0 {
				s.reopen(in, p.account.limited[0])
			}
			if in.scarce {
				s.prune(in)
			}
		} else {
			in.scarce = true
			s.prune(in)
			s.measure(p.class, in)
		}
	}
}

// decide returns what a request's turn comes to among some nodes: an action and its placement, or nil.
func (s *Scheduler) decide(p *pending, among []*node) (placement, func(*Scheduler, placement)) {
	if at := s.bestStart(p, among); at.node != nil {
		return at, (*Scheduler).start
	}
	if p.impatient {
		return p.nowhere(), nil
	}
	if p.isGang() {
		if s.mayReserveGang(p, among) && !s.hopeless(p) {
			return p.nowhere(), (*Scheduler).reserveAnywhere
		}
		return p.nowhere(), nil
	}
	over := s.overLimitLater(p)
	for i := 0; i < len(among) && over.cause == nothing; i++ {
		if s.worthKeeping(p, among[i]) {
			return p.on(among[i]), (*Scheduler).reserveNode
		}
	}
	for _, n := range among {
		if s.couldPreempt(p, n) {
			return p.on(n), (*Scheduler).reserveToPreempt
		}
	}
	if (over.available > 0 || s.isLent(p, over)) && !s.hopeless(p) {
		return p.nowhere(), (*Scheduler).reserveAnywhere
	}
	return p.nowhere(), nil
}

// start grants a request.
func (s *Scheduler) start(at placement) {
	p, grants, decision := at.pending, s.members(at), Decision{Attempt: at.Attempt, Node: at.node.name}
	passed := s.passedBy(at)
	for _, g := range grants {
		if s.choose == nil {
			s.bind(g.node, &offer{g.Request, g.backfilled})
		}
		if s.hold(g); p.isGang() {
			decision.Node, decision.Nodes = "", append(decision.Nodes, g.node.name)
		}
	}
	if !grants[0].amounts.IsZero() {
		s.update(p.account, func(*account) { p.account.past.Served = p.Due })
	}
	s.dequeue(p)
	s.decisions = append(s.decisions, decision)
	s.actions++
	for _, g := range grants {
		for _, r := range g.node.reservations {
			if !r.isGang() { // A gang's is looked at in every pass.
				s.assess(r)
			}
		}
	}
	for _, first := range passed {
		s.notePassed(first)
	}
	for _, g := range grants {
		if s.touch(g.node); s.unshelters(g) {
			s.touchAll()
		}
	}
}

// grantFor returns the grant of a placement that fits, and changes nothing.
func (s *Scheduler) grantFor(at placement, request Request) *grant {
	g := &grant{Grant: Grant{Request: request}, node: at.node, grantedAt: s.now, offered: true, backfilled: s.backfills(at)}
	ahead := at.node.reservations
	if s.obstacle(at, ahead).cause != nothing { // It takes what is kept for others only if it must.
		ahead = s.inTheWay(at)
	}
	if g.UUIDs = s.pickGPUs(at, ahead); s.choose == nil && at.withGPUs {
		g.guess = at.match
	}
	return g
}

// backfills reports whether a placement that fits would not without its time limit.
func (s *Scheduler) backfills(at placement) bool {
	defer at.withoutTimeLimit()()
	return !s.fits(at)
}
