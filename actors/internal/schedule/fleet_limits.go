package schedule

import (
	"slices"
	"time"

	"github.com/berth/berth/actors/internal/roletree"
)

// A limit is what counts against one role's, over the whole fleet.
type limit struct {
	// holders are by when they end. Each head keeps room for itself.
	holders []*grant
	heads   []*head
	// blocking is set if it has stood in a ticket's way since it last had more room.
	blocking bool
}

func (f *Fleet) recountLimits() {
	f.limits = map[*account]*limit{}
	for _, role := range f.tree.Roles() {
		if role.Quota().Limit != unlimited {
			f.limits[role] = &limit{}
		}
	}
	for _, m := range f.members {
		for _, g := range m.holders {
			f.countUnderLimits(g, insert)
		}
	}
	for _, h := range f.pinned {
		h.limiting = nil
		f.keepUnderLimits(h, insert)
	}
}

// limitOf is nil for an account with no limit.
func (f *Fleet) limitOf(a *account) *limit {
	if a.Quota().Limit == unlimited {
		return nil
	}
	return f.limits[a]
}

// countUnderLimits takes insert or remove, and so does keepUnderLimits.
func (f *Fleet) countUnderLimits(g *grant, change func([]*grant, *grant, func(a, b *grant) int) []*grant) {
	for a := g.account; a != nil; a = a.Parent() {
		if l := f.limitOf(a); l != nil {
			l.holders = change(l.holders, g, byEnd)
		}
	}
}

func (f *Fleet) keepUnderLimits(h *head, change func([]*head, *head, func(a, b *head) int) []*head) {
	for a := h.account; a != nil; a = a.Parent() {
		if l := f.limitOf(a); l != nil {
			l.heads = change(l.heads, h, byPinning)
		}
	}
}

// loosen notes that there may be more room under an account's limits, or beside the guarantees.
func (f *Fleet) loosen(a *account) {
	for ; a != nil; a = a.Parent() {
		if l := f.limitOf(a); l != nil && l.blocking {
			l.blocking = false
			f.forHeads = f.forHeads.plus(news{roles: []*account{a}})
		}
	}
	if f.shutOut {
		f.shutOut = false
		f.stirAll()
	}
}

// foreseesLimit reports whether some head's start depends on when the account's tasks end.
func (f *Fleet) foreseesLimit(a *account) bool {
	for ; a != nil; a = a.Parent() {
		if l := f.limitOf(a); l != nil && slices.ContainsFunc(l.heads, func(h *head) bool { return h.limiting == a }) {
			return true
		}
	}
	return false
}

// keeps reports whether a head keeps room under a role's limit. One that waits for
// a limit keeps none under those above it.
func (h *head) keeps(role *account) bool { return h.limiting == nil || role.Under(h.limiting) }

// limitObstacle finds the highest role whose limit is in the way of an entry that would hold wanted.
func (f *Fleet) limitObstacle(e *entry, wanted amounts) (highest obstacle) {
	for a := e.account; a != nil; a = a.Parent() {
		l := f.limitOf(a)
		if l == nil {
			continue
		}
		room := a.Quota().Limit.Minus(a.Held())
		spare := room
		for _, h := range l.heads {
			if h.keeps(a) && h.precedes(e) && h.binds(&e.ticket) && !h.letsBy(&e.ticket, f.now) {
				spare = spare.Minus(h.amounts)
			}
		}
		if found := exceeding(roleLimit, wanted, room, spare); found.cause != nothing {
			highest, highest.role, l.blocking = found, a, true
		}
	}
	return highest
}

// awaitLimit has a head wait for room under a role's limit, and works out when that will be.
func (f *Fleet) awaitLimit(h *head, found obstacle) {
	role, l := found.role, f.limits[found.role]
	room := role.Quota().Limit.Minus(role.Held())
	for _, other := range l.heads {
		if other.keeps(role) && other.precedes(h.entry) {
			room = room.Minus(other.amounts)
		}
	}
	start := f.now
	for rest := l.holders; ; rest = rest[1:] {
		if _, lacks := h.amounts.Exceeds(room); !lacks {
			break
		}
		if len(rest) == 0 || !rest[0].timed() {
			start = time.Time{}
			break
		}
		room, start = room.Plus(rest[0].amounts), later(start, rest[0].end())
	}
	h.reservation = reservation{ticket: &h.entry.ticket, limiting: role, short: found.resource, start: start}
}

// unguaranteed is what the guarantees leave for an entry on a node. What stands idle for the
// heads before it can't meet the guarantees too, but it may pass those there that are not ahead.
func (f *Fleet) unguaranteed(e *entry, m *member, ahead []*reservation) amounts {
	if len(f.floored) == 0 || e.preemptible {
		return unlimited
	}
	var withheld amounts
	if e.owner == nil {
		if withheld = f.withheld; e.head != nil {
			withheld = e.head.withheldBefore
		}
		for _, h := range m.heads {
			if h.entry.turn < e.turn && !slices.Contains(ahead, &h.reservation) {
				withheld = withheld.Beyond(h.withheld)
			}
		}
	}
	return f.guaranteed.Room(e.role(), f.usable.Minus(withheld))
}

// withhold works out again what stands idle for a head.
func (f *Fleet) withhold(h *head) {
	var idle amounts
	if m := h.on; m != nil && !h.preemptible {
		idle = m.free().Max(amounts{})
		idle[roletree.GPUs] = 0
		for _, place := range h.places {
			if at := &m.slots[place]; at.outOfUse == "" && at.firm() == nil {
				idle[roletree.GPUs] += unit
			}
		}
		idle = idle.Min(h.wholeAmounts())
	}
	if !h.withheld.Beyond(idle).IsZero() {
		f.loosen(nil)
	}
	f.withheld, h.withheld = f.withheld.Plus(idle).Minus(h.withheld), idle
}

// ownerOf returns the nearest role whose guarantee has room for an entry, beside the heads that it covers.
func (f *Fleet) ownerOf(e *entry) *account {
	if len(f.floored) == 0 {
		return nil
	}
	for a := e.account.Parent().Parent(); a.Parent() != nil; a = a.Parent() {
		if !floor(a).IsZero() && covers(a, e.amounts, e.amounts.Plus(f.owed[a])) {
			return a
		}
	}
	return nil
}
