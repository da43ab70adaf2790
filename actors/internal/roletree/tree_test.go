package roletree

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

var (
	someRoles = []string{"*", "a", "a/b", "a/b/c", "a/d", "ab", "e/f"}
	someNodes = []NodeID{"n1", "n2", "n3"}
)

func pick[T any](random *rand.Rand, choices []T) T { return choices[random.IntN(len(choices))] }

func someAmounts(random *rand.Rand) Amounts {
	return Amounts{random.Int64N(3) * Unit, random.Int64N(3) * 333, random.Int64N(2)}
}

func below(role, ancestor string) bool {
	return ancestor == "" || role == ancestor || strings.HasPrefix(role, ancestor+"/")
}

// A model is a flat list of facts, from which every total can be counted afresh.
type model struct {
	*testing.T
	tree       *Tree
	nodes      map[NodeID]Node
	active     map[Submitter]bool
	configured map[string]Quota
	pieces     []piece
	// early are the pieces reported on nodes that have yet to be added.
	early []piece
}

type piece struct {
	node    NodeID
	who     Submitter
	amounts Amounts
	inUse   bool
}

func (m *model) expect(works bool, err error) bool {
	m.Helper()
	if works != (err == nil) {
		m.Fatalf("should work: %v; error: %v", works, err)
	}
	return works
}

func (m *model) step(random *rand.Rand) {
	id, amounts := pick(random, someNodes), someAmounts(random)
	who := Submitter{pick(random, someRoles), pick(random, []string{"ann", "bob"})}
	has := Node{Total: someAmounts(random), Reserved: map[string]Amounts{pick(random, someRoles[1:]): someAmounts(random)}}
	_, known := m.nodes[id]
	switch random.IntN(14) {
	case 0, 1:
		if m.expect(!known, m.tree.AddNode(id, has, map[Submitter]Amounts{who: amounts})) {
			m.nodes[id], m.pieces = has, append(m.pieces, piece{id, who, amounts, true})
			for _, p := range m.early {
				if p.node == id {
					m.report(p)
				}
			}
			m.early = slices.DeleteFunc(m.early, func(p piece) bool { return p.node == id })
		}
	case 2:
		if m.expect(known, m.tree.UpdateNode(id, has)) {
			m.nodes[id] = has
		}
	case 3:
		m.tree.RemoveNode(id)
		delete(m.nodes, id)
		m.early = slices.DeleteFunc(m.early, func(p piece) bool { return p.node == id })
		m.pieces = slices.DeleteFunc(m.pieces, func(p piece) bool {
			if p.node == id {
				m.expect(true, m.tree.Recover(id, p.who, p.amounts))
			}
			return p.node == id
		})
	case 4, 5:
		_, err := m.tree.AddSubmitter(who, map[NodeID]Amounts{id: amounts})
		m.active[who] = m.expect(true, err)
		if known {
			m.report(piece{id, who, amounts, true})
		} else {
			m.early = append(m.early, piece{id, who, amounts, true})
		}
	case 6:
		m.tree.RemoveSubmitter(who)
		delete(m.active, who)
	case 7:
		m.configured = map[string]Quota{who.Role: {Weight: 2}, pick(random, someRoles): {Weight: 3}}
		m.expect(true, m.tree.Configure(m.configured))
	case 8, 9:
		if m.expect(known && m.active[who], m.tree.Offer(id, who, amounts)) {
			m.pieces = append(m.pieces, piece{id, who, amounts, false})
		}
	case 10:
		m.expect(!known, m.tree.Recover(id, who, Amounts{1e9, 1e9, 1e9}))
		m.early = slices.DeleteFunc(m.early, func(p piece) bool { return p.node == id && p.who == who })
		m.expect(!known, m.tree.Use(id, who, Amounts{-1}))
	default:
		m.advance(random)
	}
}

// report counts a submitter's word, unless its allocation on the node is known already.
func (m *model) report(told piece) {
	if m.sum(func(p piece) bool { return p.inUse && p.who == told.who && p.node == told.node }).IsZero() {
		m.pieces = append(m.pieces, told)
	}
}

// advance uses, declines or recovers one piece.
func (m *model) advance(random *rand.Rand) {
	if len(m.pieces) == 0 {
		return
	}
	i := random.IntN(len(m.pieces))
	switch p := &m.pieces[i]; {
	case p.inUse:
		m.expect(true, m.tree.Recover(p.node, p.who, p.amounts))
	case random.IntN(2) == 0:
		m.expect(true, m.tree.Decline(p.node, p.who, p.amounts))
	default:
		p.inUse = m.expect(true, m.tree.Use(p.node, p.who, p.amounts))
		return
	}
	m.pieces = slices.Delete(m.pieces, i, i+1)
}

func (m *model) sum(counts func(piece) bool) (sum Amounts) {
	for _, p := range m.pieces {
		if counts(p) {
			sum = sum.Plus(p.amounts)
		}
	}
	return sum
}

