package schedule

import (
	"maps"
	"slices"

	"github.com/berth/berth/actors/internal/policy"
	"github.com/berth/berth/gpu"
)

// A Report is what a node tells its fleet. It never changes once made.
type Report struct {
	Capacity Scalars
	// Reserved is by role.
	Reserved map[string]policy.Resources
	GPUs     []gpu.GPU
	// Broken says why the driver can't be used just now.
	Broken string
	// OutOfUse says, by UUID, why a GPU won't come back by a task's ending.
	OutOfUse map[string]string
	// Cooling are the UUIDs of released GPUs whose memory is still being given back.
	Cooling []string
	Drained bool
	// Images are ids.
	Images []string
	// Held may have a claim on GPUs with no UUIDs, which has been accepted but not yet granted.
	Held []Holding
	// Waiting is the node's own queue.
	Waiting []Claim
}

// Report gives all of the node's report but Drained and Images.
func (s *Scheduler) Report() Report {
	report := Report{
		Capacity: s.capacity, Reserved: s.rules.Reserved, GPUs: s.view.Inventory.GPUs, Broken: s.view.Inventory.Broken,
		OutOfUse: map[string]string{},
	}
	for place, at := range s.slots {
		if uuid := report.GPUs[place].UUID; at.outOfUse != "" {
			report.OutOfUse[uuid] = at.outOfUse
		} else if at.cooling {
			report.Cooling = append(report.Cooling, uuid)
		}
	}
	for _, g := range s.grants {
		report.Held = append(report.Held, Holding{Claim: g.Claim, UUIDs: g.uuids, StartedAt: g.startedAt, Stopping: g.stopping})
	}
	slices.SortFunc(report.Held, func(a, b Holding) int { return byAge(a.Claim, b.Claim) })
	for _, t := range s.inOrder(len(s.queue.tickets)) {
		report.Waiting = append(report.Waiting, t.Claim)
	}
	return report
}

// WithoutGuarantees is the policy for the scheduler of a node in a fleet. The
// fleet keeps each guarantee once, where every node would keep it again.
func WithoutGuarantees(rules policy.Policy) policy.Policy {
	rules.Roles = maps.Clone(rules.Roles)
	for name, role := range rules.Roles {
		role.Guarantee = nil
		rules.Roles[name] = role
	}
	return rules
}
