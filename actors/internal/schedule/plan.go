package schedule

import (
	"slices"
	"time"
)

// A plan is one walk of the queue in fair order. It changes nothing, and ends at
// the first thing to do, or as soon as no kind of ticket could matter.
type plan struct {
	*Scheduler
	// scope is the role whose guarantee is being served, or the root.
	scope *account
	kept  []*reservation
	// live are the kinds that might yet start, or keep something that is not kept yet.
	live []*kind

	// The thing to do, if any: start a ticket or evict for a reservation.
	start    *opening
	evicting *reservation
}

// An opening is a way for a ticket to start.
type opening struct {
	*ticket
	// respects are the reservations whose GPUs it must leave alone.
	respects []*reservation
	// passes is set if it takes what is kept for another, and must be evicted in time.
	passes bool
	// backfills is set if it counts on its time limit to be out of another's way.
	backfills bool
}

// plan first serves each role within its guarantee, where it waits behind no other
// role, and then everyone.
func (s *Scheduler) plan() *plan {
	var owed []*reservation
	for _, role := range s.floored {
		if !s.mayBeOwed(role) {
			continue
		}
		p := &plan{Scheduler: s, scope: role}
		p.kept = slices.DeleteFunc(slices.Clone(owed), func(r *reservation) bool { return !r.account.Under(role) })
		inherited := len(p.kept)
		p.run()
		for _, r := range p.kept[inherited:] {
			if !p.serves(r.ticket) {
				break // Those behind it must not get ahead of it.
			}
			owed = append(owed, r)
		}
		if p.decided() {
			p.kept = owed
			return p
		}
	}
	p := &plan{Scheduler: s, scope: s.tree.Root(), kept: owed}
	p.run()
	return p
}

func (s *Scheduler) mayBeOwed(role *account) bool {
	if g := s.queue.groups[role]; g != nil {
		for k := range g.kinds {
			// The least of a kind may ask for nothing, though the others do.
			if least := k.least().amounts; least.IsZero() || covers(role, least, least) {
				return true
			}
		}
	}
	return false
}

func (p *plan) serves(t *ticket) bool {
	return p.scope.Parent() == nil || covers(p.scope, t.amounts, t.amounts)
}

func (p *plan) decided() bool { return p.start != nil || p.evicting != nil }

func (p *plan) run() {
	top := p.queue.groups[p.scope]
	if top == nil {
		return
	}
	for _, t := range p.pinned {
		if !p.decided() && t.account.Under(p.scope) {
			p.visit(t, true)
		}
	}
	for k := range top.kinds {
		p.live = append(p.live, k)
	}
	p.sift()
	p.walk(top, slices.Clone(p.live))
}

// sift drops the kinds that no longer matter. A reservation never revives one.
func (p *plan) sift() {
	p.live = slices.DeleteFunc(p.live, func(k *kind) bool {
		k.live = !p.awaitsRepair(k.need) && (p.keepsMore(k.most()) || p.opening(&ticket{demand: k.least()}) != nil)
		return !k.live
	})
}

func (p *plan) done() bool { return p.decided() || len(p.live) == 0 }

// walk visits a group's lanes of the given kinds, in fair order.
func (p *plan) walk(g *group, kinds []*kind) {
	narrowed := -1
	for i := 0; i < len(g.children)+len(g.lanes) && !p.done(); i++ {
		if narrowed != len(p.kept) {
			narrowed, kinds = len(p.kept), p.underLimit(g.account, kinds)
			if !slices.ContainsFunc(kinds, func(k *kind) bool { return k.live && g.kinds[k] != nil }) {
				return
			}
		}
		if len(g.children) > 0 {
			p.walk(g.children[i], kinds)
		} else if l := g.lanes[i]; l.kind.live && slices.Contains(kinds, l.kind) && p.visit(l.tickets[0], false) {
			p.sift()
		}
	}
}

