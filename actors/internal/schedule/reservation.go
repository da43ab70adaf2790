package schedule

import (
	"slices"
	"time"

	"github.com/berth/berth/actors/internal/roletree"
)

// patience is how often a role's first ticket is overtaken from within the role before it is pinned.
const patience = 4

// A reservation keeps what a waiting ticket could use from the tickets behind it,
// and keeps nothing else.
type reservation struct {
	*ticket
	// ahead are the reservations that bind this one.
	ahead []*reservation
	// limiting is set if it waits for room under this role's limit. It then
	// keeps only that room, and nothing of the node.
	limiting *account
	// short is the resource that it lacks first.
	short roletree.Resource
	// behind is set if it would fit but for those ahead.
	behind bool
	// spare is what others may take of the node for as long as they like.
	spare amounts
	// start is when it will fit at the latest, or zero if that depends on a task with no time limit.
	start time.Time
	// victims must be evicted for it. It is imminent if it waits only for such as
	// those to stop, or for their memory to be given back.
	victims  []*grant
	imminent bool
	// idle is set if something stands unused for its sake.
	idle bool
}

// binds reports whether t must respect the reservation. A task with no GPUs does
// not wait behind one that still waits for GPUs with no end in sight. A nested
// one never does, since what is awaited may be the end of its parent.
func (r *reservation) binds(t *ticket) bool {
	if t.nested {
		return !r.withGPUs && !r.behind
	}
	return t.withGPUs || !r.withGPUs || r.short != roletree.GPUs || !r.start.IsZero()
}

// letsBy reports whether t, if it started now, would have ended by the reservation's start.
func (r *reservation) letsBy(t *ticket, now time.Time) bool {
	return !r.imminent && !r.start.IsZero() && t.stay < forever && t.stay <= r.start.Sub(now)
}

// lendsTo reports whether t could be evicted in time. A reservation that waits for
// a limit lends nothing, since it could not evict until the node had room for it too.
func (r *reservation) lendsTo(t *ticket) bool {
	return !r.imminent && t.preemptible && r.limiting == nil
}

// reserve works out a reservation. mayEvict lets it pick victims.
func (s *Scheduler) reserve(t *ticket, ahead []*reservation, limiting *account, mayEvict bool) *reservation {
	r := &reservation{ticket: t, ahead: ahead, limiting: limiting}
	s.suppose(func() {
		found := s.obstacle(t, nil)
		if r.short = found.resource; found.cause == nothing {
			r.short, r.behind = s.obstacle(t, ahead).resource, true
		}
		r.idle = s.leavesIdle(r, found)

		for _, g := range s.holders {
			if g.stopping {
				s.unbook(g)
			}
		}
		room := s.unreserved(t)
		candidates := evictable(s, r, s.holders, owner(t, room), room)
		if r.imminent = s.fits(t, ahead); !r.imminent && mayEvict {
			r.victims = fewest(s, r, candidates)
			r.imminent = len(r.victims) > 0
		}
		// Once it is imminent, what it leaves spare must not cost another eviction.
		if !r.imminent {
			for _, g := range candidates {
				s.unbook(g)
			}
		}
		s.foresee(r)
		if found.resource == roletree.GPUs && (found.cause == reservedForOthers || found.cause == guaranteedToOthers) {
			r.spare[roletree.GPUs] = 0 // What it lacks is a count, to which any GPU adds.
		}
	})
	return r
}

func (s *Scheduler) leavesIdle(r *reservation, found obstacle) bool {
	switch {
	case r.behind:
		return true
	case found.resource != roletree.GPUs:
		return found.available > 0 || r.withGPUs && r.limiting == nil
	case found.cause != tooFewGPUs:
		return found.available > 0
	}
	for place, at := range s.slots {
		if r.eligible.has(place) && 0 < at.load && at.load < unit {
			return true
		}
	}
	reserved, guaranteed := s.floorRooms(r.ticket, (*roletree.Floors).Room, takable)
	return found.available > 0 && reserved.Min(guaranteed)[roletree.GPUs] >= unit
}

func (s *Scheduler) foresee(r *reservation) {
	ready := func() bool {
		if r.limiting != nil {
			return limitObstacle(r.ticket, nil).cause == nothing
		}
		return s.fits(r.ticket, nil)
	}
	r.foresee(s, s.holders, s.now, ready, func() amounts {
		reserved, guaranteed := s.floorRooms(r.ticket, (*roletree.Floors).Room, takable)
		return s.free().Min(reserved).Min(guaranteed)
	})
}

// foresee ends the holders at their time limits, in order, until the ticket is ready.
// room gives what it could have at that point.
func (r *reservation) foresee(s trial, holders []*grant, now time.Time, ready func() bool, room func() amounts) {
	spare := func() amounts {
		left := room().Minus(r.amounts)
		left[roletree.GPUs] = roletree.Unlimited
		return left
	}
	r.spare = spare()
	start := now
	for rest := holders; !ready(); rest = rest[1:] {
		if len(rest) == 0 || !rest[0].timed() {
			return
		}
		if g := rest[0]; g.booked {
			s.unbook(g)
			start = later(start, g.end())
		}
	}
	r.start, r.spare = start, spare()
}

// pin lets the reservations for which something has stood idle keep their turn
// however the shares shift, or a large task would be passed for ever. Until then
// the head is simply whoever is fairest.
func (s *Scheduler) pin(reservations []*reservation) {
	for _, r := range reservations {
		rivals := slices.DeleteFunc(slices.Clone(r.ahead), func(other *reservation) bool { return other.limiting != nil && !r.account.Under(other.limiting) })
		// Pinned, it would pass that user's earlier tasks too.
		behindOwn := slices.ContainsFunc(rivals, func(other *reservation) bool { return other.account == r.account && r.overlaps(other.need) })
		if (r.idle || r.imminent) && !behindOwn || slices.Contains(s.pinned, r.ticket) {
			for _, each := range append(rivals, r) {
				s.pinOne(each)
			}
		}
	}
}

// overtake notes that t starts out of turn within its roles. Backfill raises a
// role's share, so enough of it would keep the role's first ticket from the head for ever.
func (s *Scheduler) overtake(t *ticket) {
	for _, first := range s.queue.overtakenBy(t) {
		if !first.overlaps(t.need) || s.awaitsRepair(first.need) {
			continue
		}
		if first.overtaken++; first.overtaken >= patience && !slices.Contains(s.pinned, first) {
			s.pinned = append(s.pinned, first)
		}
	}
}

// pinOne puts those that the node waits for before those that only a role does.
func (s *Scheduler) pinOne(r *reservation) {
	switch {
	case r.limiting == nil && !r.headed:
		s.unpin(r.ticket)
		at := slices.IndexFunc(s.pinned, func(t *ticket) bool { return !t.headed })
		if at < 0 {
			at = len(s.pinned)
		}
		r.headed, s.pinned = true, slices.Insert(s.pinned, at, r.ticket)
	case !slices.Contains(s.pinned, r.ticket):
		s.pinned = append(s.pinned, r.ticket)
	}
}

func (s *Scheduler) unpin(t *ticket) {
	t.headed = false
	s.pinned = slices.DeleteFunc(s.pinned, func(other *ticket) bool { return other == t })
}

// displaces reports whether a new ticket comes before a pinned one by its user's own order.
func (t *ticket) displaces(pinned *ticket) bool {
	return t.account == pinned.account && t.overlaps(pinned.need) && byTurn(t, pinned) < 0
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
