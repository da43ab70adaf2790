package schedule

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/actors/internal/roletree"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/messages/berthv1"
)

// here is this node's name in the role tree.
const here roletree.NodeID = "local"

// A grant is what an attempt holds.
type grant struct {
	Claim
	who     roletree.Submitter
	account *account
	uuids   []string
	amounts amounts
	// startedAt is zero while it is only offered. Its use up to chargedAt is in the past use.
	grantedAt, startedAt, chargedAt time.Time
	// passed is set if it took what was kept for another, for being preemptible, and
	// backfilled if it did for its time limit. If it was recovered, they say only that it may have.
	passed, backfilled, recovered bool
	// stopping is set once it is on its way out, and evicted says why if that was decided here.
	stopping bool
	evicted  string
	// booked is unset only within suppose.
	booked bool
}

func (g *grant) preemptible() bool { return g.Spec.GetPreemptible() }

func (g *grant) timed() bool { return g.timeLimit() < forever }

func (g *grant) end() time.Time {
	if g.startedAt.IsZero() {
		return g.grantedAt.Add(g.timeLimit())
	}
	return g.startedAt.Add(g.timeLimit())
}

func byEnd(a, b *grant) int { return cmp.Or(a.end().Compare(b.end()), byAge(a.Claim, b.Claim)) }

// hold enters a grant whose GPUs the ledger has given it.
func (s *Scheduler) hold(g *grant) {
	g.who, g.account = g.submitter(), s.join(g.Claim)
	g.amounts[roletree.GPUs] = int64(len(g.uuids)) * cmp.Or(g.gpuShare(), unit)
	s.grants[g.Attempt] = g
	if !g.amounts.IsZero() {
		s.holders = insert(s.holders, g, byEnd)
	}
	s.book(g)
	s.queue.reorder(g.account)
}

// drop undoes hold, and charges the grant's use so far.
func (s *Scheduler) drop(g *grant) {
	s.charge(g)
	delete(s.grants, g.Attempt)
	if !g.amounts.IsZero() {
		s.holders = remove(s.holders, g, byEnd)
	}
	s.unbook(g)
	s.queue.reorder(g.account)
	s.leave(g.Claim)
}

// revise changes a grant, and keeps every account and order true.
func (s *Scheduler) revise(g *grant, change func()) {
	s.drop(g)
	change()
	s.hold(g)
}

func (s *Scheduler) book(g *grant) {
	must(s.tree.Offer(here, g.who, g.amounts))
	if !g.startedAt.IsZero() {
		must(s.tree.Use(here, g.who, g.amounts))
	}
	s.occupy(g, true)
}

func (s *Scheduler) unbook(g *grant) {
	if g.startedAt.IsZero() {
		must(s.tree.Decline(here, g.who, g.amounts))
	} else {
		must(s.tree.Recover(here, g.who, g.amounts))
	}
	s.occupy(g, false)
}

// suppose lets think unbook grants to see what would fit, and then books them
// again. Meanwhile a GPU that is cooling counts as free.
func (s *Scheduler) suppose(think func()) {
	s.supposing = true
	think()
	s.supposing = false
	for _, g := range s.holders {
		if !g.booked {
			s.book(g)
		}
	}
}

// inspect brings the slots' health up to date.
func (s *Scheduler) inspect() {
	for place, status := range s.GPUs() {
		at := &s.slots[place]
		_, released := s.cooling[status.UUID]
		at.outOfUse, at.cooling = "", released && status.State == berthv1.GpuBusy
		if status.State != berthv1.GpuFree && status.State != berthv1.GpuAllocated && !at.cooling {
			at.outOfUse = fmt.Sprintf("GPU %d is %s: %s", status.Index, status.State, status.Reason)
		}
	}
}

// gpusOf gives only the UUID of a GPU that has left the inventory.
func (s *Scheduler) gpusOf(g *grant) []gpu.GPU {
	gpus := slices.Grow([]gpu.GPU(nil), len(g.uuids))
	for _, uuid := range g.uuids {
		if place, present := s.placeOf[uuid]; present {
			gpus = append(gpus, s.view.Inventory.GPUs[place])
		} else {
			gpus = append(gpus, gpu.GPU{UUID: uuid})
		}
	}
	return gpus
}

// must is for the role tree's refusals, which here could only mean that the books are wrong.
func must(err error) {
	if err != nil {
		panic(fmt.Errorf("the scheduler's accounts are wrong: %w", err))
	}
}
