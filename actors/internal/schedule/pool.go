package schedule

import (
	"cmp"
	"slices"
	"strings"
)

// A pool is the nodes for the requests with the same GPUs and constraints.
type pool struct {
	poolKey
	// sample is the first such request, and users counts those that are left.
	sample Request
	users  int
	// matches is by node, and nil for one that could never run them. open is set
	// for the rest, unless they are barred for now, and nodes lists those.
	matches []*match
	open    []bool
	nodes   []*node
	// reservations are in turn.
	reservations []*reservation
}

type poolKey struct {
	want
	// size is how many nodes each request needs.
	size                  int
	preemptible, noImage  bool
	node, image, excluded string
}

func (s *Scheduler) poolKey(request Request) poolKey {
	key := poolKey{
		want: s.wantOf(request), size: max(request.Nodes, 1), preemptible: request.Spec.GetPreemptible(), noImage: request.Spec.GetNoImage(),
		node: request.Node, excluded: strings.Join(slices.Sorted(slices.Values(request.Excluded)), "\x00"),
	}
	if !request.Pullable {
		key.image = request.Image
	}
	return key
}

// A class is the requests of a pool that the rules treat alike, but for their cpus, memory and time.
type class struct {
	classKey
	// only is the node that its requests name, and limited is set if a limit is above them.
	only    *node
	limited bool
	filter
	users int
	// heldBy are the roles that list it as held back.
	heldBy []*account
}

type classKey struct {
	pool *pool
	// ruler is the nearest role with a limit, a guarantee or a reservation, or the root.
	ruler                                                 *account
	withGPUs, withScalars, preemptible, nested, impatient bool
}

// isRival reports whether the class's requests could take a GPU request's cpus or memory while they wait their turn.
func (c *class) isRival() bool { return !c.withGPUs && c.withScalars && !c.nested && !c.impatient }

// enterClass returns a request's class, which lasts until each enterClass has had its leaveClass.
func (s *Scheduler) enterClass(request Request, a *account) *class {
	in := s.poolKey(request)
	if s.pools[in] == nil {
		s.pools[in] = s.newPool(in, request)
	}
	key := classKey{
		pool: s.pools[in], ruler: a.ruler, withGPUs: request.wantsGPUs(), withScalars: !request.scalars().IsZero(),
		preemptible: in.preemptible, nested: request.Spec.GetParent() != "", impatient: request.noWait(),
	}
	c := s.classes[key]
	if c == nil {
		c = &class{classKey: key, limited: len(a.limited) > 0}
		if in.node != "" {
			c.only = s.byName[in.node]
		}
		s.classes[key], s.classList = c, append(s.classList, c)
	}
	c.users++
	c.pool.users++
	return c
}

func (s *Scheduler) leaveClass(c *class) {
	if c.users--; c.users == 0 {
		delete(s.classes, c.classKey)
		s.classList = without(s.classList, c)
		for _, role := range c.heldBy {
			role.heldBack = without(role.heldBack, c)
		}
	}
	if c.pool.users--; c.pool.users == 0 {
		delete(s.pools, c.pool.poolKey)
	}
}

func (s *Scheduler) newPool(key poolKey, sample Request) *pool {
	p := &pool{poolKey: key, sample: sample, matches: make([]*match, len(s.nodes)), open: make([]bool, len(s.nodes))}
	if only := s.byName[key.node]; only != nil && key.node != "" {
		p.consider(only)
		return p
	}
	for _, n := range s.nodes {
		p.consider(n)
	}
	return p
}

func (p *pool) allows(n *node) bool {
	return (p.node == "" || p.node == n.name) && !slices.Contains(p.sample.Excluded, n.name)
}

// consider must follow any change in a node, other than in its grants.
func (p *pool) consider(n *node) {
	if n.index == len(p.matches) {
		p.matches, p.open = append(p.matches, nil), append(p.open, false)
	}
	if p.open[n.index] {
		p.nodes = remove(p.nodes, n, nodeOrder)
	}
	p.matches[n.index], p.open[n.index] = nil, false
	if p.allows(n) {
		p.matches[n.index] = n.knownMatch(p.want, p.sample)
	}
	if p.matches[n.index] != nil && p.bar(n) == unbarred {
		p.open[n.index], p.nodes = true, insert(p.nodes, n, nodeOrder)
	}
}

// leastGPUs is what the pool's requests come to on the node that gives them fewest.
func (p *pool) leastGPUs() int64 {
	if !p.all {
		return cmp.Or(p.share, int64(p.count)*unit)
	}
	least := 0
	for _, m := range p.matches {
		if m != nil && (least == 0 || m.count < least) {
			least = m.count
		}
	}
	return int64(max(least, 1)) * unit
}

// A bar keeps a pool from a node until something other than the node's tasks changes.
type bar int

// The later a bar comes, the more it is worth telling of.
const (
	lacksImage bar = iota
	isSilent
	isDrained
	needsRepair
	unbarred
)

func (p *pool) bar(n *node) bar {
	m, usable := p.matches[n.index], 0
	for _, place := range m.places {
		usable += int(one(!n.slots[place].outOfUse))
	}
	switch {
	case p.image != "" && !n.images[p.image]:
		return lacksImage
	case n.silent:
		return isSilent
	case !n.serving() || n.report.Fault != "" && !p.noImage:
		return isDrained
	case usable < m.count || p.sample.wantsGPUs() && n.inventory.Broken != "":
		return needsRepair
	}
	return unbarred
}
