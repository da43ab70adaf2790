package schedule

import (
	"time"

	"github.com/berth/berth/actors/internal/roletree"
)

// A prospect is what a request has to wait for on a node.
type prospect struct {
	// start is when it will fit at the latest, or zero if that depends on a task with no time limit.
	start time.Time
	// spare is what others may take of the node for as long as they like.
	spare amounts
	// imminent is set if it waits only for tasks to stop, or for their memory to be
	// given back, and behind if it must wait for another reservation first.
	imminent, behind bool
	rank             score
}

func (p prospect) keepsLessThan(other prospect, now time.Time) bool {
	return other.imminent && !p.imminent || other.behind != p.behind || p.start.After(later(other.start, now)) || !p.spare.Beyond(other.spare).IsZero()
}

// foresee ends a node's tasks at their time limits, in order, until a placement fits.
func (s *Scheduler) foresee(at placement) (future prospect) {
	n := at.node
	spare := func() amounts {
		left := n.free().Min(n.unreserved(at.ruler.name)).Min(s.unguaranteed(at, nil)).Minus(at.takes)
		left.GPUs = roletree.Unlimited
		return left
	}
	s.suppose(n, func() {
		lacksReserved := s.obstacle(at, nil).cause == reservedForOthers
		s.liftStopping(n)
		now, stopped := spare(), s.fits(at)
		s.liftPreemptible(at)
		open, _ := at.openGPUs(nil)
		more, _ := at.keepsMore()
		future.imminent = stopped || s.fits(at)
		future.behind = !future.imminent && (!more || open >= at.match.count && s.obstacle(at, nil).cause == nothing)
		if future.imminent {
			// What it leaves spare must not cost another preemption.
			future.start, future.spare, future.rank = s.now, now, score{0, one(!stopped)}
			return
		}
		inevitable := s.liftInevitable(at)
		future.spare, future.rank = spare(), score{1 + one(!more), 1, 0, int64(max(at.match.count-open, 0))}
		for _, g := range inevitable {
			s.lift(g, false)
		}
		if future.start = s.endUntilFit(at); !future.start.IsZero() {
			future.spare, future.rank[1], future.rank[2] = spare(), 0, future.start.Unix()
		}
		if lacksReserved && at.withGPUs {
			future.spare.GPUs = 0 // What it lacks is a count, to which any GPU adds.
		}
	})
	return future
}

// liftInevitable lifts the grants that must end before a placement can have its GPUs, and returns those.
func (s *Scheduler) liftInevitable(at placement) (lifted []*grant) {
	for _, g := range at.node.holders {
		taken := 0
		for _, place := range g.places {
			taken += int(one(at.match.has(place)))
		}
		if !g.lifted && at.pool.share == 0 && len(at.match.places)-taken < at.match.count {
			s.lift(g, true)
			lifted = append(lifted, g)
		}
	}
	return lifted
}

// endUntilFit lifts grants in the order of their time limits, and returns when a placement first fits, or zero.
func (s *Scheduler) endUntilFit(at placement) time.Time {
	start := s.now
	for rest := at.node.holders; s.obstacle(at, nil).cause != nothing; rest = rest[1:] {
		if len(rest) == 0 || !rest[0].timed {
			return time.Time{}
		}
		if g := rest[0]; !g.lifted {
			s.lift(g, true)
			start = later(start, g.ends)
		}
	}
	return start
}
