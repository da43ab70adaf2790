package schedule

import (
	"cmp"
	"slices"
)

// keptPart is the part of the nodes that could run a kind, one in this many, beyond which it keeps no more.
const keptPart = 4

// A head is an entry that has left the queue and comes before it, whatever the
// shares. It keeps a node, or room under a limit, or for the moment only its turn.
type head struct {
	// The reservation's ticket is aimed at the node that is kept, if any.
	reservation
	entry *entry
	on    *member
	// prospect is what it has to wait for there.
	prospect score
	// withheld stands idle for it, and withheldBefore for the heads before it.
	withheld, withheldBefore amounts
	// due is set if it must be tried on every node, and overdue if it was pinned for being overtaken.
	due, overdue bool
}

// heads are all that a fleet has pinned.
type heads struct {
	// pinned is in turn, and so is each list in ofNeed.
	pinned []*head
	ofNeed map[need][]*head
	turns  int
	kept   nodeSet
	// withheld sums the heads', and owed the amounts of those that have an owner.
	withheld amounts
	owed     sums
	// overdue has, for each need, the entries that are to be pinned one at a time.
	overdue [][]*entry
}

func newHeads() heads { return heads{ofNeed: map[need][]*head{}, owed: sums{}} }

func byPinning(a, b *head) int { return cmp.Compare(a.entry.turn, b.entry.turn) }

// precedes reports whether an entry must leave the head what it keeps. Within its
// guarantee a role waits behind no other, unless that has evicted for its own.
func (h *head) precedes(e *entry) bool {
	own := h.entry
	switch {
	case e.owner != nil && !own.account.Under(e.owner):
		return own.owner != nil && h.imminent && own.turn < e.turn
	case own.owner != nil && !e.account.Under(own.owner):
		return true
	}
	return own.turn < e.turn
}

// mayKeep reports whether one more entry with the need may keep a node.
func (f *Fleet) mayKeep(n need) bool {
	nodes := n.scope.nodes
	return len(f.ofNeed[n]) == 0 || nodes.shared(f.kept) < nodes.shared(nodes)/keptPart
}

// pin makes an entry of the queue a head. What it asks for counts towards its
// share from now on, so that one user's sweep does not keep every node.
func (f *Fleet) pin(e *entry) *head {
	f.queue.remove(&e.ticket)
	f.turns++
	h := &head{reservation: reservation{ticket: &e.ticket}, entry: e}
	e.head, e.turn, e.fresh, h.withheldBefore = h, f.turns, false, f.withheld
	f.pinned, f.ofNeed[e.need] = append(f.pinned, h), append(f.ofNeed[e.need], h)
	f.keepUnderLimits(h, insert)
	f.countKept(e, e.amounts)
	return h
}

func (f *Fleet) unpin(e *entry) {
	h := e.head
	f.unseat(h)
	f.pinned = remove(f.pinned, h, byPinning)
	if f.ofNeed[e.need] = remove(f.ofNeed[e.need], h, byPinning); len(f.ofNeed[e.need]) == 0 {
		delete(f.ofNeed, e.need)
	}
	f.keepUnderLimits(h, remove)
	f.countKept(e, e.amounts.Negated())
	e.head, e.turn, e.owner, e.overtaken = nil, unpinned, nil, 0
	// Another may now keep a node.
	for i := range e.scope.nodes.and(f.candidates(&e.need)) {
		if !f.kept.has(i) && (f.members[i].idleGPUs > 0 || !e.withGPUs) {
			f.forQueue.nodes = f.forQueue.nodes.with(i, true)
		}
	}
}

func (f *Fleet) countKept(e *entry, change amounts) {
	f.queue.kept.add(e.account, change)
	f.queue.reorder(e.account)
	if e.owner != nil {
		f.owed.add(e.account, change)
	}
}

// requeue sends a head back to its place in the queue.
func (f *Fleet) requeue(e *entry) {
	f.loosen(e.account)
	f.unpin(e)
	f.line(e)
}

// displace requeues the heads that a new entry comes before by its user's own order.
func (f *Fleet) displace(e *entry) {
	if f.queue.kept[e.account].IsZero() {
		return
	}
	for _, h := range slices.Clone(f.pinned) {
		if old := h.entry; old.account == e.account && old.withGPUs == e.withGPUs && byTurn(&e.ticket, &old.ticket) < 0 && old.scope.nodes.shared(e.scope.nodes) > 0 {
			f.requeue(old)
		}
	}
}

