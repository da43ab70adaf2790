package schedule

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth/berth/actors/internal/roletree"
)

// A sweep walks the queue in fair order, and starts again after each thing that it
// does. Room only shrinks meanwhile, so what it has passed by once is spent.
type sweep struct {
	*Fleet
	number int
	// changed are the nodes on which every ticket is to be tried.
	changed nodeSet
	// everywhere has the reaches over all nodes, as they come to be needed.
	everywhere map[*kind]*reach
	// serving is the role whose guarantee is being served, if any.
	serving *account
	reaches []*reach
	// stack has the hopes of each group on the way down.
	stack []hope
}

// marks are the last sweeps in which a group was spent, had something below it to be
// tried on every node, and was itself to be.
type marks struct{ spent, leads, stirred int }

// A reach is the most that a ticket of one kind could ask for and still start on,
// or keep, any of some nodes. It lets a sweep pass by most tickets unseen.
type reach struct {
	kind  *kind
	among nodeSet
	// open is for any role, and privileged for one that has a reservation.
	open, privileged ceiling
	// keeps is set if it could keep a node, and joins if it could share a GPU that is in use.
	keeps, joins bool
	// A share joins only those under its own floor. floors has theirs, and nil for a GPU that is idle.
	floors []*account
	// window is the longest stay that could be backfilled.
	window time.Duration
	// witness is the last node that added to it, or nil if none did.
	witness *member
}

type ceiling struct {
	amounts amounts
	// stay is 0 if nothing fits.
	stay time.Duration
}

var noCeiling = ceiling{unlimited, forever}

func (c ceiling) admits(wanted amounts, stay time.Duration) bool {
	return stay <= c.stay && wanted[roletree.CPUs] <= c.amounts[roletree.CPUs] && wanted[roletree.Mem] <= c.amounts[roletree.Mem]
}

func (c ceiling) raised(room amounts, stay time.Duration) ceiling {
	return ceiling{c.amounts.Max(room), max(c.stay, stay)}
}

// A hope is a reach, under the ceiling that a group's limits and the guarantees set.
type hope struct {
	*reach
	ceiling
	isPrivileged bool
}

func (h *hope) admits(wanted amounts, stay time.Duration) bool {
	return h.ceiling.admits(wanted, stay) && (h.open.admits(wanted, stay) || h.isPrivileged && h.privileged.admits(wanted, stay))
}

func (f *Fleet) newSweep() *sweep {
	f.sweeps++
	return &sweep{Fleet: f, number: f.sweeps}
}

// sweepQueue tries every ticket where there is news, and the fresh ones everywhere.
func (f *Fleet) sweepQueue() {
	f.fresh = slices.DeleteFunc(f.fresh, func(e *entry) bool { return !e.fresh })
	if len(f.fresh) > mostFresh || slices.Contains(f.forQueue.roles, f.tree.Root()) {
		f.forQueue = news{nodes: f.forQueue.nodes.plus(f.ready)}
		for _, e := range f.fresh {
			e.fresh = false
		}
		f.fresh = nil
	}
	s, changed := f.newSweep(), f.forQueue
	f.forQueue, s.changed = news{}, changed.nodes
	for _, e := range f.fresh {
		s.lead(e.account)
	}
	for _, role := range changed.roles {
		if g := f.queue.groups[role]; g != nil {
			g.stirred = s.number
			s.lead(role)
		}
	}
	if root := f.queue.groups[f.tree.Root()]; root != nil && !s.changed.empty() {
		for k := range root.kinds {
			if r := s.measure(reach{kind: k, among: s.changed}); r.witness != nil {
				s.reaches = append(s.reaches, new(r))
			}
		}
	}
	if s.run(f.tree.Root()); f.full() {
		f.forQueue = f.forQueue.plus(changed)
	}
}

func (s *sweep) lead(a *account) {
	for ; a != nil; a = a.Parent() {
		s.queue.groups[a].leads = s.number
	}
}

// serveGuarantees starts or pins each role's tickets for as long as they are within its guarantee.
func (f *Fleet) serveGuarantees() {
	for _, role := range f.floored {
		g, left := f.queue.groups[role], floor(role).Beyond(role.Held().Plus(f.owed[role]))
		if g == nil || left.IsZero() {
			continue
		}
		s := f.newSweep()
		s.serving = role
		for k := range g.kinds {
			// A task with GPUs is judged by them alone.
			if k.withGPUs && left[roletree.GPUs] > 0 || !k.withGPUs && left[roletree.CPUs]+left[roletree.Mem] > 0 {
				if !k.scope.nodes.empty() {
					s.reaches = append(s.reaches, &reach{kind: k, among: f.ready, open: noCeiling, keeps: true})
				}
			}
		}
		s.run(role)
	}
}