func (m *model) check() {
	alive := map[string]bool{}
	keep := func(role string, holds bool) {
		for ; holds && role != ""; role = parentRole(role) {
			alive[role] = true
		}
	}
	var total Amounts
	for _, node := range m.nodes {
		total = total.Plus(node.Total)
		for role, amounts := range node.Reserved {
			keep(role, !amounts.IsZero())
		}
	}
	for who := range m.active {
		keep(who.Role, true)
	}
	for role := range m.configured {
		keep(role, true)
	}
	for _, p := range m.pieces {
		keep(p.who.Role, !p.amounts.IsZero())
	}
	var names []string
	for _, role := range m.tree.Roles() {
		names = append(names, role.Name())
		m.checkRole(role)
	}
	m.checkRole(m.tree.Root())
	if want := slices.Sorted(maps.Keys(alive)); !slices.Equal(names, want) || m.tree.Total() != total {
		m.Fatalf("roles %v of %v, want %v of %v", names, m.tree.Total(), want, total)
	}
}

func (m *model) checkRole(role *Account) {
	name := role.Name()
	same := func(what string, got, want Amounts) {
		if got != want {
			m.Fatalf("role %q has %v %s, and a recount gives %v", name, got, what, want)
		}
	}
	same("offered", role.Offered(), m.sum(func(p piece) bool { return !p.inUse && below(p.who.Role, name) }))
	same("allocated", role.Allocated(), m.sum(func(p piece) bool { return p.inUse && below(p.who.Role, name) }))
	var reserved Amounts
	for _, id := range someNodes {
		same("on "+string(id), role.AllocatedOn(id), m.sum(func(p piece) bool { return p.inUse && p.node == id && below(p.who.Role, name) }))
		for other, amounts := range m.nodes[id].Reserved {
			if below(other, name) {
				reserved = reserved.Plus(amounts)
			}
		}
	}
	same("reserved", role.Reserved(), reserved)
	quota, set := m.configured[name]
	if !set {
		quota = DefaultQuota()
	}
	if *role.Quota() != quota {
		m.Fatalf("role %q has the quota %v, want %v", name, *role.Quota(), quota)
	}
}

func TestEveryTotalMatchesARecount(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		m := &model{T: t, tree: New(), nodes: map[NodeID]Node{}, active: map[Submitter]bool{}}
		t.Logf("seed %d", seed)
		for range 200 {
			m.step(random)
			m.check()
		}
	}
}

func TestANodeAndItsSubmitterMayComeInEitherOrder(t *testing.T) {
	who, held := Submitter{"a/b", "ann"}, Amounts{2 * Unit}
	for i := range 6 {
		tree, nodeFirst := New(), i%2 == 0
		// Both report it, or only one does.
		bySubmitter, byNode := []Amounts{held, held, {}}[i/2], []Amounts{held, {}, held}[i/2]
		steps := []func() error{
			func() error { _, err := tree.AddSubmitter(who, map[NodeID]Amounts{"n": bySubmitter}); return err },
			func() error { return tree.AddNode("n", Node{Total: held}, map[Submitter]Amounts{who: byNode}) },
		}
		if nodeFirst {
			slices.Reverse(steps)
		}
		for _, step := range steps {
			if err := step(); err != nil {
				t.Fatal(err)
			}
		}
		if got := tree.Roles()[0].AllocatedOn("n"); got != held {
			t.Errorf("reported as %v and %v, with the node first: %v, role a has %v", bySubmitter, byNode, nodeFirst, got)
		}
	}
}

func TestABadNameOrAmountChangesNothing(t *testing.T) {
	tree := New()
	_, badSubmitter := tree.AddSubmitter(Submitter{Role: "a/./b"}, nil)
	for i, err := range []error{
		badSubmitter,
		tree.Configure(map[string]Quota{"good": {}, "-bad": {}}),
		tree.AddNode("n", Node{Total: Amounts{-1}}, nil),
		tree.AddNode("n", Node{Reserved: map[string]Amounts{"": {1}}}, nil),
		tree.AddNode("n", Node{Total: Amounts{1}}, map[Submitter]Amounts{{Role: "a"}: {-1}}),
	} {
		if err == nil || len(tree.Roles()) > 0 || !tree.Total().IsZero() {
			t.Errorf("call %d gave %v, and left %v", i, err, tree.Roles())
		}
	}
}

// Room must be the most that a role can take while every floor can still be met.
func TestFloorsMatchARecount(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		set, used, total := map[string]Amounts{}, map[string]int64{}, random.Int64N(12)
		for range 3 {
			set[pick(random, someRoles)] = Amounts{random.Int64N(4)}
		}
		var committed func(role string) int64
		committed = func(role string) int64 {
			sum := used[role]
			for _, child := range append([]string{"e"}, someRoles...) {
				if parentRole(child) == role {
					sum += committed(child)
				}
			}
			return max(sum, set[role][GPUs])
		}
		floors := NewFloors(set)
		idle := floors.Room("a/b", Amounts{total})
		for range 40 {
			role := pick(random, someRoles)
			change := random.Int64N(3) - used[role]
			used[role] += change
			floors.Use(role, Amounts{change})

			role = pick(random, someRoles)
			before, most := used[role], max(total, committed(""))
			for committed("") <= most {
				used[role]++
			}
			want := used[role] - 1 - before
			used[role] = before
			if got := floors.Room(role, Amounts{total})[GPUs]; got != want || floors.Ceiling("a/b", Amounts{total}) != idle {
				t.Fatalf("seed %d: %s has room for %d of %d, want %d, with floors %v and use %v", seed, role, got, total, want, set, used)
			}
		}
	}
}
