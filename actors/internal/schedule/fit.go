package schedule

import (
	"cmp"
	"slices"

	"github.com/berth/berth/actors/internal/ledger"
	"github.com/berth/berth/actors/internal/roletree"
)

// A placement is a request on one node, with what it would hold there.
type placement struct {
	*pending
	// node and match are nil for a request that is nowhere.
	node  *node
	match *match
	takes amounts
}

func (p *pending) nowhere() placement { return placement{pending: p, takes: p.amounts} }

// on must be given a node that has a match in the request's pool.
func (p *pending) on(n *node) placement {
	at := placement{p, n, p.pool.matches[n.index], p.amounts}
	if p.pool.all {
		at.takes.GPUs = int64(at.match.count) * unit
	}
	return at
}

// mayGo reports whether a node is open to the request, however full it is.
func (p *pending) mayGo(n *node) bool {
	return p.pool.open[n.index] && (len(n.declined) == 0 || n.declined[p.Attempt.Task].IsZero())
}

// whole counts a share as the whole GPU, as the floors do.
func (at placement) whole() amounts {
	at.takes.GPUs = int64(at.match.count) * unit
	return at.takes
}

// A cause is the rule that keeps a request waiting.
type cause int

const (
	nothing cause = iota
	roleLimit
	tooFewGPUs
	tooFewScalars
	reservedForOthers
	guaranteedToOthers
)

// An obstacle is the first thing found in a request's way.
type obstacle struct {
	cause    cause
	resource roletree.Resource
	// available is what the request could have of it. kept is what it could have
	// besides, but for the reservations ahead of it.
	available, kept int64
	// role is the one whose limit it is.
	role *account
}

// isFleetWide reports whether no one node is at fault.
func (o obstacle) isFleetWide() bool { return o.cause == roleLimit || o.cause == guaranteedToOthers }

// exceeding finds what wanted lacks in spare, which is the part of room that is not kept.
func exceeding(rule cause, wanted, room, spare amounts) obstacle {
	resource, exceeds := wanted.Exceeds(spare)
	if !exceeds {
		return obstacle{}
	}
	available := max(spare.Of(resource), 0)
	return obstacle{cause: rule, resource: resource, available: available, kept: max(room.Of(resource)-available, 0)}
}

// fits reports whether a request could start on a node now, by every rule.
func (s *Scheduler) fits(at placement) bool { return s.firstObstacle(at).cause == nothing }

func (s *Scheduler) firstObstacle(at placement) obstacle {
	if found := s.overLimit(at.pending, at.takes); found.cause != nothing {
		return found
	}
	return s.obstacle(at, s.inTheWay(at))
}

func (p *pending) withoutTimeLimit() (restore func()) {
	stay := p.stay
	p.stay = forever
	return func() { p.stay = stay }
}

// obstacle checks a placement against all but the limits, given the reservations that it must respect.
func (s *Scheduler) obstacle(at placement, ahead []*reservation) obstacle {
	open, joins := at.openGPUs(ahead)
	if open < at.match.count {
		return obstacle{cause: tooFewGPUs, available: int64(open) * unit}
	}
	wanted, free := at.whole(), at.node.free()
	if free.GPUs = roletree.Unlimited; joins && !at.isGang() { // Its other members may join none.
		wanted.GPUs = 0
	}
	if found := exceeding(tooFewScalars, wanted, free, free); found.cause != nothing {
		return found
	}
	unreserved, unguaranteed := at.node.unreserved(at.ruler.name), s.unguaranteed(at, ahead)
	if found := exceeding(reservedForOthers, wanted, unreserved, unreserved); found.cause != nothing {
		return found
	}
	if found := exceeding(guaranteedToOthers, at.inAll(wanted), unguaranteed, unguaranteed); found.cause != nothing {
		s.throttle(at.class)
		return found
	}
	return exceeding(tooFewScalars, wanted, free.Min(unreserved).Min(unguaranteed), spareBeside(ahead))
}

// unguaranteed is what the guarantees leave for a placement. GPUs that stand idle for
// reservations before it can't meet the guarantees too, unless it passes those.
func (s *Scheduler) unguaranteed(at placement, ahead []*reservation) amounts {
	if len(s.floored) == 0 || at.preemptible {
		return unlimited
	}
	usable := s.usable
	if at.owner == nil {
		withheld := s.withheld
		if at.reservation != nil {
			withheld = at.reservation.withheldBefore
		}
		for _, r := range at.node.reservations {
			if r.turn < at.turn() && !slices.Contains(ahead, r) {
				withheld -= r.withheld
			}
		}
		usable.GPUs -= max(withheld, 0)
	}
	return at.ruler.guarantee.Room(usable)
}

