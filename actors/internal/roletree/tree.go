// Package roletree keeps the accounts of Mesos's hierarchical allocator: what is
// reserved for, offered to and allocated to each role, over any number of nodes.
// It decides nothing, has no clock and does no I/O.
package roletree

import (
	"fmt"

	"github.com/berth/berth/messages"
)

// A NodeID names a node.
type NodeID string

// A Node is what one machine has.
type Node struct {
	Total Amounts
	// Reserved, by role, is part of Total.
	Reserved map[string]Amounts
}

// A Submitter is one user or framework in one role.
type Submitter struct{ Role, Name string }

// A Tree is the roles, submitters and nodes. A call that fails changes nothing.
type Tree struct {
	root       *Account
	total      Amounts
	nodes      map[NodeID]*node
	submitters map[Submitter]*Account
	configured []*Account
	// early is what submitters have reported on nodes that have yet to be added.
	early map[NodeID]map[Submitter]Amounts
}

type node struct {
	Node
	holdings map[Submitter]holding
}

type holding struct{ offered, allocated Amounts }

// New returns a tree with only its root.
func New() *Tree {
	return &Tree{
		root: newAccount("", nil), nodes: map[NodeID]*node{},
		submitters: map[Submitter]*Account{}, early: map[NodeID]map[Submitter]Amounts{},
	}
}

// Root sums every role.
func (t *Tree) Root() *Account { return t.root }

// Total sums every node.
func (t *Tree) Total() Amounts { return t.total }

// Roles lists the roles by name, each before its sub-roles.
func (t *Tree) Roles() []*Account { return t.root.appendRoles(nil) }

// Configure replaces all quotas. A role that has one lasts while it is empty.
func (t *Tree) Configure(quotas map[string]Quota) error {
	for role := range quotas {
		if err := messages.CheckRole(role); err != nil {
			return err
		}
	}
	old := t.configured
	t.configured = nil
	for _, account := range old {
		account.configured, account.quota = false, DefaultQuota()
	}
	for role, quota := range quotas {
		account := t.role(role)
		account.configured, account.quota = true, quota
		t.configured = append(t.configured, account)
	}
	for _, account := range old {
		account.prune()
	}
	return nil
}

// AddNode adds a node with what is already allocated on it. That counts at
// once, whether or not its submitters have been added.
func (t *Tree) AddNode(id NodeID, has Node, allocated map[Submitter]Amounts) error {
	if t.nodes[id] != nil {
		return fmt.Errorf("node %q has already been added", id)
	}
	if err := has.check(); err != nil {
		return err
	}
	for who, amounts := range allocated {
		if err := check(who.Role, amounts); err != nil {
			return err
		}
	}
	t.nodes[id] = &node{holdings: map[Submitter]holding{}}
	t.replace(t.nodes[id], has)
	for who, amounts := range allocated {
		t.track(id, who, holding{allocated: amounts})
	}
	for who, amounts := range t.early[id] {
		t.report(id, who, amounts)
	}
	delete(t.early, id)
	return nil
}

// UpdateNode replaces a node's total and reservations. What is held on it stays.
func (t *Tree) UpdateNode(id NodeID, has Node) error {
	if t.nodes[id] == nil {
		return fmt.Errorf("node %q has not been added", id)
	}
	if err := has.check(); err != nil {
		return err
	}
	t.replace(t.nodes[id], has)
	return nil
}

// RemoveNode untracks a node and all that was on it.
func (t *Tree) RemoveNode(id NodeID) {
	delete(t.early, id)
	if gone := t.nodes[id]; gone != nil {
		for who, held := range gone.holdings {
			t.track(id, who, holding{held.offered.Negated(), held.allocated.Negated()})
		}
		t.replace(gone, Node{})
		delete(t.nodes, id)
	}
}

// AddSubmitter adds a submitter with what it already has allocated, and returns
// its account. What it has on a node counts once that node has been added. If the
// node reports an allocation for it too, the node's word counts instead, in either order.
func (t *Tree) AddSubmitter(who Submitter, allocated map[NodeID]Amounts) (*Account, error) {
	if err := messages.CheckRole(who.Role); err != nil {
		return nil, err
	}
	for _, amounts := range allocated {
		if err := check(who.Role, amounts); err != nil {
			return nil, err
		}
	}
	account := t.submitter(who)
	account.active = true
	for id, amounts := range allocated {
		t.report(id, who, amounts)
	}
	return account, nil
}