// overtake notes that an entry starts on a node ahead of the first of its roles.
// That raises their shares, so enough of it would keep those from their turn for ever.
func (f *Fleet) overtake(e *entry, m *member) {
	for _, first := range f.queue.overtakenBy(&e.ticket) {
		if first.withGPUs != e.withGPUs || !first.scope.nodes.has(m.index) {
			continue
		}
		if first.overtaken++; first.overtaken != patience {
			continue
		}
		at := slices.IndexFunc(f.overdue, func(line []*entry) bool { return line[0].need == first.need })
		if at < 0 {
			at, f.overdue = len(f.overdue), append(f.overdue, nil)
		}
		f.overdue[at] = append(f.overdue[at], f.waiting[first.Attempt.Task])
	}
}

// pinOverdue sees that each need with overdue entries has one of them pinned, and reports whether it pinned any.
func (f *Fleet) pinOverdue() (pinned bool) {
	for i, line := range f.overdue {
		for ; len(line) > 0; line = line[1:] {
			e := line[0]
			if !e.waits || e.overtaken < patience {
				continue
			}
			if e.head == nil && !f.hopeless(e) {
				h := f.pin(e)
				h.due, h.overdue, pinned = true, true, true
			}
			if e.head != nil && e.head.overdue {
				break
			}
			e.overtaken = 0
		}
		f.overdue[i] = line
	}
	f.overdue = slices.DeleteFunc(f.overdue, func(line []*entry) bool { return len(line) == 0 })
	return pinned
}

// tendHeads gives the news to the heads within their guarantees, serves the rest of
// the guarantees from the queue, and then gives it to the other heads.
func (f *Fleet) tendHeads() {
	f.assignOwners()
	changed := f.forHeads
	f.forHeads, f.forQueue = news{}, f.forQueue.plus(changed)
	pinned := slices.Clone(f.pinned)
	for _, h := range pinned {
		if h.entry.owner != nil && !f.full() {
			f.tend(h, changed)
		}
	}
	f.serveGuarantees()
	var withheld amounts
	for _, h := range pinned {
		if h.withheldBefore = withheld; h.entry.head == h && h.entry.owner == nil && !f.full() {
			f.tend(h, changed)
		}
		withheld = withheld.Plus(h.withheld)
	}
	if f.full() {
		f.forHeads = f.forHeads.plus(changed)
	}
}

func (f *Fleet) assignOwners() {
	clear(f.owed)
	for _, h := range f.pinned {
		e := h.entry
		if owner := f.ownerOf(e); owner != e.owner {
			e.owner, h.due = owner, true
			if f.loosen(e.account); h.on != nil {
				f.stir(h.on)
			}
		}
		if e.owner != nil {
			f.owed.add(e.account, e.amounts)
		}
	}
}

// tend starts a head if the news lets it, and otherwise sees to what it keeps.
func (f *Fleet) tend(h *head, changed news) {
	e, among := h.entry, changed.nodes
	due := h.due || slices.ContainsFunc(changed.roles, e.account.Under)
	if h.due = false; due {
		among = f.ready
	} else if h.limiting != nil {
		return
	}
	if at := f.bestOpening(e, among); at.on != nil {
		if h.limiting != nil || e.scope.all || !h.start.IsZero() {
			defer f.loosen(e.account) // It may have kept more than it takes.
		}
		f.offer(e, at)
		return
	}
	here := h.on != nil && changed.nodes.has(h.on.index)
	if (due || here || h.on == nil) && f.hopeless(e) {
		f.requeue(e)
		return
	}
	if (due || here) && h.on != nil && !f.couldStart(e, h.on) {
		f.unseat(h)
		due, here, among = true, false, f.ready
	}
	start, limiting := h.start, h.limiting
	if h.on == nil && due {
		// Once it has a node it stays there, though what passed it may fill its limit for a while.
		if found := f.limitObstacle(e, e.amounts); found.cause != nothing {
			f.awaitLimit(h, found)
		} else {
			h.reservation = reservation{ticket: &e.ticket}
		}
	}
	if here || due && h.on != nil {
		f.keep(h, h.on)
	}
	// Only those with most to gain look for a better node, which is costly.
	if h.limiting == nil && !h.imminent && (h.on == nil || e.owner != nil || f.ofNeed[e.need][0] == h) {
		f.seat(h, among)
	}
	if h.limiting != limiting || !h.start.Equal(start) && h.start.After(f.now) {
		f.loosen(e.account)
	}
}
