package schedule

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth/berth/actors/internal/policy"
	"github.com/berth/berth/actors/internal/roletree"
	"github.com/berth/berth/messages/berthv1"
)

// SetPolicy replaces the rules, and returns what that decides. It stops no task
// for being over a new limit, and refuses none that waits.
func (s *Scheduler) SetPolicy(rules policy.Policy, now time.Time) []Decision {
	s.now, s.rules = now, rules
	return append(s.rebuild(), s.dispatch()...)
}

// Roles lists the role tree, each role before its sub-roles, without members or times.
func (s *Scheduler) Roles() []*berthv1.Role {
	running := map[*account]int32{}
	for _, g := range s.grants {
		for a := g.account; a != nil; a = a.Parent() {
			running[a]++
		}
	}
	var roles []*berthv1.Role
	for _, a := range s.tree.Roles() {
		quota := a.Quota()
		role := &berthv1.Role{
			Name: a.Name(), Weight: quota.Weight, Share: a.Held().Dominant(s.tree.Total()), Running: running[a],
			Allocated: byName(a.Allocated(), -1), Offered: byName(a.Offered(), -1), Reserved: byName(a.Reserved(), 0),
			Guarantee: byName(quota.Guarantee, 0), Limit: byName(quota.Limit, roletree.Unlimited),
		}
		if g := s.queue.groups[a]; g != nil {
			role.Queued = int32(g.size)
		}
		roles = append(roles, role)
	}
	return roles
}

// byName leaves out the resources whose amount is omit.
func byName(all amounts, omit int64) map[string]float64 {
	named := map[string]float64{}
	for _, resource := range roletree.Resources {
		if all[resource] != omit {
			named[resource.String()] = float64(all[resource]) / unit
		}
	}
	return named
}

// fromPolicy takes what given lacks from absent.
func fromPolicy(given policy.Resources, absent amounts) amounts {
	for _, resource := range roletree.Resources {
		if amount, named := given[resource.String()]; named {
			absent[resource] = amount
		}
	}
	return absent
}

// configure gives the tree the policy and the node's size, and starts the floors afresh.
func (s *Scheduler) configure() {
	quotas := map[string]roletree.Quota{}
	for name, role := range s.rules.Roles {
		quotas[name] = roletree.Quota{
			Weight: cmp.Or(role.Weight, 1), Guarantee: fromPolicy(role.Guarantee, amounts{}), Limit: fromPolicy(role.Limit, unlimited),
		}
	}
	node := roletree.Node{Total: s.capacity.amounts(), Reserved: map[string]amounts{}}
	node.Total[roletree.GPUs] = int64(len(s.view.Inventory.GPUs)) * unit
	for name, reserved := range s.rules.Reserved {
		node.Reserved[name] = fromPolicy(reserved, amounts{})
	}
	must(s.tree.Configure(quotas))
	must(s.tree.UpdateNode(here, node))

	reserved, guaranteed := map[string]amounts{}, map[string]amounts{}
	s.floored = nil
	for _, role := range slices.Backward(s.tree.Roles()) {
		if !floor(role).IsZero() {
			reserved[role.Name()], guaranteed[role.Name()] = role.Reserved(), floor(role)
			s.floored = append(s.floored, role)
		}
	}
	s.reserved, s.guaranteed = roletree.NewFloors(reserved), roletree.NewFloors(guaranteed)
}

// join returns the claim's account, which lasts until each join has had its leave.
func (s *Scheduler) join(claim Claim) *account {
	a, err := s.tree.AddSubmitter(claim.submitter(), nil)
	must(err)
	s.claims[claim.submitter()]++
	return a
}

func (s *Scheduler) leave(claim Claim) {
	who := claim.submitter()
	if s.claims[who]--; s.claims[who] == 0 {
		delete(s.claims, who)
		s.tree.RemoveSubmitter(who)
	}
}