// openGPUs counts the GPUs that a request could be put on. joins is set if one of
// them is shared already, so that it need take no GPU from any other role.
func (at placement) openGPUs(ahead []*reservation) (count int, joins bool) {
	most := unit - min(at.takes.GPUs, unit)
	for _, place := range at.match.places {
		if at.node.slots[place].load <= most && at.isOpen(place, ahead) { // The first test is only for speed.
			count, joins = count+1, joins || at.joins(place)
		}
	}
	return count, joins
}

func (at placement) isOpen(place int, ahead []*reservation) bool {
	slot := &at.node.slots[place]
	// A GPU that is held whole has a full load, so no share fits beside its holder.
	if slot.load+min(at.takes.GPUs, unit) > unit || slot.outOfUse || slot.cooling && !at.node.supposing {
		return false
	}
	// A share may outlast the one that it joined, so both must count against the same floors.
	return (slot.load == 0 || at.account.gpuFloor == slot.holders[0].account.gpuFloor) && !keptIn(ahead, place)
}

// joins reports whether a GPU is taken already, at least as surely as the request would take it.
func (at placement) joins(place int) bool {
	slot := &at.node.slots[place]
	return slot.load > 0 && (at.preemptible || slot.firm() != nil)
}

// pickGPUs returns the UUIDs for a placement, or as many as are open.
func (s *Scheduler) pickGPUs(at placement, ahead []*reservation) []string {
	n := at.node
	_, joins := at.openGPUs(ahead)
	places := slices.DeleteFunc(slices.Clone(at.match.places), func(place int) bool { return !at.isOpen(place, ahead) || joins && !at.joins(place) })
	if at.gpuShare() > 0 && len(places) > 0 {
		best := slices.MinFunc(places, n.sharableFirst)
		places = slices.DeleteFunc(places, func(place int) bool { return n.sharableFirst(best, place) < 0 })
	}
	uuids := make([]string, len(places))
	for i, place := range places {
		uuids[i] = n.inventory.GPUs[place].UUID
	}
	if count := min(at.match.count, len(uuids)); s.choose == nil || joins || count == 0 {
		return uuids[:count]
	}
	return ledger.UUIDs(s.choose(n.gpus(uuids), at.match.count))
}

// barrier is what the policy would put in a placement's way even if nothing ran, given what the guarantees divide.
func (s *Scheduler) barrier(at placement, total amounts) obstacle {
	for _, role := range slices.Backward(at.account.limited) {
		if found := exceeding(roleLimit, at.inAll(at.takes), role.limit, role.limit); found.cause != nothing {
			found.role = role
			return found
		}
	}
	unreserved, unguaranteed := at.node.ceiling(at.ruler.name), unlimited
	if len(s.floored) > 0 {
		unguaranteed = at.ruler.guarantee.Ceiling(total)
	}
	return cmp.Or(exceeding(reservedForOthers, at.whole(), unreserved, unreserved), exceeding(guaranteedToOthers, at.inAll(at.whole()), unguaranteed, unguaranteed))
}

// bestStart returns where, among some nodes, a request can start now. That is nowhere if it cannot. A gang looks at all nodes.
func (s *Scheduler) bestStart(p *pending, among []*node) placement {
	best, least := p.nowhere(), score{}
	if s.overLimit(p, p.amounts).cause != nothing {
		return best
	}
	if p.isGang() {
		if open := s.openTo(p); len(open) >= p.pool.size {
			return p.on(open[0])
		}
		return best
	}
	for _, n := range among {
		if !n.hasGPUsFor(p) || n.resting || !p.mayGo(n) {
			continue
		}
		preference := p.preference(n)
		if best.node != nil && !preference.before(least) {
			continue
		}
		if preference[len(preference)-1] = one(p.Image != "" && !n.images[p.Image]); best.node != nil && !preference.before(least) {
			continue
		}
		if at := p.on(n); !n.inDoubt(at.match) && s.fits(at) {
			best, least = at, preference
		}
	}
	return best
}

// hasGPUsFor is a quick test, which passes every node that has a request's GPUs free.
func (n *node) hasGPUsFor(p *pending) bool {
	return max(int64(n.idle)*unit, n.slack) >= p.amounts.GPUs
}

// preference packs tasks with GPUs, so that whole nodes stay free, and spreads those
// without, so that they strand no node's GPUs. It leaves the last part for the image.
func (p *pending) preference(n *node) score {
	switch {
	case p.amounts.IsZero():
		return score{int64(len(n.grants))}
	case !p.withGPUs:
		load := n.used.Plus(p.amounts)
		load.GPUs = 0
		return score{one(len(n.slots) > 0), thousandths(load.Dominant(n.total)), int64(len(n.grants))}
	case p.pool.all:
		return score{-int64(p.pool.matches[n.index].count)}
	}
	return score{one(n.slack < p.amounts.GPUs), one(!n.inUse), int64(n.idle)}
}
