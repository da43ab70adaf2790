package schedule

import (
	"slices"

	"github.com/berth/berth/actors/internal/roletree"
)

// shortlist is how many nodes, of those with the most GPUs free, a head chooses among.
const shortlist = 4

// The first part of a prospect. The second is the start if that is known, and the third the GPUs lacked.
const (
	onceStopped = iota
	onceEvicted
	atKnownTime
	atUnknownTime
)

// keepsMore reports whether a node has something for a ticket that is not kept yet,
// and whether any of that stands idle. room is what the reservations leave it.
func (m *member) keepsMore(t *ticket, ahead []*reservation, room amounts) (more, idle bool) {
	if !t.withGPUs {
		free := m.free().Min(room)
		resource, lacks := t.amounts.Exceeds(free)
		more = !t.amounts.IsZero() && !slices.ContainsFunc(ahead, func(r *reservation) bool { return !r.withGPUs })
		return more, more && (!lacks || free[resource] > 0)
	}
	for _, place := range t.places {
		if at := &m.slots[place]; at.outOfUse == "" && !keptIn(ahead, place) {
			more, idle = true, idle || at.load < unit && (at.load > 0 || room[roletree.GPUs] >= unit)
		}
	}
	return more, idle
}

// leavesIdle reports whether one of the nodes has something idle that an entry is waiting to add to.
func (f *Fleet) leavesIdle(e *entry, among nodeSet) bool {
	candidates := f.candidates(&e.need)
	for i := range e.scope.nodes.and(among) {
		m := f.members[i]
		if !candidates.has(i) || !f.couldStart(e, m) {
			continue
		}
		if _, idle := m.keepsMore(f.aimed(e, m), f.binding(e, m), m.reservedRoom(e.role(), (*roletree.Floors).Room)); idle {
			if !e.withGPUs || f.unguaranteed(e, m, nil)[roletree.GPUs] >= unit {
				return true
			}
			f.shutOut = true
		}
	}
	return false
}

// seat has a head keep the best of the nodes, if that is better than the one that it has.
func (f *Fleet) seat(h *head, among nodeSet) {
	type choice struct {
		on   *member
		gpus int
	}
	e, best, prospect := h.entry, h.on, h.prospect
	list := make([]choice, 0, shortlist+1)
	for i := range e.scope.nodes.and(among) {
		if len(list) == shortlist && e.owner == nil && !f.roomy.has(i) {
			continue
		}
		m := f.members[i]
		gpus := m.idleGPUs + f.borrowed(h, m)
		if len(list) == shortlist && gpus <= list[shortlist-1].gpus || m == h.on || !f.couldStart(e, m) {
			continue
		}
		if len(m.heads) > 0 {
			if more, _ := m.keepsMore(f.aimed(e, m), f.rivals(h, m), unlimited); !more {
				continue
			}
		}
		at := len(list)
		for at > 0 && list[at-1].gpus < gpus {
			at--
		}
		list = slices.Insert(list, at, choice{m, gpus})
		list = list[:min(len(list), shortlist)]
	}
	for _, c := range list {
		if _, p := f.assess(e, c.on, false); best == nil || p.before(prospect) {
			best, prospect = c.on, p
		}
	}
	if best != h.on {
		f.unseat(h)
		h.on, best.heads, f.kept = best, insert(best.heads, h, byPinning), f.kept.with(best.index, true)
		f.keep(h, best)
	}
}

// rivals lists the reservations on a node beside which a head would gain nothing: all
// but those that it passes for being within its guarantee.
func (f *Fleet) rivals(h *head, m *member) []*reservation {
	f.ahead = f.ahead[:0]
	for _, other := range m.heads {
		if h.entry.owner == nil || other.entry.owner != nil || other.precedes(h.entry) {
			f.ahead = append(f.ahead, &other.reservation)
		}
	}
	return f.ahead
}

// borrowed counts the GPUs on a node that a head within its guarantee could take back.
func (f *Fleet) borrowed(h *head, m *member) (gpus int) {
	if owner := h.entry.owner; owner != nil {
		for _, g := range m.holders {
			if g.preemptible() && !g.account.Under(owner) && !entitled(g, &h.reservation, f.leaving) {
				gpus += len(g.uuids)
			}
		}
	}
	return gpus
}

