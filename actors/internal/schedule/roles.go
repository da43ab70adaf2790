package schedule

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/berth/berth/actors/internal/policy"
	"github.com/berth/berth/actors/internal/roletree"
	"github.com/berth/berth/messages/berthv1"
)

// Roles lists the roles, each before its sub-roles, without members or times. A
// role that a user has made up is listed with its tasks, though it is only a label.
func (s *Scheduler) Roles() []*berthv1.Role {
	type sum struct {
		offered, allocated amounts
		running, queued    int32
	}
	sums, reserved := map[string]sum{}, s.reservedByRole()
	add := func(name string, more sum) {
		for name := range roletree.Lineage(name) {
			is := sums[name]
			sums[name] = sum{is.offered.Plus(more.offered), is.allocated.Plus(more.allocated), is.running + more.running, is.queued + more.queued}
		}
	}
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(s.rules.Roles)), maps.Keys(reserved)) {
		add(name, sum{})
	}
	for _, p := range s.queued {
		add(p.role(), sum{queued: 1})
	}
	for _, n := range s.nodes {
		for _, g := range n.grants {
			if g.offered {
				add(g.role(), sum{offered: g.amounts, running: 1})
			} else {
				add(g.role(), sum{allocated: g.amounts, running: 1})
			}
		}
	}
	var roles []*berthv1.Role
	byPath := func(a, b string) int { return slices.Compare(strings.Split(a, "/"), strings.Split(b, "/")) }
	for _, name := range slices.SortedFunc(maps.Keys(sums), byPath) {
		is, rules := sums[name], s.rules.Roles[name]
		roles = append(roles, &berthv1.Role{
			Name: name, Weight: cmp.Or(rules.Weight, 1), Share: is.offered.Plus(is.allocated).Dominant(s.total), Running: is.running, Queued: is.queued,
			Allocated: byName(is.allocated, -1), Offered: byName(is.offered, -1), Reserved: byName(reserved[name], 0),
			Guarantee: byName(fromPolicy(rules.Guarantee, amounts{}), 0), Limit: byName(fromPolicy(rules.Limit, unlimited), roletree.Unlimited),
		})
	}
	return roles
}

// reservedByRole leaves out the nodes that take no tasks, or the others would be held to what those reserve.
func (s *Scheduler) reservedByRole() map[string]amounts {
	sums := map[string]amounts{}
	for _, n := range s.nodes {
		for role, reserved := range n.report.reservedByRole() {
			if n.silent || n.report.Drained {
				reserved = amounts{}
			}
			sums[role] = sums[role].Plus(reserved)
		}
	}
	return sums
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

// byName leaves out the resources whose amount is omit.
func byName(all amounts, omit int64) map[string]float64 {
	named := map[string]float64{}
	for _, resource := range roletree.Resources {
		if all.Of(resource) != omit {
			named[resource.String()] = float64(all.Of(resource)) / unit
		}
	}
	return named
}

// fromPolicy takes what given lacks from absent.
func fromPolicy(given policy.Resources, absent amounts) amounts {
	return roletree.Each(func(resource roletree.Resource) int64 {
		if amount, named := given[resource.String()]; named {
			return amount
		}
		return absent.Of(resource)
	})
}
