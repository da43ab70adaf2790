package schedule

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/berth/berth/actors/internal/roletree"
)

// evictionTrials bounds the search for the fewest victims. It covers every subset of ten.
const evictionTrials = 1024

// floor is what a role can count on.
func floor(role *account) amounts { return role.Quota().Guarantee.Max(role.Reserved()) }

// covers reports whether a role's floor has room for more. A task with GPUs is
// judged by its GPUs alone, since most guarantees name nothing else.
func covers(role *account, task, more amounts) bool {
	if task[roletree.GPUs] > 0 {
		task = amounts{roletree.GPUs: task[roletree.GPUs]}
	}
	left := floor(role).Minus(role.Held()).Minus(more)
	for _, resource := range roletree.Resources {
		if task[resource] > 0 && left[resource] < 0 {
			return false
		}
	}
	return !task.IsZero()
}

// unreserved is what a ticket could have with no eviction. Its GPUs are whole ones.
// What is reserved for other roles may stand idle, but is never the ticket's.
func (s *Scheduler) unreserved(t *ticket) amounts {
	reserved, _ := s.floorRooms(t, (*roletree.Floors).Room, takable)
	return s.withoutEvicting(t, s.free(), reserved)
}

func (b *board) withoutEvicting(t *ticket, free, reserved amounts) amounts {
	room := free.Min(reserved)
	open, needsNew := b.open(t, nil)
	if room[roletree.GPUs] = int64(open) * unit; needsNew {
		room[roletree.GPUs] = min(int64(open), reserved[roletree.GPUs]/unit) * unit
	}
	return room
}

// owner returns the nearest role whose guarantee entitles a ticket to evict, or nil.
// room is what it could have without.
func owner(t *ticket, room amounts) *account {
	lacks := t.amounts
	// A task larger than the guarantee may reclaim that much. A preemptible one
	// may not, or two such could evict each other by turns.
	if open := room[roletree.GPUs]; !t.preemptible && open < int64(t.count)*unit {
		lacks[roletree.GPUs] -= open
	}
	for a := t.account; a != nil; a = a.Parent() {
		if covers(a, t.amounts, lacks) {
			return a
		}
	}
	return nil
}

// A trial can take grants off a node and put them back, to see what would fit.
type trial interface {
	book(*grant)
	unbook(*grant)
	fits(*ticket, []*reservation) bool
	entitled(*grant, *reservation) bool
}

// evictable lists the preemptible grants that passed the reservation, or that have
// borrowed what it lacks. The smallest come first, and of those the youngest.
func evictable(s trial, r *reservation, holders []*grant, owner *account, room amounts) []*grant {
	var found []*grant
	for _, g := range holders {
		if g.booked && g.preemptible() && (g.yieldsTo(r) || owner != nil && g.borrows(r, owner, room)) && !s.entitled(g, r) {
			found = append(found, g)
		}
	}
	slices.SortFunc(found, func(a, b *grant) int {
		return cmp.Or(cmp.Compare(a.amounts[roletree.GPUs], b.amounts[roletree.GPUs]), b.grantedAt.Compare(a.grantedAt), byAge(b.Claim, a.Claim))
	})
	return found
}

func (g *grant) yieldsTo(r *reservation) bool { return g.passed && g.wentBefore(r) }

// wentBefore reports whether r may be what a grant passed, or backfilled ahead of.
// A record does not say that it did either, so a recovered grant is cleared if r
// would have fitted in its place, or comes after it in their user's own order.
func (g *grant) wentBefore(r *reservation) bool {
	if g.recovered {
		_, larger := r.amounts.Exceeds(g.amounts)
		if !larger || r.account == g.account && byTurn(new(blankTicket(g.Claim)), r.ticket) < 0 {
			return false
		}
	}
	return !r.Due.After(g.grantedAt)
}

// borrows reports whether a grant has something that is guaranteed to owner, and that r lacks.
func (g *grant) borrows(r *reservation, owner *account, room amounts) bool {
	if g.account.Under(owner) {
		return false
	}
	lacks := r.amounts.Beyond(room)
	if r.limiting != nil && g.account.Under(r.limiting) {
		lacks[r.short] = 1
	}
	return !lacks.Min(g.amounts).Min(floor(owner)).IsZero()
}

func (*Scheduler) entitled(g *grant, r *reservation) bool { return entitled(g, r, nil) }

// entitled reports whether a grant is within a guarantee that r has no part in,
// once each role has let go of what is leaving.
func entitled(g *grant, r *reservation, leaving sums) bool {
	for a := g.account; !r.account.Under(a); a = a.Parent() {
		if covers(a, g.amounts, leaving[a].Negated()) {
			return true
		}
	}
	return false
}

// fewest returns the fewest candidates whose ending lets the reservation start, or
// none if no choice of them would. It leaves the books as they were.
func fewest(s trial, r *reservation, candidates []*grant) []*grant {
	if len(candidates) == 0 || !fitsWithout(s, r, candidates) {
		return nil
	}
	trials := evictionTrials
	var search func(rest []*grant, count int) []*grant
	search = func(rest []*grant, count int) []*grant {
		for i := 0; i+count <= len(rest) && trials > 0; i++ {
			if s.entitled(rest[i], r) {
				continue
			}
			var found []*grant
			s.unbook(rest[i])
			if count > 1 {
				found = search(rest[i+1:], count-1)
			} else if trials--; s.fits(r.ticket, r.ahead) {
				found = []*grant{}
			}
			s.book(rest[i])
			if found != nil {
				return append(found, rest[i])
			}
		}
		return nil
	}
	for count := 1; count <= len(candidates) && trials > 0; count++ {
		if found := search(candidates, count); found != nil {
			return found
		}
		trials-- // For the branches that entitlements cut short.
	}
	return largestFirst(s, r, candidates)
}

// largestFirst takes victims until there are enough, then spares each that is not needed.
func largestFirst(s trial, r *reservation, candidates []*grant) []*grant {
	var victims []*grant
	for _, g := range slices.Backward(candidates) {
		if !s.fits(r.ticket, r.ahead) && !s.entitled(g, r) {
			s.unbook(g)
			victims = append(victims, g)
		}
	}
	enough := s.fits(r.ticket, r.ahead)
	victims = slices.DeleteFunc(victims, func(g *grant) bool {
		if s.book(g); !enough || s.fits(r.ticket, r.ahead) {
			return true
		}
		s.unbook(g)
		return false
	})
	for _, g := range victims {
		s.book(g)
	}
	return victims
}

func fitsWithout(s trial, r *reservation, grants []*grant) bool {
	for _, g := range grants {
		s.unbook(g)
	}
	fits := s.fits(r.ticket, r.ahead)
	for _, g := range grants {
		s.book(g)
	}
	return fits
}

func evict(r *reservation) []Decision {
	decisions := make([]Decision, len(r.victims))
	for i, g := range r.victims {
		g.stopping, g.evicted = true, fmt.Sprintf("role %s needs what it is guaranteed, for task %s", r.role(), r.Attempt.Task)
		if g.yieldsTo(r) {
			g.evicted = fmt.Sprintf("task %s, which was ahead of it in the queue, can now start", r.Attempt.Task)
		}
		decisions[i] = Decision{Attempt: g.Attempt, Evict: g.evicted}
	}
	return decisions
}