func (f *Fleet) unseat(h *head) {
	m := h.on
	if m == nil {
		return
	}
	m.heads = remove(m.heads, h, byPinning)
	h.on, h.reservation, h.due, f.kept = nil, reservation{ticket: &h.entry.ticket}, true, f.kept.with(m.index, len(m.heads) > 0)
	f.withhold(h)
	f.stir(m)
}

// keep works out again a head's reservation on its node, and evicts for it if that would let it start.
func (f *Fleet) keep(h *head, m *member) {
	h.reservation, h.prospect = f.assess(h.entry, m, true)
	f.withhold(h)
	for _, decision := range evict(&h.reservation) {
		t := m.tenants[decision.Attempt]
		f.leaving.add(t.account, t.amounts)
		f.remind(m, t)
	}
}

// A supposal is a trial on one node of a fleet.
type supposal struct {
	fleet *Fleet
	entry *entry
	on    *member
}

func (s *supposal) book(g *grant)   { s.move(g, true, g.amounts.Negated()) }
func (s *supposal) unbook(g *grant) { s.move(g, false, g.amounts) }

func (s *supposal) move(g *grant, in bool, leaving amounts) {
	if s.on.put(g, in); g.preemptible() && !g.stopping && len(s.fleet.floored) > 0 {
		s.fleet.leaving.add(g.account, leaving)
	}
}

func (s *supposal) fits(t *ticket, ahead []*reservation) bool {
	return s.fleet.obstacle(s.entry, t, s.on, ahead).cause == nothing
}

func (s *supposal) entitled(g *grant, r *reservation) bool { return entitled(g, r, s.fleet.leaving) }

// assess works out the reservation that an entry would have on a node, and its prospect there.
func (f *Fleet) assess(e *entry, m *member, pickVictims bool) (reservation, score) {
	t, s := new(*f.aimed(e, m)), &supposal{f, e, m}
	r := &reservation{ticket: t, ahead: slices.Clone(f.binding(e, m))}
	m.supposing = true
	defer func() {
		m.supposing = false
		for _, g := range m.holders {
			if !g.booked {
				s.book(g)
			}
		}
	}()
	found := f.obstacle(e, t, m, nil)
	if r.short = found.resource; found.cause == nothing {
		r.short, r.behind = f.obstacle(e, t, m, r.ahead).resource, true
	}
	for _, g := range m.holders {
		if g.stopping {
			s.unbook(g)
		}
	}
	room := m.withoutEvicting(t, m.free(), m.reservedRoom(t.role(), (*roletree.Floors).Room))
	prospect := score{onceStopped, 0, max(int64(t.count)*unit-room[roletree.GPUs], 0)}
	candidates := evictable(s, r, m.holders, f.reclaimer(e, t, room), room)
	// Under a full limit it could not start, whatever was evicted.
	underLimit := f.limitObstacle(e, t.amounts).cause == nothing
	switch {
	case underLimit && s.fits(t, r.ahead):
		r.imminent = true
	case underLimit && pickVictims:
		r.victims = fewest(s, r, candidates)
		prospect[0], r.imminent = onceEvicted, len(r.victims) > 0
	case underLimit && len(candidates) > 0:
		prospect[0], r.imminent = onceEvicted, fitsWithout(s, r, candidates)
	}
	if !r.imminent {
		for _, g := range candidates {
			s.unbook(g)
		}
		open, _ := m.open(t, nil)
		prospect = score{atUnknownTime, 0, int64(max(t.count-open, 0)) * unit}
	}
	r.foresee(s, m.holders, f.now, func() bool { return s.fits(t, nil) }, func() amounts {
		return m.free().Min(m.reservedRoom(t.role(), (*roletree.Floors).Room))
	})
	if !r.imminent && !r.start.IsZero() {
		prospect[0], prospect[1] = atKnownTime, r.start.Unix()
	}
	if found.resource == roletree.GPUs && found.cause == reservedForOthers {
		r.spare[roletree.GPUs] = 0 // What it lacks is a count, to which any GPU adds.
	}
	return *r, prospect
}

// reclaimer returns the role whose guarantee entitles an entry to evict, or nil.
func (f *Fleet) reclaimer(e *entry, t *ticket, room amounts) *account {
	if e.owner != nil || len(f.floored) == 0 {
		return e.owner
	}
	if role := owner(t, room); role != nil && f.owed[role].IsZero() {
		return role
	}
	return nil
}