func (s *sweep) run(top *account) {
	for acted := true; acted && !s.full() && s.queue.groups[top] != nil; {
		if s.visitFront(s.queue.groups[top]) {
			continue
		}
		s.stack = s.stack[:0]
		for _, r := range s.reaches {
			s.stack = append(s.stack, hope{r, noCeiling, true})
		}
		acted = s.walk(s.queue.groups[top], s.stack)
	}
}

// visitFront is a walk that goes no further than the first ticket, and so carries only
// its kind's hope. While there is plenty of room, no other walk is needed.
func (s *sweep) visitFront(g *group) bool {
	path := append(make([]*group, 0, 8), g)
	for ; len(g.children) > 0; path = append(path, g) {
		next := slices.IndexFunc(g.children, func(child *group) bool { return child.spent != s.number })
		if next < 0 || g.stirred == s.number {
			return false
		}
		g = g.children[next]
	}
	first := g.lanes[0]
	own := slices.IndexFunc(s.reaches, func(r *reach) bool { return r.kind == first.kind })
	if own < 0 || g.leads == s.number || first.spent == s.number {
		return false
	}
	s.stack = append(s.stack[:0], hope{s.reaches[own], noCeiling, true})
	hopes, t := s.stack, first.tickets[0]
	for _, g := range path {
		hopes = s.narrow(g, hopes)
	}
	return len(hopes) > 0 && hopes[0].admits(t.amounts, t.stay) && s.visit(s.waiting[t.Attempt.Task], hopes[0].among)
}

// measure works a reach out afresh.
func (s *sweep) measure(old reach) reach {
	k := old.kind
	r := reach{kind: k, among: old.among}
	if len(k.stays) == 0 {
		return r
	}
	var least *entry
	var mayKeep bool
	candidates := s.candidates(&k.need)
	for i := range k.scope.nodes.and(r.among) {
		if !candidates.has(i) {
			continue
		}
		if least == nil {
			least, mayKeep = &entry{ticket: ticket{demand: k.least(), account: s.tree.Root()}, turn: unpinned}, s.mayKeep(k.need)
		}
		m := s.members[i]
		if !mayKeep && !m.hasGPUs(&k.need) {
			continue
		}
		if s.extend(&r, least, m, mayKeep); r.witness == m {
			// Whose shares it could join matters only beside guarantees.
			settled := k.share == 0 || len(s.floored) == 0 || r.joins && slices.Contains(r.floors, nil)
			if most := k.most(); settled && r.open.admits(most.amounts, most.stay) && r.keeps == mayKeep && r.window == 0 && s.withheld.IsZero() {
				break
			}
		}
	}
	return r
}

// extend adds a node to a reach, of whose kind least is the most modest.
func (s *sweep) extend(r *reach, least *entry, m *member, mayKeep bool) {
	t, ahead := s.aimed(least, m), s.binding(least, m)
	t.account = nil
	common := m.reservedRoom("", (*roletree.Floors).Room)
	if mayKeep {
		if _, idle := m.keepsMore(t, ahead, unlimited); idle {
			r.keeps, r.witness, r.privileged = true, m, r.privileged.raised(m.total, forever)
			if _, idle := m.keepsMore(t, ahead, common); idle {
				r.open = r.open.raised(m.total, forever)
			}
		}
	}
	free, stay := m.free().Max(amounts{}), forever
	if !m.hasGPUs(&t.need) || !(ceiling{free, forever}).admits(t.amounts, t.stay) || m.inDoubt(t) {
		return
	}
	// What is neither lent to it nor backfilled sets no bound on its stay.
	var window time.Duration
	spare := free
	ahead = slices.DeleteFunc(ahead, func(r *reservation) bool { return r.lendsTo(t) })
	for _, each := range ahead {
		if each.letsBy(t, s.now) {
			window = max(window, each.start.Sub(s.now))
		} else {
			spare = spare.Min(each.spare.Max(amounts{}))
		}
	}
	open, needsNew := m.open(t, ahead)
	ahead = slices.DeleteFunc(ahead, func(r *reservation) bool { return r.letsBy(t, s.now) })
	if open < t.count {
		stay = window
		open, needsNew = m.open(t, ahead)
	}
	if open < t.count || !(ceiling{spare, stay}).admits(t.amounts, t.stay) {
		return
	}
	if t.share > 0 {
		r.addFloors(m, t, ahead)
	}
	r.witness, r.window, r.joins, r.privileged = m, max(r.window, window), r.joins || !needsNew, r.privileged.raised(spare, stay)
	if !needsNew || common[roletree.GPUs] >= int64(t.count)*unit {
		r.open = r.open.raised(spare.Min(common), stay)
	}
}

