package schedule

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/actors/internal/policy"
	"github.com/berth/berth/actors/internal/roletree"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/messages"
)

// A Report is what a node says of itself. It never changes once made.
type Report struct {
	Capacity Scalars
	// Reserved is by role.
	Reserved map[string]policy.Resources
	GPUs     []gpu.GPU
	// Broken says why the driver can't be used just now, and absent why there are no GPUs.
	Broken, absent string
	// OutOfUse says, by UUID, why a GPU won't come back by a task's ending.
	OutOfUse map[string]string
	// Cooling are the UUIDs of released GPUs whose memory is still being given back.
	Cooling []string
	Drained bool
	// Fault is as in View.
	Fault string
	// Images are ids.
	Images []string
	// Held may have a grant of GPUs with no UUIDs, which the node has accepted but not yet made.
	Held []Grant
}

// SetNode takes a node's report, which replaces its last. The node need not be
// known, and may have been silent.
func (s *Scheduler) SetNode(name string, report Report, now time.Time) error {
	s.now = now
	if err := report.check(s.byName[name]); err != nil {
		return err
	}
	n := s.node(name)
	returned := n.silent
	refitted := s.refit(n, report)
	if returned {
		for _, task := range slices.Sorted(maps.Keys(n.offers)) {
			s.holdOffer(n, n.offers[task])
		}
	}
	if !s.reconcile(n, report.Held) && !refitted {
		return nil
	}
	if len(n.declined) > 0 {
		n.resting, n.declined = false, nil
		s.touch(n)
	}
	guessed := slices.Clone(n.guessed)
	for _, g := range guessed {
		s.drop(g)
	}
	for _, g := range guessed {
		s.guess(g)
		s.hold(g)
	}
	return nil
}

// reconcile makes a node's grants agree with its report, and says whether any changed.
func (s *Scheduler) reconcile(n *node, held []Grant) (changed bool) {
	for _, g := range n.grants {
		if g.listed && !slices.ContainsFunc(held, func(h Grant) bool { return h.Attempt == g.Attempt }) {
			s.drop(g)
			changed = true
		}
	}
	for _, h := range held {
		g := n.grants[h.Attempt]
		unforeseen := g == nil
		switch {
		case unforeseen:
			s.supersede(h.Attempt)
			s.dropEarlier(n, h.Attempt)
			g = &grant{node: n, grantedAt: cmp.Or(h.StartedAt, s.now)}
		case g.agrees(h):
			continue
		default:
			s.release(g)
		}
		h.Stopping = h.Stopping || g.Stopping
		if g.Grant, g.offered, g.listed, g.guess = h, false, true, nil; len(h.UUIDs) == 0 {
			s.guess(g)
		}
		s.hold(g)
		if s.touch(n); unforeseen && s.unshelters(g) {
			s.touchAll()
		}
		changed = true
	}
	return changed
}

func (g *grant) agrees(h Grant) bool {
	sameSize := g.Spec == h.Spec || g.scalars() == h.scalars() && g.longestStay() == h.longestStay() && g.gpuShare() == h.gpuShare()
	sameGPUs := g.guess == nil && slices.Equal(g.UUIDs, h.UUIDs) || g.guess != nil && len(h.UUIDs) == 0
	return g.listed && sameSize && sameGPUs && g.StartedAt.Equal(h.StartedAt) && (g.Stopping || !h.Stopping)
}

// Silence takes a node and all that is on it out of the accounts, until its next
// report. Its hardware is remembered, and so are the offers that it has yet to answer.
func (s *Scheduler) Silence(name string, now time.Time) {
	s.now = now
	n := s.byName[name]
	if n == nil || n.silent {
		return
	}
	for _, g := range n.grants {
		s.release(g)
	}
	n.silent, s.total, s.stale = true, s.total.Minus(n.total), s.stale || len(n.report.Reserved) > 0
	s.rateBelow(s.root)
	s.reconsider(n)
}

// Totals gives what the node has and what is held of that, by resource.
func (r Report) Totals() (total, held map[string]float64) {
	var sum amounts
	for _, h := range r.Held {
		sum = sum.Plus(h.scalars())
		sum.GPUs += int64(len(h.UUIDs)) * cmp.Or(h.gpuShare(), unit)
	}
	return byName(r.total(), -1), byName(sum, -1)
}

func (r Report) whyOutOfUse(uuid string) string { return cmp.Or(r.OutOfUse[uuid], r.Broken) }

func (r Report) total() amounts {
	total := r.Capacity.amounts()
	total.GPUs = int64(len(r.GPUs)) * unit
	return total
}

// reservedByRole counts what is reserved for a role in the roles above it too.
func (r Report) reservedByRole() map[string]amounts {
	reserved := map[string]amounts{}
	for role, resources := range r.Reserved {
		for role := range roletree.Lineage(role) {
			reserved[role] = reserved[role].Plus(fromPolicy(resources, amounts{}))
		}
	}
	return reserved
}

// check passes over the grants that its node, if that is known, has already.
func (r Report) check(n *node) error {
	if !r.total().Min(amounts{}).IsZero() {
		return fmt.Errorf("a node cannot have %+v", r.Capacity)
	}
	for role, reserved := range r.Reserved {
		if err := messages.CheckRole(role); err != nil {
			return err
		} else if !fromPolicy(reserved, amounts{}).Min(amounts{}).IsZero() {
			return fmt.Errorf("a node cannot reserve %v", reserved)
		}
	}
	for _, h := range r.Held {
		if n != nil && slices.ContainsFunc(n.holders, func(g *grant) bool { return g.Spec == h.Spec }) {
			continue
		}
		if err := h.check(); err != nil {
			return err
		}
	}
	return nil
}

func sameHardware(a, b Report) bool {
	return a.Capacity == b.Capacity && a.Broken == b.Broken && maps.EqualFunc(a.Reserved, b.Reserved, maps.Equal) &&
		slices.EqualFunc(a.GPUs, b.GPUs, func(x, y gpu.GPU) bool {
			return x.UUID == y.UUID && x.Index == y.Index && x.Model == y.Model && x.MemoryBytes == y.MemoryBytes && x.MIGProfile == y.MIGProfile &&
				x.ComputeMode == y.ComputeMode
		})
}

func sameHealth(a, b Report) bool {
	return a.Drained == b.Drained && a.Fault == b.Fault && maps.Equal(a.OutOfUse, b.OutOfUse) && slices.Equal(a.Cooling, b.Cooling) && slices.Equal(a.Images, b.Images)
}
