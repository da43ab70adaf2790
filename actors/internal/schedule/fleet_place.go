package schedule

import (
	"slices"

	"github.com/berth/berth/actors/internal/roletree"
)

// A placement is a node on which an entry can start now. It is zero if there is none.
type placement struct {
	on                *member
	passes, backfills bool
}

// A score orders the nodes for one entry, lowest first.
type score [4]int64

func (s score) before(other score) bool { return slices.Compare(s[:], other[:]) < 0 }

func one(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}

// score packs tasks with GPUs, so that whole nodes stay free, and spreads those
// without, so that they strand no node's GPUs. It leaves the last part for the image.
func (f *Fleet) score(e *entry, m *member) score {
	switch {
	case e.amounts.IsZero():
		return score{int64(len(m.tenants))}
	case !e.withGPUs:
		load := m.used.Plus(e.amounts)
		load[roletree.GPUs] = 0
		return score{one(len(m.slots) > 0), thousandths(load.Dominant(m.total)), int64(len(m.tenants))}
	case e.scope.all:
		return score{-int64(e.scope.matches[m.index].count)}
	}
	return score{one(e.share == 0 || m.slack < e.share), one(f.untouched.has(m.index)), int64(m.idleGPUs)}
}

// hasGPUs is a quick test, which passes every node that has a need's GPUs free.
func (m *member) hasGPUs(n *need) bool {
	return m.idleGPUs >= n.count || n.share > 0 && m.slack >= n.share
}

// candidates are the nodes that are worth a look for a need.
func (f *Fleet) candidates(n *need) nodeSet {
	if n.withGPUs {
		return f.roomy
	}
	return f.ready
}

// bestOpening looks among the given nodes for where an entry can start now.
func (f *Fleet) bestOpening(e *entry, among nodeSet) (best placement) {
	var (
		least      score
		unhindered amounts // The most that is known to be under its limits.
	)
	candidates := f.candidates(&e.need)
	packs := e.withGPUs && !e.scope.all
	for i := range e.scope.nodes.and(among) {
		m := f.members[i]
		// The sets spare it a look at each member, which is most of the cost.
		outpacked := packs && best.on != nil && f.untouched.has(i) && !f.untouched.has(best.on.index)
		if !candidates.has(i) || outpacked || !m.hasGPUs(&e.need) {
			continue
		}
		s := f.score(e, m)
		if best.on != nil && !s.before(least) {
			continue
		}
		if s[len(s)-1] = one(e.request.Image != "" && !m.images[e.request.Image]); best.on != nil && !s.before(least) {
			continue
		}
		t := f.aimed(e, m)
		if _, more := t.amounts.Exceeds(unhindered); more {
			if f.limitObstacle(e, t.amounts).cause != nothing {
				if e.scope.all { // It may come to fewer on another node.
					continue
				}
				return placement{}
			}
			unhindered = t.amounts
		}
		if o := f.opening(e, t, m); o != nil {
			best, least = placement{m, o.passes, o.backfills || f.foreseesLimit(e.account)}, s
		}
	}
	return best
}

// aimed returns an entry's ticket for a node. It lasts until the next call.
func (f *Fleet) aimed(e *entry, m *member) *ticket {
	f.probe = e.ticket
	f.probe.aim(e.scope.matches[m.index])
	return &f.probe
}

// binding lists the reservations on a node that an entry must respect. It lasts until the next call.
func (f *Fleet) binding(e *entry, m *member) []*reservation {
	f.ahead = f.ahead[:0]
	for _, h := range m.heads {
		if h.precedes(e) && h.binds(&e.ticket) {
			f.ahead = append(f.ahead, &h.reservation)
		}
	}
	return f.ahead
}

func (f *Fleet) opening(e *entry, t *ticket, m *member) *opening {
	if m.inDoubt(t) {
		return nil
	}
	return openingAmong(f.binding(e, m), t, f.now, func(t *ticket, ahead []*reservation) bool {
		found := f.obstacle(e, t, m, ahead)
		f.shutOut = f.shutOut || found.cause == guaranteedToOthers
		return found.cause == nothing
	})
}

// obstacle checks an entry's ticket for a node against all but its limits.
func (f *Fleet) obstacle(e *entry, t *ticket, m *member, ahead []*reservation) obstacle {
	return m.lack(t, ahead, m.free(), func() (amounts, amounts) {
		return m.reservedRoom(t.role(), (*roletree.Floors).Room), f.unguaranteed(e, m, ahead)
	})
}

// offer binds an entry to a node.
func (f *Fleet) offer(e *entry, at placement) {
	m := at.on
	if e.head == nil {
		f.overtake(e, m)
	}
	f.dequeue(e)
	o := &offer{request: e.request, shuns: e.shuns, passes: at.passes, backfills: at.backfills}
	f.bind(m, o)
	f.holdOffer(m, o)
	f.forget(e)
	f.summarize(m)
	f.moves = append(f.moves, Move{Attempt: e.Attempt, Node: m.name})
	for _, h := range m.heads {
		f.keep(h, m)
	}
}
