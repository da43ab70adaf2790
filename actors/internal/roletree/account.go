package roletree

import (
	"maps"
	"slices"
	"strings"
)

// A Quota is what an admin has set for a role.
type Quota struct {
	// Weight matters only among siblings.
	Weight           float64
	Guarantee, Limit Amounts
}

// DefaultQuota is that of a role about which nothing is said.
func DefaultQuota() Quota {
	return Quota{Weight: 1, Limit: Amounts{Unlimited, Unlimited, Unlimited}}
}

// An Account sums what is held at and below one point of the tree. Under a role
// are its sub-roles and one account, "ROLE/.", for all its own submitters, so
// that together they compete with the sub-roles as one more of weight 1.
type Account struct {
	name     string
	isRole   bool
	parent   *Account
	children map[string]*Account
	quota    Quota
	// configured and active each keep an account that holds nothing.
	configured, active           bool
	reserved, offered, allocated Amounts
	allocatedOn                  map[NodeID]Amounts
}

func newAccount(name string, parent *Account) *Account {
	return &Account{
		name: name, parent: parent, quota: DefaultQuota(),
		children: map[string]*Account{}, allocatedOn: map[NodeID]Amounts{},
	}
}

// Name is a role's path, and is unique in the tree. The root's is empty.
func (a *Account) Name() string { return a.name }

// Parent is nil for the root.
func (a *Account) Parent() *Account { return a.parent }

// Quota returns the role's quota, or the default one.
func (a *Account) Quota() *Quota { return &a.quota }

// Reserved is what the nodes reserve for the role and its sub-roles.
func (a *Account) Reserved() Amounts { return a.reserved }

// Offered is what is set aside for launches.
func (a *Account) Offered() Amounts { return a.offered }

// Allocated is what is in use.
func (a *Account) Allocated() Amounts { return a.allocated }

// AllocatedOn is what is in use on one node.
func (a *Account) AllocatedOn(node NodeID) Amounts { return a.allocatedOn[node] }

// Held is what is offered or allocated. Shares and limits count both.
func (a *Account) Held() Amounts { return a.offered.Plus(a.allocated) }

// Under reports whether a is other, or is below it.
func (a *Account) Under(other *Account) bool {
	for a != nil && a != other {
		a = a.parent
	}
	return a != nil
}

func (a *Account) child(name string) *Account {
	if a.children[name] == nil {
		a.children[name] = newAccount(name, a)
	}
	return a.children[name]
}

// track adds to a and to everything above it.
func (a *Account) track(node NodeID, change holding) {
	for ; a != nil; a = a.parent {
		a.offered, a.allocated = a.offered.Plus(change.offered), a.allocated.Plus(change.allocated)
		if here := a.allocatedOn[node].Plus(change.allocated); here.IsZero() {
			delete(a.allocatedOn, node)
		} else {
			a.allocatedOn[node] = here
		}
	}
}

func (a *Account) reserve(change Amounts) {
	for ; a != nil; a = a.parent {
		a.reserved = a.reserved.Plus(change)
	}
}

// prune removes a if nothing keeps it, and then any ancestor left empty.
func (a *Account) prune() {
	for a.parent != nil && len(a.children) == 0 && !a.configured && !a.active && a.reserved.IsZero() && a.Held().IsZero() {
		delete(a.parent.children, a.name)
		a = a.parent
	}
}

func (a *Account) appendRoles(roles []*Account) []*Account {
	for _, name := range slices.Sorted(maps.Keys(a.children)) {
		if child := a.children[name]; child.isRole {
			roles = child.appendRoles(append(roles, child))
		}
	}
	return roles
}

// parentRole is empty for a top-level role.
func parentRole(role string) string {
	return role[:max(strings.LastIndexByte(role, '/'), 0)]
}
