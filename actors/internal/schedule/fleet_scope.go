package schedule

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/actors/internal/ledger"
	"github.com/berth/berth/actors/internal/roletree"
)

// matchMemory is how many different requests for GPUs a member remembers its match for.
const matchMemory = 256

// A scope is where the requests with the same GPUs and constraints can go.
type scope struct {
	scopeKey
	// sample is the first such request, less those that it shunned.
	sample  Request
	shunned []string
	users   int
	// able could run it some day, and matches has an element for each of them, by
	// index. nodes are those that could once their tasks had ended.
	able, nodes nodeSet
	matches     []*match
}

type scopeKey struct {
	want
	node, image, excluded, shuns string
}

// A want is a request for GPUs, as a key.
type want struct {
	count                   int
	share                   int64
	memory                  int64
	all                     bool
	model, profile, devices string
}

func wantOf(claim Claim) want {
	if !claim.wantsGPUs() {
		return want{}
	}
	asked := claim.Spec.GetGpus()
	return want{
		leastCount(asked), claim.gpuShare(), asked.GetMinMemoryBytes(), asked.GetAll(),
		asked.GetModel(), asked.GetMigProfile(), strings.Join(asked.GetDevices(), "\x00"),
	}
}

func keyOf(request Request, shunned []string) scopeKey {
	key := scopeKey{
		want: wantOf(request.Claim), node: request.Node,
		excluded: strings.Join(request.Excluded, "\x00"), shuns: strings.Join(shunned, "\x00"),
	}
	if !request.Pullable {
		key.image = request.Image
	}
	return key
}

// enterScope returns the request's scope, which lasts until each has had its leaveScope.
func (f *Fleet) enterScope(request Request, shuns []shun) *scope {
	var shunned []string
	for _, each := range shuns {
		shunned = append(shunned, each.on.name)
	}
	key := keyOf(request, shunned)
	s := f.scopes[key]
	if s == nil {
		s = &scope{scopeKey: key, sample: request, shunned: shunned}
		f.scopes[key] = s
		for _, m := range f.members {
			s.consider(m)
		}
	}
	s.users++
	return s
}

func (f *Fleet) leaveScope(s *scope) {
	if s.users--; s.users == 0 {
		delete(f.scopes, s.scopeKey)
	}
}

func (s *scope) allows(m *member) bool {
	return (s.node == "" || s.node == m.name) && !slices.Contains(s.sample.Excluded, m.name)
}

// consider must follow any change in a member, other than in its tasks.
func (s *scope) consider(m *member) {
	var found *match
	if s.allows(m) {
		found = m.matchFor(s.want, s.sample.Claim)
	}
	if found != nil {
		s.matches = append(s.matches, make([]*match, max(m.index+1-len(s.matches), 0))...)
		s.matches[m.index] = found
	}
	s.able, s.nodes = s.able.with(m.index, found != nil), s.nodes.with(m.index, found != nil && s.bar(m) == unbarred)
}

// A bar is what keeps a scope from a node that is able, until something other than its tasks changes.
type bar int

// The later a bar comes, the more it is worth telling of.
const (
	lacksImage bar = iota
	isSilent
	isDrained
	needsRepair
	hasDeclined
	unbarred
)

func (s *scope) bar(m *member) bar {
	found := s.matches[m.index]
	switch {
	case s.image != "" && !m.images[s.image]:
		return lacksImage
	case m.silent:
		return isSilent
	case m.report.Drained:
		return isDrained
	case m.awaitsRepair(need{eligible: found.eligible, count: found.count, withGPUs: s.count > 0}):
		return needsRepair
	case slices.Contains(s.shunned, m.name):
		return hasDeclined
	}
	return unbarred
}

// matchFor returns nil if the node could never give the claim its GPUs.
func (m *member) matchFor(key want, claim Claim) *match {
	found, known := m.matches[key]
	if !known {
		if len(m.matches) >= matchMemory {
			clear(m.matches)
		}
		found, _ = m.match(claim) // checkNodes asks again for the error.
		m.matches[key] = found
	}
	return found
}

// couldHold reports whether the node could run an entry of its scope with nothing else on it.
func (m *member) couldHold(e *entry) bool {
	wanted := e.amounts
	wanted[roletree.GPUs] = int64(e.scope.matches[m.index].count) * unit
	_, exceeds := wanted.Exceeds(m.reservedRoom(e.role(), (*roletree.Floors).Ceiling).Min(m.total))
	return !exceeds
}

