package schedule

import (
	"slices"
	"time"

	"github.com/berth/berth/actors/internal/roletree"
)

// A filter lets a pass skip the requests of a class that it could do nothing for. It is only
// for speed, so it may admit too many but never too few. Room only shrinks during a pass.
type filter struct {
	// It holds for the pass with this number, and was exact after so many actions.
	pass, actions int
	// size counts the class's requests in the queue, and least and most bound them.
	size int
	// live is set unless the present walk has found that it admits none of them.
	live        bool
	least, most gap
	// gaps are the largest requests that could start or reserve. None is within another.
	gaps []gap
	// A request for more than this could reserve the room that is left under a limit.
	underLimits amounts
	// everywhere is the last pass in which the class must be tried on every node, since
	// a limit or a guarantee that stood in its way may have eased.
	everywhere int
	// These have what each of the requests asks for.
	cpus, mem, stays multiset
}

type gap struct {
	cpus, mem int64
	stay      time.Duration
}

func gapOf(room amounts, stay time.Duration) gap {
	return gap{max(room.CPUs, 0), max(room.Mem, 0), stay}
}

func (g gap) holds(other gap) bool {
	return other.stay <= g.stay && other.cpus <= g.cpus && other.mem <= g.mem
}

func (f *filter) holds(wanted gap) bool {
	for _, g := range f.gaps {
		if g.holds(wanted) {
			return true
		}
	}
	return false
}

func (f *filter) admits(p *pending) bool {
	return f.holds(gapOf(p.amounts, p.stay)) || !p.amounts.Beyond(f.underLimits).IsZero()
}

// count notes that a request has joined the queue, or with -1 that it has left.
func (c *class) count(p *pending, change int) {
	c.size += change
	c.setLive(c.live || change > 0)
	c.least.cpus, c.most.cpus = c.cpus.add(p.amounts.CPUs, change)
	c.least.mem, c.most.mem = c.mem.add(p.amounts.Mem, change)
	shortest, longest := c.stays.add(int64(p.stay), change)
	c.least.stay, c.most.stay = time.Duration(shortest), time.Duration(longest)
}

func (c *class) setLive(live bool) {
	if live = live && c.size > 0; live != c.live {
		c.live, c.ruler.live = live, c.ruler.live+int(2*one(live)-1)
	}
}

// admitsAny is false if the filter, which must have been measured, admits none of the class's requests.
func (c *class) admitsAny() bool {
	return c.holds(c.least) || c.limited && !(amounts{GPUs: c.pool.leastGPUs(), CPUs: c.most.cpus, Mem: c.most.mem}).Beyond(c.underLimits).IsZero()
}

// admits reports whether a request is worth its turn.
func (s *Scheduler) admits(e entry, in *scope) bool {
	if e.pass == s.passes {
		return e.admits(e.pending)
	}
	if in.scarce {
		if s.measure(e.class, in); !e.live || !e.admits(e.pending) {
			return false
		}
		e.pass = 0 // Its turn may yet make room for the rest of its class.
	}
	return true
}

func (f *filter) add(g gap) {
	if !f.holds(g) {
		f.gaps = append(slices.DeleteFunc(f.gaps, g.holds), g)
	}
}

// measure brings a class's filter up to date.
func (s *Scheduler) measure(c *class, in *scope) {
	if c.pass == s.passes && c.actions == s.actions {
		return
	}
	c.pass, c.actions, c.gaps, c.underLimits = s.passes, s.actions, c.gaps[:0], unlimited
	in.probe.class, in.probe.account, in.probe.amounts, in.probe.stay = c, c.ruler, amounts{GPUs: c.pool.leastGPUs()}, forever
	s.findGaps(&in.probe, s.nodesFor(c, in))
	c.setLive(c.admitsAny())
}

// findGaps tries a class's smallest possible request on some nodes.
func (s *Scheduler) findGaps(probe *pending, among []*node) {
	c := probe.class
	if probe.isGang() {
		if s.mayActOnGang(probe, among) {
			c.add(gapOf(unlimited, forever))
		}
		return
	}
	for _, role := range c.ruler.limited {
		if !c.impatient {
			c.underLimits = c.underLimits.Min(s.reservable(probe, role))
		}
	}
	mayReserve := s.overLimit(probe, probe.amounts).cause == nothing && !c.impatient
	probe.stay = 0
	mayStart := mayReserve || s.overLimit(probe, probe.amounts).cause == nothing
	if !mayStart && c.ruler.limited[0].lent.IsZero() {
		return
	}
	needsOpening := s.needsOpening(c)
	for _, n := range among {
		mayClear := n.mayClear(probe)
		if !mayClear && needsOpening && (n.keptWhole || !mayReserve) {
			continue // It has nothing to give, and nothing to keep.
		}
		if probe.stay = forever; mayReserve && s.worthKeeping(probe, n) {
			c.add(gapOf(probe.keepable(n), forever))
		}
		switch probe.stay = 0; {
		case n.mayYield(probe) && !c.impatient && s.mayPreempt(probe, n):
			s.suppose(n, func() {
				restore := probe.withoutTimeLimit()
				s.liftPreemptible(probe.on(n))
				restore()
				s.addGaps(probe.on(n))
			})
		case mayStart && mayClear && n.hasGPUsFor(probe) && !n.resting && probe.mayGo(n):
			s.addGaps(probe.on(n))
		}
		if c.holds(c.most) {
			c.add(gapOf(unlimited, forever)) // It admits all, so the other nodes can add nothing.
			return
		}
	}
}

// reservable is the room that is left under a limit. Where none is left or lent, no request is large enough to reserve it.
func (s *Scheduler) reservable(probe *pending, role *account) amounts {
	left := s.underLimit(probe, role)
	return roletree.Each(func(resource roletree.Resource) int64 {
		if left.Of(resource)+role.lent.Of(resource)*one(!probe.preemptible && !probe.pool.awaits(role)) <= 0 {
			return roletree.Unlimited
		}
		return max(left.Of(resource), 0)
	})
}

// addGaps adds what there is on a node for each stay that some reservation lets by. It must be given a stay of 0.
func (s *Scheduler) addGaps(probe placement) {
	if !s.fits(probe) {
		return
	}
	s.addGap(probe, forever)
	for _, role := range probe.account.limited {
		for _, r := range role.reservations {
			s.addGap(probe, r.window(s.now))
		}
	}
	for _, r := range probe.node.reservations {
		s.addGap(probe, r.window(s.now))
	}
}

func (s *Scheduler) addGap(probe placement, stay time.Duration) {
	n := probe.node
	if probe.stay = stay; stay <= 0 || probe.holds(gapOf(n.free(), stay)) || !s.fits(probe) {
		return
	}
	ahead := s.inTheWay(probe)
	here, anywhere := n.free().Min(n.unreserved(probe.ruler.name)).Min(spareBeside(ahead)), s.unguaranteed(probe, ahead)
	for _, role := range probe.account.limited {
		anywhere = anywhere.Min(s.underLimit(probe.pending, role))
	}
	if !gapOf(anywhere, 0).holds(gapOf(here, 0)) {
		s.throttle(probe.class)
	}
	probe.add(gapOf(here.Min(anywhere), stay))
}
