package schedule

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sort"
	"time"
)

const (
	// halfLife is how long it takes for past use to count half as much.
	halfLife = 24 * time.Hour
	// faded is the past use, in seconds of the whole node, below which it is forgotten.
	faded = 1e-6
)

// pastUse is, by account, its dominant share times the seconds for which it was
// held, over its weight, decayed. Each is kept as log2(use) + time/halfLife, which
// does not change as time passes, so decay never reorders the queue.
type pastUse map[string]float64

func halfLives(at time.Time) float64 { return float64(at.Unix()) / halfLife.Seconds() }

func (p pastUse) of(a *account) float64 {
	if use, used := p[a.Name()]; used {
		return use
	}
	return math.Inf(-1)
}

func (p pastUse) charge(a *account, use float64, now time.Time) {
	for ; use > 0 && a.Parent() != nil; a = a.Parent() {
		before := math.Exp2(min(p.of(a)-halfLives(now), 64)) // The clock may have been set back.
		p[a.Name()] = math.Log2(before+use/a.Quota().Weight) + halfLives(now)
	}
}

func (p pastUse) forget(now time.Time) {
	least := math.Log2(faded) + halfLives(now)
	maps.DeleteFunc(p, func(_ string, use float64) bool { return use < least })
}

// A turn is a group's nth ticket, counted from 0, as its siblings see it: with the
// share that the group would have by then if nothing ended.
type turn struct {
	*group
	nth int
}

func (t turn) compare(other turn) int {
	if order := cmp.Compare(t.share+float64(float64(t.nth)*t.step), other.share+float64(float64(other.nth)*other.step)); order != 0 {
		return order
	}
	if order := cmp.Compare(t.past, other.past); order != 0 {
		return order
	}
	return cmp.Or(t.since.Compare(other.since), cmp.Compare(t.account.Name(), other.account.Name()), cmp.Compare(t.nth, other.nth))
}

func byFairness(a, b *group) int { return turn{group: a}.compare(turn{group: b}) }

// rank counts the tickets that come before t, without listing them.
func (q *queue) rank(t *ticket) int {
	g := q.groups[t.account]
	rank, _ := slices.BinarySearchFunc(g.tickets, t, byTurn)
	for parent := q.groups[g.account.Parent()]; parent != nil; g, parent = parent, q.groups[parent.account.Parent()] {
		own := turn{g, rank}
		rank = 0
		for _, sibling := range parent.children {
			before := sort.Search(sibling.size, func(nth int) bool { return turn{sibling, nth}.compare(own) >= 0 })
			if before == 0 && sibling != g {
				break // So do all that follow.
			}
			rank += before
		}
	}
	return rank
}

// first lists a group's first tickets, in the order of their ranks.
func (g *group) first(count int) []*ticket {
	if len(g.children) == 0 {
		return g.tickets[:min(count, len(g.tickets))]
	}
	type entry struct {
		turn
		ticket *ticket
	}
	var entries []entry
	for i, child := range g.children[:min(count, len(g.children))] {
		for nth, t := range child.first(count - i) {
			entries = append(entries, entry{turn{child, nth}, t})
		}
	}
	slices.SortFunc(entries, func(a, b entry) int { return a.compare(b.turn) })
	tickets := make([]*ticket, min(count, len(entries)))
	for i := range tickets {
		tickets[i] = entries[i].ticket
	}
	return tickets
}
