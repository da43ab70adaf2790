package schedule

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/messages"
)

const (
	// After a decline, unless it reports a change, a node is offered nothing for
	// restTime, and not that task for declineTime.
	restTime    = time.Second
	declineTime = 10 * time.Second
)

// An offer is a grant that a node has yet to accept or decline. It outlasts the node's silence.
type offer struct {
	Request
	backfilled bool
}

// Restore counts an offer that an earlier leader made, and that has yet to be answered.
func (s *Scheduler) Restore(request Request, node string, now time.Time) {
	s.now = now
	if request.check() != nil {
		return
	}
	n := s.node(node)
	s.supersede(request.Attempt)
	if old := n.offers[request.Attempt.Task]; old != nil && old.Attempt == request.Attempt {
		return
	}
	o := &offer{Request: request}
	if s.bind(n, o); !n.silent {
		s.holdOffer(n, o)
	}
}

// Accepted notes that a node has taken an offer. The grant counts until a report has
// listed it and a later one does not, or until it has Ended.
func (s *Scheduler) Accepted(task messages.TaskID, node string, now time.Time) {
	s.now = now
	if _, g := s.answer(task, s.byName[node]); g != nil {
		g.offered = false
	}
}

// Declined puts an offered task back in its old place, unless it is a member of a gang, which must queue again as one.
func (s *Scheduler) Declined(task messages.TaskID, node string, now time.Time) {
	s.now = now
	n := s.byName[node]
	o, g := s.answer(task, n)
	if o == nil {
		return
	}
	if g != nil {
		s.drop(g)
	}
	if n.declined == nil {
		n.declined = map[messages.TaskID]time.Time{}
	}
	n.resting, n.declined[cmp.Or(o.Gang, task)], s.declining = true, now, append(without(s.declining, n), n)
	if o.Gang == "" && s.queued[task] == nil && s.granted[o.Attempt] == 0 {
		s.enqueue(o.Request)
	}
}

// forgetDeclines ends the rests and the declines that have had their time.
func (s *Scheduler) forgetDeclines() {
	s.declining = slices.DeleteFunc(s.declining, func(n *node) bool {
		wasResting, before := n.resting, len(n.declined)
		n.resting = false
		maps.DeleteFunc(n.declined, func(_ messages.TaskID, at time.Time) bool {
			n.resting = n.resting || s.now.Sub(at).Abs() < restTime
			return s.now.Sub(at).Abs() >= declineTime
		})
		if n.resting != wasResting || len(n.declined) != before {
			s.touch(n)
		}
		return len(n.declined) == 0
	})
}

// Ended forgets a task on a node, without waiting for a report.
func (s *Scheduler) Ended(task messages.TaskID, node string, now time.Time) {
	s.now = now
	n := s.byName[node]
	if n == nil {
		return
	}
	s.answer(task, n)
	for attempt, g := range n.grants {
		if attempt.Task == task {
			s.drop(g)
		}
	}
}

// bind begins an offer, in place of any to that node of the task's earlier attempts.
func (s *Scheduler) bind(n *node, o *offer) {
	s.answer(o.Attempt.Task, n)
	s.dropEarlier(n, o.Attempt)
	n.offers[o.Attempt.Task], s.offers[o.Attempt] = o, o
}

// answer ends an offer. It has no grant if its node is silent, or has reported it come and go.
func (s *Scheduler) answer(task messages.TaskID, n *node) (*offer, *grant) {
	if n == nil || n.offers[task] == nil {
		return nil, nil
	}
	o := n.offers[task]
	delete(n.offers, task)
	delete(s.offers, o.Attempt)
	return o, n.grants[o.Attempt]
}

func (s *Scheduler) holdOffer(n *node, o *offer) {
	if n.grants[o.Attempt] == nil {
		g := &grant{Grant: Grant{Request: o.Request}, node: n, grantedAt: s.now, offered: true, backfilled: o.backfilled}
		s.guess(g)
		s.hold(g)
		s.touch(n)
	}
}

// guess gives a grant such GPUs as its node will, or as many as that has.
func (s *Scheduler) guess(g *grant) {
	if g.UUIDs, g.guess = nil, nil; !g.wantsGPUs() {
		return
	}
	p := s.newPending(g.Request)
	defer s.forget(p)
	if g.guess = g.node.knownMatch(p.pool.want, g.Request); g.guess == nil {
		g.guess = &match{count: leastCount(g.Spec.GetGpus())}
		return
	}
	at := placement{p, g.node, g.guess, p.amounts}
	s.suppose(g.node, func() { g.UUIDs = s.pickGPUs(at, nil) })
}

// supersede ends the wait of an attempt that a node turns out to have, or to have got past.
func (s *Scheduler) supersede(attempt messages.AttemptID) {
	if p := s.queued[attempt.Task]; p != nil && p.Attempt.Number <= attempt.Number {
		s.dequeue(p)
	}
}

// dropEarlier drops a task's earlier attempt, if it came and went between two reports.
func (s *Scheduler) dropEarlier(n *node, attempt messages.AttemptID) {
	if attempt.Number <= 1 {
		return
	}
	for other, g := range n.grants {
		if other.Task == attempt.Task && other.Number < attempt.Number && !g.listed {
			s.drop(g)
		}
	}
}
