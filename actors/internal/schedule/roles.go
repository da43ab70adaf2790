package schedule

import (
	"iter"
	"maps"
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
func (s *Scheduler) Roles() []*berthv1.Role { return s.roles(maps.Values(s.grants), nil) }

// roles counts as queued those that wait outside the queue too.
func (b *books) roles(grants iter.Seq[*grant], outside []*account) []*berthv1.Role {
	running, queued := map[*account]int32{}, map[*account]int32{}
	for _, a := range outside {
		for ; a != nil; a = a.Parent() {
			queued[a]++
		}
	}
	for g := range grants {
		for a := g.account; a != nil; a = a.Parent() {
			running[a]++
		}
	}
	var roles []*berthv1.Role
	for _, a := range b.tree.Roles() {
		quota := a.Quota()
		role := &berthv1.Role{
			Name: a.Name(), Weight: quota.Weight, Share: a.Held().Dominant(b.tree.Total()), Running: running[a], Queued: queued[a],
			Allocated: byName(a.Allocated(), -1), Offered: byName(a.Offered(), -1), Reserved: byName(a.Reserved(), 0),
			Guarantee: byName(quota.Guarantee, 0), Limit: byName(quota.Limit, roletree.Unlimited),
		}
		if g := b.queue.groups[a]; g != nil {
			role.Queued += int32(g.size)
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

// sized is a node as the role tree sees it.
func sized(capacity Scalars, gpus int, reserved map[string]policy.Resources) roletree.Node {
	node := roletree.Node{Total: capacity.amounts(), Reserved: map[string]amounts{}}
	node.Total[roletree.GPUs] = int64(gpus) * unit
	for name, resources := range reserved {
		node.Reserved[name] = fromPolicy(resources, amounts{})
	}
	return node
}

// configure gives the tree the policy and the node's size, and starts the floors afresh.
func (s *Scheduler) configure() {
	s.setQuotas()
	must(s.tree.UpdateNode(here, sized(s.capacity, len(s.view.Inventory.GPUs), s.rules.Reserved)))
	s.guaranteed = s.newFloors()
	reserved := map[string]amounts{}
	for _, role := range s.floored {
		reserved[role.Name()] = role.Reserved()
	}
	s.reserved = roletree.NewFloors(reserved)
}
