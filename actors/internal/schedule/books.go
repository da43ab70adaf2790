package schedule

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth/berth/actors/internal/policy"
	"github.com/berth/berth/actors/internal/roletree"
)

// books are the role tree and the fair queue over it, for one node or for many.
type books struct {
	rules policy.Policy
	// now is the time given to the latest call.
	now time.Time

	tree *roletree.Tree
	// claims counts each submitter's tickets and grants.
	claims map[roletree.Submitter]int
	past   pastUse
	// floored are the roles with a reservation or a guarantee, each before its parent.
	floored []*account
	queue   *queue
}

func newBooks(rules policy.Policy, past pastUse) books {
	tree := roletree.New()
	return books{rules: rules, tree: tree, claims: map[roletree.Submitter]int{}, past: past, queue: newQueue(tree, past)}
}

// setQuotas gives the tree the policy.
func (b *books) setQuotas() {
	quotas := map[string]roletree.Quota{}
	for name, role := range b.rules.Roles {
		quotas[name] = roletree.Quota{
			Weight: cmp.Or(role.Weight, 1), Guarantee: fromPolicy(role.Guarantee, amounts{}), Limit: fromPolicy(role.Limit, unlimited),
		}
	}
	must(b.tree.Configure(quotas))
}

// newFloors finds the floored roles, and returns what they can count on, with none of it in use.
func (b *books) newFloors() *roletree.Floors {
	floors := map[string]amounts{}
	b.floored = nil
	for _, role := range slices.Backward(b.tree.Roles()) {
		if !floor(role).IsZero() {
			floors[role.Name()] = floor(role)
			b.floored = append(b.floored, role)
		}
	}
	return roletree.NewFloors(floors)
}

// join returns the claim's account, which lasts until each join has had its leave.
func (b *books) join(claim Claim) *account {
	who := claim.submitter()
	a, err := b.tree.AddSubmitter(who, nil)
	must(err)
	b.claims[who]++
	return a
}

func (b *books) leave(claim Claim) {
	who := claim.submitter()
	if b.claims[who]--; b.claims[who] == 0 {
		delete(b.claims, who)
		b.tree.RemoveSubmitter(who)
	}
}

// charge adds a grant's use so far to the past use.
func (b *books) charge(g *grant) {
	if !g.startedAt.IsZero() && b.now.After(g.chargedAt) {
		b.past.charge(g.account, g.amounts.Dominant(b.tree.Total())*b.now.Sub(g.chargedAt).Seconds(), b.now)
		g.chargedAt = b.now
	}
}