func (r *reach) addFloors(m *member, t *ticket, ahead []*reservation) {
	for _, place := range t.places {
		var under *account
		if holders := m.slots[place].holders; len(holders) > 0 {
			under = nearestFloor(holders[0].account)
		}
		if m.isOpen(t, place, ahead) && !slices.Contains(r.floors, under) {
			r.floors = append(r.floors, under)
		}
	}
}

// excludes reports whether a reach has only shared GPUs, none of which an account's tasks could join.
func (r *reach) excludes(a *account) bool {
	return len(r.floors) > 0 && !r.keeps && !slices.Contains(r.floors, nil) && !slices.Contains(r.floors, nearestFloor(a))
}

// walk reports whether it did something for one of a group's tickets.
func (s *sweep) walk(g *group, inherited []hope) bool {
	base := len(s.stack)
	defer func() { s.stack = s.stack[:base] }()
	hopes := s.narrow(g, inherited)
	if len(hopes) > 0 || g.leads == s.number {
		if len(g.children) == 0 && s.visitLanes(g, hopes) {
			return true
		}
		live := hopes
		for _, child := range g.children {
			if child.spent == s.number || len(live) == 0 && child.leads != s.number {
				continue
			}
			if s.walk(child, live) {
				return true
			}
			live = slices.DeleteFunc(live, func(h hope) bool { return h.open.stay == 0 && h.privileged.stay == 0 })
		}
		if len(g.children) < wideGroup {
			for _, h := range live {
				g.tighten(h.kind)
			}
		}
	}
	g.spent = s.number
	return false
}

// wideGroup is the number of children from which a group's bounds cost more to tighten than they save.
const wideGroup = 64

// narrow pushes and returns the hopes that some ticket of a group might fulfil.
func (s *sweep) narrow(g *group, inherited []hope) []hope {
	base, a := len(s.stack), g.account
	if g.stirred == s.number {
		for k := range g.kinds {
			s.stack = append(s.stack, hope{s.reachEverywhere(k), noCeiling, true})
		}
		inherited, base = s.stack[base:], len(s.stack)
	}
	topLevel := a.Parent() != nil && a.Parent().Parent() == nil
	for _, h := range inherited {
		h.isPrivileged = h.isPrivileged && (!topLevel || !a.Reserved().IsZero())
		if of := g.kinds[h.kind]; of != nil && h.admits(of.least, of.stay) && (!h.excludes(a) || s.aboveFloor[a]) {
			s.stack = append(s.stack, h)
		}
	}
	hopes := s.stack[base:]
	if len(hopes) == 0 {
		return nil
	}
	l, guarded := s.limitOf(a), len(s.floored) > 0 && s.serving == nil && !s.aboveFloor[a]
	if l != nil {
		s.underLimit(hopes, a, l)
	}
	if guarded {
		s.besideGuarantees(hopes, a)
	}
	if l == nil && !guarded {
		return hopes
	}
	return slices.DeleteFunc(hopes, func(h hope) bool { return !h.admits(g.kinds[h.kind].least, g.kinds[h.kind].stay) })
}

func (s *sweep) reachEverywhere(k *kind) *reach {
	if s.everywhere == nil {
		s.everywhere = map[*kind]*reach{}
	}
	if s.everywhere[k] == nil {
		s.everywhere[k] = new(s.measure(reach{kind: k, among: s.ready}))
	}
	return s.everywhere[k]
}

// underLimit lowers hopes where a role's limit leaves nothing, not even to keep.
func (s *sweep) underLimit(hopes []hope, role *account, l *limit) {
	room := role.Quota().Limit.Minus(role.Held())
	longest := s.longestUnder(role, l, room[roletree.GPUs])
	for i := range hopes {
		h, was := &hopes[i], hopes[i].ceiling
		for _, resource := range roletree.Resources {
			if room[resource] <= 0 {
				h.amounts[resource] = 0
			}
		}
		if h.kind.withGPUs {
			h.stay = min(h.stay, longest)
		}
		l.blocking = l.blocking || h.ceiling != was
	}
}