// report takes a submitter's word for its allocation on a node, unless that is known already.
func (t *Tree) report(id NodeID, who Submitter, amounts Amounts) {
	switch on := t.nodes[id]; {
	case on != nil:
		if on.holdings[who].allocated.IsZero() {
			t.track(id, who, holding{allocated: amounts})
		}
	case t.early[id] == nil:
		t.early[id] = map[Submitter]Amounts{who: amounts}
	case t.early[id][who].IsZero():
		t.early[id][who] = amounts
	}
}

// RemoveSubmitter ends offers to a submitter. What it holds counts until it is given back.
func (t *Tree) RemoveSubmitter(who Submitter) {
	if account := t.submitters[who]; account != nil {
		account.active = false
		t.prune(who, account)
	}
}

// Offer sets resources aside for a launch.
func (t *Tree) Offer(id NodeID, who Submitter, amounts Amounts) error {
	if account := t.submitters[who]; t.nodes[id] == nil || account == nil || !account.active {
		return fmt.Errorf("cannot offer node %q to %v: both must have been added", id, who)
	}
	return t.move(id, who, amounts, holding{offered: amounts})
}

// Use turns what was offered into what is allocated.
func (t *Tree) Use(id NodeID, who Submitter, amounts Amounts) error {
	return t.move(id, who, amounts, holding{amounts.Negated(), amounts})
}

// Decline gives back what was only offered.
func (t *Tree) Decline(id NodeID, who Submitter, amounts Amounts) error {
	return t.move(id, who, amounts, holding{offered: amounts.Negated()})
}

// Recover gives back what was allocated.
func (t *Tree) Recover(id NodeID, who Submitter, amounts Amounts) error {
	if reported, ok := t.early[id][who]; ok && !negative(amounts) {
		t.early[id][who] = reported.Beyond(amounts)
	}
	return t.move(id, who, amounts, holding{allocated: amounts.Negated()})
}

// move does nothing on a node that has been removed, since all on it was untracked then.
func (t *Tree) move(id NodeID, who Submitter, amounts Amounts, change holding) error {
	on := t.nodes[id]
	if on == nil || amounts.IsZero() {
		return nil
	}
	held := on.holdings[who]
	if negative(amounts) || negative(held.offered.Plus(change.offered)) || negative(held.allocated.Plus(change.allocated)) {
		return fmt.Errorf("cannot move %v for %v, which has %v offered and %v allocated on node %q", amounts, who, held.offered, held.allocated, id)
	}
	t.track(id, who, change)
	return nil
}

func (t *Tree) track(id NodeID, who Submitter, change holding) {
	holdings := t.nodes[id].holdings
	held := holdings[who]
	if held = (holding{held.offered.Plus(change.offered), held.allocated.Plus(change.allocated)}); held == (holding{}) {
		delete(holdings, who)
	} else {
		holdings[who] = held
	}
	account := t.submitter(who)
	account.track(id, change)
	t.prune(who, account)
}

func (t *Tree) replace(on *node, has Node) {
	t.total = t.total.Minus(on.Total).Plus(has.Total)
	old := on.Reserved
	on.Node = Node{Total: has.Total, Reserved: make(map[string]Amounts, len(has.Reserved))}
	for role, amounts := range has.Reserved {
		on.Reserved[role] = amounts
		account := t.role(role)
		account.reserve(amounts)
		account.prune()
	}
	for role, amounts := range old {
		account := t.role(role)
		account.reserve(amounts.Negated())
		account.prune()
	}
}

// role makes the role and its ancestors as needed.
func (t *Tree) role(name string) *Account {
	if name == "" {
		return t.root
	}
	account := t.role(parentRole(name)).child(name)
	account.isRole = true
	return account
}

func (t *Tree) submitter(who Submitter) *Account {
	account := t.submitters[who]
	if account == nil {
		// No role has "." as a part, so these names are free.
		account = t.role(who.Role).child(who.Role + "/.").child(who.Role + "/./" + who.Name)
		t.submitters[who] = account
	}
	return account
}

func (t *Tree) prune(who Submitter, account *Account) {
	if !account.active && account.Held().IsZero() {
		delete(t.submitters, who)
		account.prune()
	}
}

func (n Node) check() error {
	if negative(n.Total) {
		return fmt.Errorf("a node cannot have %v", n.Total)
	}
	for role, amounts := range n.Reserved {
		if err := check(role, amounts); err != nil {
			return err
		}
	}
	return nil
}

func check(role string, amounts Amounts) error {
	if negative(amounts) {
		return fmt.Errorf("role %q cannot have %v", role, amounts)
	}
	return messages.CheckRole(role)
}

func negative(a Amounts) bool { return min(a[0], a[1], a[2]) < 0 }
