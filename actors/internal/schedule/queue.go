package schedule

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// A pending is a request that waits, in the queue or with a reservation.
type pending struct {
	*class
	account     *account
	reservation *reservation
	// owner is the nearest role within whose guarantee it is being served.
	owner *account
	// amounts is the least that it would hold, and stay for how long at most.
	amounts amounts
	stay    time.Duration
	// priority is the spec's, which is too far away in memory to order a long queue by.
	priority int32
	// gone is set once it has ceased to wait.
	gone bool
	Request
	// passed counts the tasks of its role that started while it was the role's first.
	passed int
}

// A line is an account's part of the queue. A walk of the tree from the left meets the requests in turn.
type line struct {
	// The walk with this number has passed so many of its entries, or all below it if finished is set.
	walk     int
	finished bool
	walked   [2]int
	// Only a user has entries, which are in turn: those that cannot be preempted, and then the rest.
	entries [2][]entry
	// children have something queued, and are in fair order. Those that have
	// changed are in unrated instead, with isUnrated set, until order is called.
	children, unrated []*account
	isUnrated         bool
	// size and wanted sum all that is queued below it.
	size   int
	wanted amounts
	standing
}

// An entry repeats its request's class, so that a walk passes over most without reading them.
type entry struct {
	*class
	pending *pending
}

// byTurn orders those of one user's requests that are alike in being preemptible or not.
func byTurn(a, b *pending) int {
	if a.priority != b.priority {
		return cmp.Compare(b.priority, a.priority)
	}
	return byAge(&a.Request, &b.Request)
}

func (s *Scheduler) newPending(request Request) *pending {
	p := &pending{Request: request, account: s.join(request), priority: request.Spec.GetPriority()}
	p.class, p.amounts, p.stay = s.enterClass(request, p.account), request.scalars(), request.longestStay()
	p.amounts.GPUs = p.pool.leastGPUs()
	return p
}

// forget undoes newPending.
func (s *Scheduler) forget(p *pending) {
	s.leaveClass(p.class)
	s.leave(p.account)
}

func (s *Scheduler) enqueue(request Request) *pending {
	p := s.newPending(request)
	s.queued[p.Attempt.Task], s.unchecked = p, append(s.unchecked, p)
	if s.rivals += int(one(p.isRival())); p.isRival() && s.rivals == 1 {
		s.throttleAll(s.cpusAtStake)
	}
	s.lineUp(p)
	return p
}

func (s *Scheduler) dequeue(p *pending) {
	if p.reservation != nil {
		s.unreserve(p.reservation)
	} else {
		s.stepOut(p)
	}
	delete(s.queued, p.Attempt.Task)
	s.rivals -= int(one(p.isRival()))
	p.gone = true
	s.forget(p)
}

// amend replaces a request that waits. Its turn was won for what it then asked for,
// so it keeps a reservation only if it asks for no more, and no less urgently.
func (s *Scheduler) amend(old *pending, request Request) {
	var was reservation
	if old.reservation != nil {
		was = *old.reservation
	}
	s.dequeue(old)
	p := s.enqueue(request)
	if p.priority > old.priority {
		s.displace(p)
	}
	if !p.within(old) {
		return
	}
	if p.passed = old.passed; was.pending != nil {
		s.restore(p, was.turn, was.saved())
		s.touchAll()
	}
}

func (p *pending) within(other *pending) bool {
	key := p.pool.poolKey
	key.count, key.share = other.pool.count, other.pool.share
	return key == other.pool.poolKey && p.account.name == other.account.name && p.priority >= other.priority && p.amounts.Beyond(other.amounts).IsZero()
}

// lineUp puts a request in its place in the queue, to be tried on every node.
func (s *Scheduler) lineUp(p *pending) {
	entries := &p.account.entries[one(p.preemptible)]
	*entries = slices.Insert(*entries, p.position(), entry{p.class, p})
	p.class.count(p, 1)
	s.arrivals = append(s.arrivals, p)
	s.count(p.account, 1, p.inAll(p.amounts))
}

func (s *Scheduler) stepOut(p *pending) {
	user, part, at := p.account, one(p.preemptible), p.position()
	if user.entries[part] = removeAt(user.entries[part], at); at < user.walked[part] {
		user.walked[part]--
	}
	p.class.count(p, -1)
	s.count(user, -1, p.inAll(p.amounts).Times(-1))
}

// position is within its part of its user's entries.
func (p *pending) position() int {
	entries, walked := p.account.entries[one(p.preemptible)], p.account.walked[one(p.preemptible)]
	// Most join at the back, and leave where a walk has found them.
	if last := len(entries) - 1; walked > 0 && walked-1 <= last && entries[walked-1].pending == p {
		return walked - 1
	} else if last < 0 || byTurn(entries[last].pending, p) < 0 {
		return last + 1
	}
	at, _ := slices.BinarySearchFunc(entries, p, func(e entry, p *pending) int { return byTurn(e.pending, p) })
	return at
}

func (s *Scheduler) count(user *account, requests int, wanted amounts) {
	s.root.size += requests
	s.update(user, func(a *account) { a.size, a.wanted = a.size+requests, a.wanted.Plus(wanted) })
}

// update changes an account and those above it. They are rated once for any number of changes, by order.
func (s *Scheduler) update(a *account, change func(*account)) {
	s.outlook = outlook{}
	for ; a.parent != nil; a = a.parent {
		if !a.isUnrated && a.size > 0 {
			a.parent.children = remove(a.parent.children, a, byFairness)
		}
		if change(a); !a.isUnrated {
			a.isUnrated, a.parent.unrated = true, append(a.parent.unrated, a)
		}
	}
}

// order puts what has changed below an account back among its siblings. It must come before any look at the queue.
func (s *Scheduler) order(a *account) {
	for _, child := range a.unrated {
		s.order(child)
		if child.isUnrated = false; child.size > 0 {
			s.rate(child)
			a.children = insert(a.children, child, byFairness)
		}
	}
	clear(a.unrated)
	a.unrated = a.unrated[:0]
}

// next returns the first request below an account that the walk has yet to pass, and that is wanted, or nil.
// It starts from the top each time, since each grant changes the order. A scope, if there is one, only speeds it up.
func (a *account) next(walk int, in *scope, wanted func(entry) bool) *pending {
	if a.walk != walk {
		a.walk, a.walked, a.finished = walk, [2]int{}, false
	}
	if a.finished = in != nil && !a.rulerBelow && a.ruler.live == 0; a.finished {
		return nil
	}
	for part, entries := range a.entries {
		if in != nil && in.preemptible != (part == 1) {
			continue
		}
		if i := slices.IndexFunc(entries[a.walked[part]:], wanted); i >= 0 {
			a.walked[part] += i + 1
			return entries[a.walked[part]-1].pending
		}
		a.walked[part] = len(entries)
	}
	for _, child := range a.children {
		if child.walk == walk && child.finished {
			continue
		}
		if p := child.next(walk, in, wanted); p != nil {
			return p
		}
	}
	a.finished = true
	return nil
}

// nth is a user's request in that place.
func (a *account) nth(place int) *pending {
	if firm := len(a.entries[0]); place >= firm {
		return a.entries[1][place-firm].pending
	}
	return a.entries[0][place].pending
}

// front is the first request below an account that has any.
func (a *account) front() *pending {
	for len(a.children) > 0 {
		a = a.children[0]
	}
	return a.nth(0)
}

func (s *Scheduler) oldestFirst() []*pending {
	return slices.SortedFunc(maps.Values(s.queued), func(a, b *pending) int { return byAge(&a.Request, &b.Request) })
}