// underLimit drops the kinds that a role's limit shuts out, unless one of them
// might yet reserve the room that is left under it.
func (p *plan) underLimit(role *account, kinds []*kind) []*kind {
	if role.Quota().Limit == unlimited {
		return kinds
	}
	return slices.DeleteFunc(slices.Clone(kinds), func(k *kind) bool {
		least := &ticket{demand: k.least(), account: role}
		ahead := slices.DeleteFunc(p.binding(least), func(r *reservation) bool { return r.letsBy(least, p.now) || r.lendsTo(least) })
		found := limitObstacle(least, ahead)
		return found.cause != nothing && (found.available == 0 || found.kept > 0 || p.keepsLimit(found))
	})
}

func (p *plan) keepsLimit(found obstacle) bool {
	return slices.ContainsFunc(p.kept, func(r *reservation) bool { return r.limiting == found.role && r.short == found.resource })
}

// visit starts a ticket, or reserves for it, or passes it by. It reports whether it reserved.
func (p *plan) visit(t *ticket, pinned bool) bool {
	if p.reservationOf(t) != nil {
		return false
	}
	served := p.serves(t)
	if served {
		if p.start = p.opening(t); p.start != nil {
			return false
		}
	}
	if !pinned && !p.keepsMore(t.demand) && limitObstacle(t, nil).cause == nothing {
		return false
	}
	// A repair or a change of policy may take days, so such a wait holds up nobody.
	// Nor does a wait to borrow a guarantee, which its owner may never leave idle.
	firm := *t
	firm.preemptible = false
	if p.awaitsRepair(t.need) || p.barrier(&firm, func(at *slot) bool { return at.outOfUse == "" }).cause != nothing {
		return false
	}

	// What passed a head may fill its role's limit for a while. It stays the head.
	var limiting *account
	if found := limitObstacle(t, nil); !t.headed && found.cause != nothing {
		limiting = found.role
		if !pinned && p.keepsLimit(found) {
			return false
		}
	}
	ahead := p.binding(t)
	if !pinned && limiting == nil && limitObstacle(t, ahead).cause != nothing {
		return false // The room under its limit is another's, so it could not use what it kept.
	}
	r := p.reserve(t, ahead, limiting, served)
	if p.kept = append(p.kept, r); len(r.victims) > 0 {
		p.evicting = r
	}
	return true
}

// keepsMore reports whether a demand waits for something that no reservation keeps yet.
func (p *plan) keepsMore(d demand) bool {
	if d.withGPUs {
		for place := range len(d.eligible) {
			if d.eligible.has(place) && p.slots[place].outOfUse == "" && !keptIn(p.kept, place) {
				return true
			}
		}
		return false
	}
	lacks, first := d.amounts.Beyond(p.free()), true
	for _, r := range p.kept {
		if !r.withGPUs && r.limiting == nil {
			lacks[r.short], first = 0, false
		}
	}
	return first || !lacks.IsZero()
}

func (p *plan) opening(t *ticket) *opening {
	if !p.fits(t, nil) {
		return nil
	}
	return openingAmong(p.binding(t), t, p.now, p.fits)
}

// openingAmong returns how a ticket can start now, or nil. It uses what is kept for
// another only if it will have ended in time, or failing that can be evicted.
func openingAmong(ahead []*reservation, t *ticket, now time.Time, fits func(*ticket, []*reservation) bool) *opening {
	if fits(t, ahead) {
		return &opening{ticket: t, respects: ahead}
	}
	ahead = slices.DeleteFunc(ahead, func(r *reservation) bool { return r.letsBy(t, now) })
	if fits(t, ahead) {
		return &opening{ticket: t, respects: ahead, backfills: true}
	}
	ahead = slices.DeleteFunc(ahead, func(r *reservation) bool { return r.lendsTo(t) })
	if t.preemptible && fits(t, ahead) {
		return &opening{ticket: t, respects: ahead, passes: true, backfills: t.stay < forever}
	}
	return nil
}

func (p *plan) binding(t *ticket) []*reservation {
	return slices.DeleteFunc(slices.Clone(p.kept), func(r *reservation) bool { return r.ticket == t || !r.binds(t) })
}

func (p *plan) reservationOf(t *ticket) *reservation {
	if at := slices.IndexFunc(p.kept, func(r *reservation) bool { return r.ticket == t }); at >= 0 {
		return p.kept[at]
	}
	return nil
}
