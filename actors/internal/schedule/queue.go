package schedule

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth/berth/actors/internal/roletree"
	"github.com/berth/berth/messages"
)

// A queue keeps the waiting tickets in fair order. It is the part of the role
// tree that has any, so a walk from the left meets them in turn.
type queue struct {
	tree    *roletree.Tree
	past    pastUse
	groups  map[*account]*group
	kinds   map[need]*kind
	tickets map[messages.AttemptID]*ticket
	// kept counts towards the shares, beside what is held. Only a fleet has any.
	kept sums
}

// sums has an amount for each account, which includes those below it.
type sums map[*account]amounts

func (s sums) add(a *account, change amounts) {
	for ; a != nil; a = a.Parent() {
		if s[a] = s[a].Plus(change); s[a].IsZero() {
			delete(s, a)
		}
	}
}

// A group is the tickets at and below one account.
type group struct {
	account *account
	// children are in fair order.
	children []*group
	size     int
	wanted   amounts
	// kinds has its lanes of each kind, so that a walk can pass it by.
	kinds map[*kind]*stock
	marks

	// share, past and since order it among its siblings. step is what one of
	// its tickets adds to share, on average.
	share, past, step float64
	since             time.Time

	// Only a user's group has these, and both are in turn.
	tickets []*ticket
	lanes   []*lane
	laneOf  map[demand]*lane
}

// A lane is one user's tickets with the same demand, such as a sweep. None can
// start before the first, so a walk looks at no other.
type lane struct {
	kind    *kind
	tickets []*ticket
	// spent is the last of a fleet's sweeps to have found nothing to do for it.
	spent int
}

// A stock is a group's lanes of one kind.
type stock struct {
	size int
	// lanes are in turn. Only a user's stock lists them.
	lanes []*lane
	// No lane asks for less than these. If loose is set, all may ask for more.
	least amounts
	stay  time.Duration
	loose bool
}

// A kind is every lane with the same need. If the most modest ticket that they
// could make between them cannot start, none of them can.
type kind struct {
	need
	// Each has an entry for each lane, in rising order.
	cpus, mem []int64
	stays     []time.Duration
	// live belongs to the walk in progress.
	live bool
}

func newQueue(tree *roletree.Tree, past pastUse) *queue {
	return &queue{
		tree: tree, past: past, groups: map[*account]*group{},
		kinds: map[need]*kind{}, tickets: map[messages.AttemptID]*ticket{},
	}
}

func (q *queue) add(t *ticket) {
	q.tickets[t.Attempt] = t
	user := q.group(t.account, t.Due)
	user.tickets = insert(user.tickets, t, byTurn)
	l := user.laneOf[t.demand]
	if l == nil {
		l = &lane{kind: q.addLane(t)}
		user.laneOf[t.demand] = l
	} else {
		user.unlist(l)
	}
	l.tickets = insert(l.tickets, t, byTurn)
	user.list(l)
	q.count(t.account, 1, t.amounts)
}

func (q *queue) remove(t *ticket) {
	delete(q.tickets, t.Attempt)
	user := q.groups[t.account]
	user.tickets = remove(user.tickets, t, byTurn)
	l := user.laneOf[t.demand]
	user.unlist(l)
	if l.tickets = remove(l.tickets, t, byTurn); len(l.tickets) > 0 {
		user.list(l)
	} else {
		delete(user.laneOf, t.demand)
		q.removeLane(t, l.kind)
	}
	q.count(t.account, -1, t.amounts.Negated())
}

func (g *group) list(l *lane) {
	of := g.kinds[l.kind]
	g.lanes, of.lanes = insert(g.lanes, l, byFirst), insert(of.lanes, l, byFirst)
}

func (g *group) unlist(l *lane) {
	of := g.kinds[l.kind]
	g.lanes, of.lanes = remove(g.lanes, l, byFirst), remove(of.lanes, l, byFirst)
}

// overtakenBy lists the tickets that are first in each of t's roles, other than t.
func (q *queue) overtakenBy(t *ticket) (firsts []*ticket) {
	for a := t.account.Parent(); a.Parent() != nil; a = a.Parent() {
		g := q.groups[a]
		for len(g.children) > 0 {
			g = g.children[0]
		}
		if first := g.tickets[0]; first != t && !slices.Contains(firsts, first) {
			firsts = append(firsts, first)
		}
	}
	return firsts
}

// rerate must follow a change in the weights, or in the tree's total.
func (q *queue) rerate() {
	for _, g := range q.groups {
		q.rate(g)
		q.measure(g)
	}
	for _, g := range q.groups {
		slices.SortFunc(g.children, byFairness)
	}
}