// couldStart is couldHold, for an entry that the policy does not shut out of every
// node. Only one that asks for all of a node's GPUs can be shut out of just some.
func (f *Fleet) couldStart(e *entry, m *member) bool {
	if !e.scope.all {
		return m.couldHold(e)
	}
	t := e.ticket
	t.aim(e.scope.matches[m.index])
	return m.couldHold(e) && barrier(&t, unlimited, f.ceiling(e, f.usable)).cause == nothing
}

// ceiling is the most of a total that the guarantees could ever leave an entry.
func (f *Fleet) ceiling(e *entry, total amounts) amounts {
	if len(f.floored) == 0 {
		return unlimited
	}
	return f.guaranteed.Ceiling(e.role(), total)
}

// leastAble returns the node, of those that could hold the entry, on which it would have the fewest GPUs, or nil.
func (f *Fleet) leastAble(e *entry, among nodeSet) (least *member) {
	for i := range e.scope.able.and(among) {
		if m := f.members[i]; (least == nil || e.scope.matches[i].count < e.scope.matches[least.index].count) && m.couldHold(e) {
			if least = m; !e.scope.all {
				break
			}
		}
	}
	return least
}

// checkNodes fails if no known node could ever run the entry, with the cause on the one that comes nearest.
func (f *Fleet) checkNodes(e *entry) error {
	if f.leastAble(e, e.scope.able) != nil {
		return nil
	}
	var (
		nearest *member
		cause   error
		best    amounts
		allowed int
	)
	for _, m := range f.members {
		if !e.scope.allows(m) {
			continue
		}
		has, err := m.misfit(e)
		if allowed++; nearest == nil || slices.Compare(has[:], best[:]) > 0 {
			nearest, cause, best = m, err, has
		}
	}
	switch pinned := e.request.Node; {
	case allowed > 1:
		return fmt.Errorf("none of the %d nodes could ever run it; the nearest is %s: %w", allowed, nearest.name, cause)
	case allowed == 1:
		return fmt.Errorf("node %s could never run it: %w", nearest.name, cause)
	case pinned != "" && f.byName[pinned] == nil:
		return fmt.Errorf("there is no node %q; `berth nodes` lists them", pinned)
	case len(f.members) == 0:
		return errors.New("no node has reported to the fleet yet; try again shortly")
	}
	return fmt.Errorf("every node that could run it has declined it (%s); their logs say why", strings.Join(e.request.Excluded, ", "))
}

// misfit says why the node could never run an entry, and how much it has that would do.
func (m *member) misfit(e *entry) (amounts, error) {
	has := m.total
	found, err := m.match(e.Claim)
	if err != nil {
		short, _ := errors.AsType[ledger.ShortageError](err)
		has[roletree.GPUs] = int64(short.Available) * unit
		return has, err
	}
	has[roletree.GPUs] = roletree.Unlimited
	if err := checkScalars(e.Claim, m.total); err != nil {
		return has, err
	}
	t := e.ticket
	t.aim(found)
	room := m.reservedRoom(t.role(), (*roletree.Floors).Ceiling)
	return unlimited, fmt.Errorf("%s; ask for less or use another role", m.words(&t, exceeding(reservedForOthers, t.wholeAmounts(), room, room), nil))
}

// checkPolicy fails if the limits or guarantees would shut the entry out of an idle fleet. It must have passed checkNodes.
func (f *Fleet) checkPolicy(e *entry) error {
	guaranteed := unlimited
	if len(f.floored) > 0 && !e.preemptible {
		var total amounts
		for _, m := range f.members {
			total = total.Plus(m.total)
		}
		guaranteed = f.ceiling(e, total)
	}
	t := f.aimed(e, f.leastAble(e, e.scope.able))
	if found := barrier(t, unlimited, guaranteed); found.cause != nothing {
		return fmt.Errorf("%s; it could not start even on an idle fleet, so ask for less or use another role", new(board).words(t, found, nil))
	}
	return nil
}

// hopeless reports whether no task's ending could let the entry start. Such a wait
// holds up nobody, and nor does a wait to borrow a guarantee.
func (f *Fleet) hopeless(e *entry) bool {
	m := f.leastAble(e, e.scope.nodes)
	if m == nil {
		return true
	}
	t := e.ticket
	t.aim(e.scope.matches[m.index])
	return barrier(&t, unlimited, f.ceiling(e, f.usable)).cause != nothing
}
