// Package schedule decides who gets what, by the rules of docs/admins/scheduling.md.
// It has no clock and does no I/O.
//
// A Scheduler queues requests and grants them on any number of nodes. A fleet's leader
// runs one over all of them. A Local runs one over its own node, and adds the ledger.
package schedule

import (
	"fmt"
	"time"

	"github.com/berth/berth/actors/internal/policy"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/messages"
)

// A Scheduler is the queue and the grants of some nodes. Nothing but Plan decides
// anything, so it can first be told all that is known.
type Scheduler struct {
	rules policy.Policy
	// now is the time given to the latest call.
	now time.Time
	// stale is set from a change of the policy or of a node's hardware until refresh.
	stale bool
	// choose, if set, has the last word on a grant's GPUs. Otherwise the node has.
	choose func(free []gpu.GPU, count int) []gpu.GPU

	nodes  []*node
	byName map[string]*node
	// loose are the nodes that have a loose GPU.
	loose []*node
	// total is what the nodes have that are not silent. usable is the part that the guarantees divide.
	total, usable amounts
	// largest is the most that any node has had.
	largest amounts

	accounts
	queued  map[messages.TaskID]*pending
	pools   map[poolKey]*pool
	classes map[classKey]*class
	// classList is oldest first, so that no decision depends on the order of a map.
	classList []*class
	// rivals counts the queued requests with no GPUs that could take a GPU request's cpus or memory.
	rivals int

	// reservations are in turn. withheld is the GPUs that stand idle for them.
	reservations  []*reservation
	turns         int
	reservedNodes int
	withheld      int64

	// granted counts the nodes that have each attempt.
	granted   map[messages.AttemptID]int
	offers    map[messages.AttemptID]*offer
	preempted []*grant
	declining []*node

	planner
	outlook outlook
}

// A Decision grants a request on a node, unless it refuses it or preempts it.
type Decision struct {
	Attempt messages.AttemptID
	Node    string
	// Nodes are set in its place for a gang, by rank.
	Nodes []string
	// GPUs are set only by a Local.
	GPUs []gpu.GPU
	Err  error
	// Evict says why the attempt must stop and queue again.
	Evict string
}

// New returns a scheduler with no nodes. What nodes reserve for roles comes from their reports.
func New(rules policy.Policy) *Scheduler {
	s := &Scheduler{
		rules: rules, byName: map[string]*node{}, accounts: accounts{past: map[string]*Use{}},
		queued: map[messages.TaskID]*pending{}, pools: map[poolKey]*pool{}, classes: map[classKey]*class{},
		granted: map[messages.AttemptID]int{}, offers: map[messages.AttemptID]*offer{},
	}
	s.openAccounts()
	return s
}

// SetPolicy replaces the rules. It stops no task for being over a new limit, and refuses none that waits.
func (s *Scheduler) SetPolicy(rules policy.Policy) { s.rules, s.stale = rules, true }

// refresh takes everything out and puts it back, once for any number of changes, since
// they may have moved any task to another account or class.
func (s *Scheduler) refresh() {
	if !s.stale {
		return
	}
	s.stale = false
	history, queued := s.History(), s.oldestFirst()
	for _, p := range queued {
		s.dequeue(p)
	}
	var grants []*grant
	for _, n := range s.nodes {
		clear(n.matches)
		for _, g := range n.allGrants() {
			s.release(g)
			grants = append(grants, g)
		}
	}
	s.openAccounts()
	for _, g := range grants {
		s.hold(g)
	}
	for _, p := range queued {
		s.enqueue(p.Request)
	}
	s.Resume(history)
	s.touchAll()
}

// Admit fails if the request could never fit a known node or the policy, or may
// not wait and would have to. It changes nothing.
func (s *Scheduler) Admit(request Request, now time.Time) error {
	s.now = now
	if err := request.check(); err != nil || s.granted[request.Attempt] > 0 {
		return err
	}
	s.refresh()
	p := s.newPending(request)
	defer s.forget(p)
	if err := s.checkNodes(p); err != nil {
		return err
	}
	if err := s.checkPolicy(p); err != nil || !p.noWait() {
		return err
	}
	if p.owner = p.guarantor(); s.bestStart(p, p.pool.nodes).node != nil {
		return nil
	}
	return s.wouldWait(p)
}

func (s *Scheduler) wouldWait(p *pending) error {
	return fmt.Errorf("%s; drop --no-wait to queue", s.reason(p, s.nearest(p)))
}

// Submit queues a request, or replaces one that is queued or has been offered. It
// ignores an attempt that a node has.
func (s *Scheduler) Submit(request Request) {
	if err := request.check(); err != nil {
		s.decisions = append(s.decisions, Decision{Attempt: request.Attempt, Err: err})
		return
	}
	if len(s.queued) == 0 {
		s.refresh() // It costs least now, before a new leader is told the queue.
	}
	switch o, old := s.offers[request.Attempt], s.queued[request.Attempt.Task]; {
	case o != nil:
		o.Request = request
	case s.granted[request.Attempt] > 0, old != nil && old.Attempt.Number > request.Attempt.Number:
	case old != nil && old.Attempt == request.Attempt:
		s.amend(old, request)
	default:
		s.Cancel(request.Attempt.Task)
		s.displace(s.enqueue(request))
	}
}

// Cancel ends a task's wait. It does nothing to one that has been offered.
func (s *Scheduler) Cancel(task messages.TaskID) {
	if p := s.queued[task]; p != nil {
		s.dequeue(p)
	}
}

func (s *Scheduler) refuse(p *pending, err error) {
	s.decisions = append(s.decisions, Decision{Attempt: p.Attempt, Err: err})
	s.dequeue(p)
}
