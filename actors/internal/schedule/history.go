package schedule

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth/berth/messages"
)

// A History is what the order depends on, beside the requests and the grants. A
// scheduler that is given the same of all three decides as the last one would have.
type History struct {
	// Use is by account, and RatedAt is when waits were last counted.
	Use     map[string]Use `json:"use,omitempty"`
	RatedAt time.Time      `json:"ratedAt,omitzero"`
	// Reserved is in turn.
	Reserved   []Reserved           `json:"reserved,omitempty"`
	Backfilled []messages.AttemptID `json:"backfilled,omitempty"`
	// Passed counts how often each task has been passed from within its role.
	Passed map[messages.TaskID]int `json:"passed,omitempty"`
}

// A Reserved is a reservation in a History.
type Reserved struct {
	Attempt messages.AttemptID `json:"attempt"`
	// Node is nil while it waits for room under a limit.
	Node    *string `json:"node,omitempty"`
	Overdue bool    `json:"overdue,omitempty"`
	Brief   bool    `json:"brief,omitempty"`
	// Owner is the role within whose guarantee it is being served.
	Owner string `json:"owner,omitempty"`
}

// History returns what Resume needs.
func (s *Scheduler) History() History {
	h := History{Use: make(map[string]Use, len(s.past)), RatedAt: s.ratedAt, Passed: map[messages.TaskID]int{}}
	for name, use := range s.past {
		h.Use[name] = *use
	}
	for _, r := range s.reservations {
		h.Reserved = append(h.Reserved, r.saved())
	}
	for _, n := range s.nodes {
		for _, g := range n.holders {
			if g.backfilled {
				h.Backfilled = append(h.Backfilled, g.Attempt)
			}
		}
	}
	for task, p := range s.queued {
		if p.passed > 0 {
			h.Passed[task] = p.passed
		}
	}
	return h
}

// Resume takes up an earlier scheduler's history. It must follow the nodes' reports
// and the requests, and come before the first Plan. What is no longer true is ignored.
func (s *Scheduler) Resume(h History) {
	s.refresh()
	for name, use := range h.Use {
		is := cmp.Or(s.past[name], &Use{})
		is.Share, is.At, is.Served, s.past[name] = use.Share, use.At, use.Served, is
	}
	s.ratedAt = cmp.Or(h.RatedAt, s.ratedAt)
	s.rateBelow(s.root)
	for task, count := range h.Passed {
		if p := s.queued[task]; p != nil {
			p.passed = count
		}
	}
	for _, n := range s.nodes {
		for _, g := range n.holders {
			g.backfilled = g.backfilled || slices.Contains(h.Backfilled, g.Attempt)
		}
	}
	for _, was := range h.Reserved {
		if p := s.queued[was.Attempt.Task]; p != nil && p.Attempt == was.Attempt && p.reservation == nil {
			s.restore(p, s.turns+1, was)
		}
	}
}

func (r *reservation) saved() Reserved {
	saved := Reserved{Attempt: r.Attempt, Overdue: r.overdue, Brief: r.brief}
	if r.node != nil {
		saved.Node = new(r.node.name)
	}
	if r.owner != nil {
		saved.Owner = r.owner.name
	}
	return saved
}

// restore gives a request a reservation that it has had before.
func (s *Scheduler) restore(p *pending, turn int, was Reserved) {
	if at := slices.IndexFunc(s.floored, func(role *account) bool { return role.name == was.Owner && p.account.under(role) }); at >= 0 {
		p.owner = s.floored[at]
	}
	r := s.reserve(p)
	s.unlist(r)
	s.list(r, turn)
	if r.overdue, r.brief = was.Overdue, was.Brief; was.Node == nil {
		s.awaitLimit(r)
	} else if n := s.byName[*was.Node]; n != nil && p.mayGo(n) {
		s.move(r, p.on(n))
		r.prospect = s.foresee(r.placement)
	}
}