// reorder must follow any change in what an account holds, or in its past use.
func (q *queue) reorder(changed *account) {
	for a := changed; a.Parent() != nil; a = a.Parent() {
		if g := q.groups[a]; g != nil {
			parent := q.groups[a.Parent()]
			parent.children = remove(parent.children, g, byFairness)
			q.rate(g)
			parent.children = insert(parent.children, g, byFairness)
		}
	}
}

func (q *queue) rate(g *group) {
	g.share = g.account.Held().Plus(q.kept[g.account]).Dominant(q.tree.Total()) / g.account.Quota().Weight
	g.past = q.past.of(g.account)
}

func (q *queue) measure(g *group) {
	g.step = g.wanted.Dominant(q.tree.Total()) / float64(g.size) / g.account.Quota().Weight
}

// group makes the account's group and its ancestors' as needed.
func (q *queue) group(a *account, since time.Time) *group {
	g := q.groups[a]
	if g == nil {
		g = &group{account: a, since: since, kinds: map[*kind]*stock{}, laneOf: map[demand]*lane{}}
		q.groups[a] = g
		q.rate(g)
		if a.Parent() != nil {
			parent := q.group(a.Parent(), since)
			parent.children = insert(parent.children, g, byFairness)
		}
	}
	return g
}

// count adds to the sums up to the root, and drops the groups that it empties.
func (q *queue) count(a *account, tickets int, wanted amounts) {
	for ; a != nil; a = a.Parent() {
		g := q.groups[a]
		g.size, g.wanted = g.size+tickets, g.wanted.Plus(wanted)
		if g.size > 0 {
			q.measure(g)
			continue
		}
		delete(q.groups, a)
		if parent := q.groups[a.Parent()]; parent != nil {
			parent.children = remove(parent.children, g, byFairness)
		}
	}
}

func (q *queue) addLane(t *ticket) *kind {
	k := q.kinds[t.need]
	if k == nil {
		k = &kind{need: t.need}
		q.kinds[t.need] = k
	}
	k.cpus = insert(k.cpus, t.amounts[roletree.CPUs], cmp.Compare)
	k.mem = insert(k.mem, t.amounts[roletree.Mem], cmp.Compare)
	k.stays = insert(k.stays, t.stay, cmp.Compare)
	for a := t.account; a != nil; a = a.Parent() {
		kinds := q.groups[a].kinds
		if kinds[k] == nil {
			kinds[k] = &stock{least: t.amounts, stay: t.stay}
		}
		of := kinds[k]
		of.size, of.least, of.stay = of.size+1, of.least.Min(t.amounts), min(of.stay, t.stay)
	}
	return k
}

func (q *queue) removeLane(t *ticket, k *kind) {
	k.cpus = remove(k.cpus, t.amounts[roletree.CPUs], cmp.Compare)
	k.mem = remove(k.mem, t.amounts[roletree.Mem], cmp.Compare)
	if k.stays = remove(k.stays, t.stay, cmp.Compare); len(k.stays) == 0 {
		delete(q.kinds, k.need)
	}
	for a := t.account; a != nil; a = a.Parent() {
		kinds := q.groups[a].kinds
		of := kinds[k]
		if of.size, of.loose = of.size-1, true; of.size == 0 {
			delete(kinds, k)
		}
	}
}

// tighten raises a stock's bounds to those of its lanes, or of its children's stocks.
func (g *group) tighten(k *kind) {
	of := g.kinds[k]
	if !of.loose {
		return
	}
	of.least, of.stay, of.loose = unlimited, forever, false
	for _, l := range of.lanes {
		of.least, of.stay = of.least.Min(l.tickets[0].amounts), min(of.stay, l.tickets[0].stay)
	}
	for _, child := range g.children {
		if part := child.kinds[k]; part != nil {
			of.least, of.stay, of.loose = of.least.Min(part.least), min(of.stay, part.stay), of.loose || part.loose
		}
	}
}

// least asks for no more of anything than any ticket of the kind.
func (k *kind) least() demand { return k.at(0) }

// most asks for no less.
func (k *kind) most() demand { return k.at(len(k.stays) - 1) }

func (k *kind) at(i int) demand {
	return demand{k.need, amounts{cmp.Or(k.share, int64(k.count)*unit), k.cpus[i], k.mem[i]}, k.stays[i]}
}

func byFirst(a, b *lane) int { return byTurn(a.tickets[0], b.tickets[0]) }

func insert[T any](sorted []T, value T, order func(a, b T) int) []T {
	at, _ := slices.BinarySearchFunc(sorted, value, order)
	return slices.Insert(sorted, at, value)
}

func remove[T any](sorted []T, value T, order func(a, b T) int) []T {
	at, _ := slices.BinarySearchFunc(sorted, value, order)
	if at < len(sorted)/2 { // A long queue is served from its front.
		copy(sorted[1:], sorted[:at])
		clear(sorted[:1])
		return sorted[1:]
	}
	return slices.Delete(sorted, at, at+1)
}