// longestUnder is the longest stay for which a limit's heads leave any of its room for GPUs.
func (s *sweep) longestUnder(role *account, l *limit, room int64) time.Duration {
	if room <= 0 {
		return 0
	}
	window := func(h *head) time.Duration {
		if h.start.IsZero() || h.imminent {
			return 0
		}
		return max(h.start.Sub(s.now), 0)
	}
	for _, h := range slices.SortedFunc(slices.Values(l.heads), func(a, b *head) int { return cmp.Compare(window(a), window(b)) }) {
		if h.keeps(role) && (s.serving == nil || h.account.Under(s.serving)) {
			if room -= h.amounts[roletree.GPUs]; room <= 0 {
				return window(h)
			}
		}
	}
	return forever
}

// besideGuarantees lowers hopes where the guarantees leave an account too few GPUs.
func (s *sweep) besideGuarantees(hopes []hope, a *account) {
	spare := s.guaranteed.Room(a.Name(), s.usable.Minus(s.withheld))[roletree.GPUs]
	for i := range hopes {
		h := &hopes[i]
		wanted := int64(h.kind.count) * unit
		if h.kind.preemptible || h.joins || spare >= wanted || h.keeps && spare >= unit {
			continue
		}
		h.stay, s.shutOut = min(h.stay, h.window), true
	}
}

// visitLanes visits a user's lanes and fresh entries in turn, until it does something for one.
func (s *sweep) visitLanes(g *group, hopes []hope) bool {
	next, stocks := make([]int, len(hopes)), make([]*stock, len(hopes))
	for i, h := range hopes {
		stocks[i] = g.kinds[h.kind]
	}
	for {
		var (
			first *ticket
			from  *hope
			in    *lane
		)
		for i := range hopes {
			h, lanes := &hopes[i], stocks[i].lanes
			if !h.admits(stocks[i].least, stocks[i].stay) {
				continue
			}
			for ; next[i] < len(lanes); next[i]++ {
				l := lanes[next[i]]
				if t := l.tickets[0]; first != nil && byTurn(first, t) < 0 {
					break
				} else if l.spent != s.number && h.admits(t.amounts, t.stay) {
					first, from, in = t, h, l
					break
				}
			}
		}
		if g.leads == s.number {
			for _, e := range s.fresh {
				if e.fresh && e.account == g.account && (first == nil || byTurn(&e.ticket, first) <= 0) {
					first, from, in = &e.ticket, nil, nil
				}
			}
		}
		if first == nil {
			return false
		}
		e, among := s.waiting[first.Attempt.Task], s.ready
		if from != nil {
			among = from.among
		}
		if s.visit(e, among) {
			return true
		}
		if from != nil {
			if in.spent = s.number; s.serving == nil {
				*from.reach = s.measure(*from.reach)
			}
		}
	}
}

// visit starts an entry, or pins it, or passes it by. It reports whether it did either.
func (s *sweep) visit(e *entry, among nodeSet) bool {
	if s.serving != nil {
		return s.serve(e)
	}
	e.fresh = false
	if at := s.bestOpening(e, among); at.on != nil {
		s.offer(e, at)
		s.shrunk(at.on)
		return true
	}
	switch found := s.limitObstacle(e, e.amounts); {
	case e.noWait():
	case found.cause != nothing:
		if found.available > 0 && !s.hopeless(e) {
			s.awaitLimit(s.pin(e), found)
			return true
		}
	case s.mayKeep(e.need) && s.leavesIdle(e, among) && !s.hopeless(e):
		h := s.pin(e)
		s.seat(h, s.ready)
		s.shrunk(h.on)
		return true
	}
	return false
}

// shrunk measures again the reaches that rested on a node.
func (s *sweep) shrunk(m *member) {
	s.reaches = slices.DeleteFunc(s.reaches, func(r *reach) bool {
		if r.witness == m {
			*r = s.measure(*r)
		}
		return r.witness == nil
	})
}

// serve is visit for a role's guarantee. A ticket within it is pinned whatever is kept already.
func (s *sweep) serve(e *entry) bool {
	if s.hopeless(e) || e.amounts.IsZero() {
		return false
	}
	if !covers(s.serving, e.amounts, e.amounts.Plus(s.owed[s.serving])) {
		// Those behind it must not get ahead of it.
		for _, r := range s.reaches {
			if r.kind.withGPUs == e.withGPUs && r.kind.scope.nodes.shared(e.scope.nodes) > 0 {
				r.open = ceiling{}
			}
		}
		return false
	}
	e.owner = s.ownerOf(e)
	if at := s.bestOpening(e, s.ready); at.on != nil {
		s.offer(e, at)
		return true
	}
	if e.noWait() || s.limitObstacle(e, e.amounts).cause != nothing {
		e.owner = nil
		return false
	}
	s.seat(s.pin(e), s.ready)
	return true
}
