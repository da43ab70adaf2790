package schedule

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/gpu"
	"github.com/berth/berth/messages"
)

var errShareIsFixed = errors.New("a running task cannot begin or cease to share a GPU, or change its share; run it again")

// Grow raises a grant to at least the request's count of GPUs, cpus and memory, or
// changes nothing. It returns all the grant's GPUs, the old ones first.
func (l *Local) Grow(request Request, now time.Time) ([]gpu.GPU, error) {
	s, g := l.s, l.node.grants[request.Attempt]
	if s.now = now; g == nil {
		return nil, messages.ErrDestroyed
	}
	count := max(int(request.Spec.GetGpus().GetCount())-len(g.UUIDs), 0)
	more := request.scalars().Beyond(g.amounts)
	more.GPUs = int64(count) * unit
	switch {
	case request.gpuShare() != g.gpuShare():
		return nil, errShareIsFixed
	case more.IsZero():
		return l.node.gpus(g.UUIDs), nil
	case g.Stopping:
		return nil, errors.New("the task is being stopped")
	}
	added, err := s.roomToGrow(request, l.node, more)
	if err == nil {
		err = l.ledger.AllocateSet(g.Attempt, added)
	}
	if err != nil {
		return nil, err
	}
	grown := request.sized(max(request.Spec.GetCpus(), g.Spec.GetCpus()), max(request.Spec.GetMemoryBytes(), g.Spec.GetMemoryBytes()))
	s.revise(g, func() { g.Request, g.UUIDs = grown, slices.Concat(g.UUIDs, added) })
	return l.node.gpus(g.UUIDs), nil
}

// roomToGrow returns the GPUs that are part of more. It takes nothing that is kept for any reservation.
func (s *Scheduler) roomToGrow(request Request, n *node, more amounts) ([]string, error) {
	p := s.newPending(request)
	defer s.forget(p)
	at := placement{p, n, &match{}, more}
	if p.stay = forever; more.GPUs > 0 {
		if err := s.checkNodes(p); err != nil {
			return nil, err
		}
		if why := s.whyBarred(p, n); why != "" {
			return nil, fmt.Errorf("cannot grow: %s", why)
		}
		*at.match = *p.on(n).match
		at.match.count = int(more.GPUs / unit)
	}
	for _, found := range []obstacle{s.overLimit(p, more), s.obstacle(at, n.reservations)} {
		if found.cause != nothing {
			return nil, fmt.Errorf("cannot grow: %s", at.words(found, n.reservations))
		}
	}
	return s.pickGPUs(at, n.reservations), nil
}

// Shrink lowers a grant to the GPUs in keep and to the request's cpus and memory,
// and returns what that decides. It raises nothing, so a repeat frees nothing.
func (l *Local) Shrink(request Request, keep []string, now time.Time) ([]Decision, error) {
	g := l.node.grants[request.Attempt]
	if l.s.now = now; g == nil {
		return nil, nil // It has been released, and holds less still.
	}
	if at := slices.IndexFunc(keep, func(uuid string) bool { return !slices.Contains(g.UUIDs, uuid) }); at >= 0 {
		return nil, fmt.Errorf("%s cannot keep GPU %s, which it does not hold", request.Attempt, keep[at])
	}
	if len(keep) > 0 && request.gpuShare() != g.gpuShare() {
		return nil, errShareIsFixed
	}
	var kept, returned []string
	for _, uuid := range g.UUIDs {
		if slices.Contains(keep, uuid) {
			kept = append(kept, uuid)
		} else {
			returned = append(returned, uuid)
		}
	}
	if err := l.giveBack(g.Attempt, returned); err != nil {
		return nil, err
	}
	return l.revise(g, now, func() {
		g.Request, g.UUIDs = request.sized(min(request.Spec.GetCpus(), g.Spec.GetCpus()), min(request.Spec.GetMemoryBytes(), g.Spec.GetMemoryBytes())), kept
	}), nil
}

// sized returns the request with other cpus and memory.
func (r Request) sized(cpus float64, memoryBytes int64) Request {
	r.Spec = proto.CloneOf(r.Spec)
	r.Spec.Cpus, r.Spec.MemoryBytes = cpus, memoryBytes
	return r
}

// Retime takes a granted attempt's new time limit, and returns what that decides.
func (l *Local) Retime(request Request, now time.Time) []Decision {
	g := l.node.grants[request.Attempt]
	if g == nil {
		return nil
	}
	return l.revise(g, now, func() { g.Request = request.sized(g.Spec.GetCpus(), g.Spec.GetMemoryBytes()) })
}

// CheckRetime is the Scheduler's.
func (l *Local) CheckRetime(request Request, now time.Time) error {
	return l.s.CheckRetime(request, l.node.name, now)
}

// CheckRetime fails if the request's new time limit would delay a task that the
// attempt backfilled ahead of. It changes nothing.
func (s *Scheduler) CheckRetime(request Request, node string, now time.Time) error {
	s.now = now
	s.refresh()
	n := s.byName[node]
	if n == nil {
		return nil
	}
	g := n.grants[request.Attempt]
	if g == nil || !g.backfilled {
		return nil
	}
	for _, r := range s.reservations {
		waitsForIt := r.isKeptOn(n) && !g.amounts.Min(r.takes).IsZero() || r.limit != nil && g.account.under(r.limit)
		most := g.timeLimit() + max(r.start.Sub(g.ends), 0)
		if waitsForIt && !r.Due.After(g.grantedAt) && !r.start.IsZero() && request.timeLimit() > most {
			return fmt.Errorf("the task started ahead of task %s because it would end in time, and that limit would delay it; give at most %s",
				r.Attempt.Task, most.Truncate(time.Second))
		}
	}
	return nil
}
