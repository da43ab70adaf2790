// Package schedule decides who gets what: a first-come queue over the GPU
// ledger and the node's cpus and memory. It has no clock and does no I/O.
package schedule

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/actors/internal/ledger"
	"github.com/berth/berth/actors/internal/policy"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/messages"
)

// releasedMemory is how many released attempts are remembered. It need only
// outlast a request that is still in a mailbox.
const releasedMemory = 4096

// A Scheduler is the node's queue and grants. Each call that changes it leaves
// nothing in the queue that could be granted.
type Scheduler struct {
	capacity, used Scalars
	view           View
	ledger         *ledger.Ledger
	grants         map[messages.AttemptID]grant
	queue          []ticket
	released       []messages.AttemptID
	// cooling holds the GPUs that were still in use when given back, and when that was.
	cooling map[string]time.Time
	// reasons is Explain's answer, until something changes.
	reasons map[messages.AttemptID]Wait
}

type grant struct {
	claim   Claim
	uuids   []string
	gpus    []gpu.GPU
	scalars Scalars
}

// A Decision ends a claim's wait, with a grant or a refusal.
type Decision struct {
	Attempt messages.AttemptID
	GPUs    []gpu.GPU
	Err     error
	Evict   string
}

// A Holding is a grant read from the store.
type Holding struct {
	Claim
	UUIDs     []string
	StartedAt time.Time
}

// Recover builds a scheduler from the tasks' records. Every holding is in place
// before any queued claim is looked at. The claims' owners learn their fate by
// repeating Allocate.
func Recover(capacity Scalars, _ policy.Policy, view View, held []Holding, queued []Claim, _ time.Time) (*Scheduler, error) {
	s := &Scheduler{
		capacity: capacity, view: view, ledger: ledger.New(),
		grants: map[messages.AttemptID]grant{}, cooling: map[string]time.Time{},
	}
	for _, holding := range held {
		if err := s.ledger.AllocateSet(holding.Attempt, holding.UUIDs); err != nil {
			return nil, fmt.Errorf("restore the grant of %s: %w", holding.Attempt, err)
		}
		s.book(holding.Attempt, grant{claim: holding.Claim, uuids: holding.UUIDs, scalars: holding.scalars()})
	}
	for _, claim := range queued {
		if t, err := newTicket(claim, capacity, view.Inventory); err == nil {
			s.queue = append(s.queue, t)
		}
	}
	slices.SortFunc(s.queue, byTurn)
	s.dispatch()
	return s, nil
}

// Admit fails if the claim could never fit, or may not wait and would have to.
// It changes nothing.
func (s *Scheduler) Admit(claim Claim, _ time.Time) error {
	t, err := newTicket(claim, s.capacity, s.view.Inventory)
	if err != nil || !claim.noWait() {
		return err
	}
	room := s.room()
	for _, ahead := range s.queue {
		if ahead.Attempt != claim.Attempt {
			room.keepFor(ahead)
		}
	}
	if !room.fits(t) {
		return fmt.Errorf("%s; drop --no-wait to queue", room.obstacle(t))
	}
	return nil
}

// Allocate queues a claim, and returns whatever can now be decided. If that
// does not include the claim, it waits. Repeating a claim repeats its answer.
func (s *Scheduler) Allocate(claim Claim, now time.Time) []Decision {
	if granted, ok := s.grants[claim.Attempt]; ok {
		return []Decision{{Attempt: claim.Attempt, GPUs: granted.gpus}}
	}
	if slices.Contains(s.released, claim.Attempt) {
		return []Decision{{Attempt: claim.Attempt, Err: messages.ErrDestroyed}}
	}
	t, err := newTicket(claim, s.capacity, s.view.Inventory)
	if err = cmp.Or(err, s.Admit(claim, now)); err != nil {
		s.dequeue(claim.Attempt)
		return append(s.dispatch(), Decision{Attempt: claim.Attempt, Err: err})
	}
	place, queued := slices.BinarySearchFunc(s.queue, t, byTurn)
	if queued {
		return nil
	}
	s.queue = slices.Insert(s.queue, place, t)
	return s.dispatch()
}

// Release ends an attempt's grant or its wait, and returns what that decides.
// This is the one place where GPUs become free. A repeat frees nothing.
func (s *Scheduler) Release(attempt messages.AttemptID, now time.Time) ([]Decision, error) {
	granted := s.grants[attempt]
	if err := s.ledger.Deallocate(attempt, granted.uuids); err != nil {
		return nil, err
	}
	delete(s.grants, attempt)
	s.used = s.used.minus(granted.scalars)
	for _, uuid := range granted.uuids {
		if s.view.Readings[uuid].InUse != "" {
			s.cooling[uuid] = now
		}
	}
	s.dequeue(attempt)
	s.released = append(s.released[max(len(s.released)+1-releasedMemory, 0):], attempt)
	return s.dispatch(), nil
}

// Observe takes a new view of the GPUs, and returns what that decides.
func (s *Scheduler) Observe(view View, now time.Time) []Decision {
	changed := !sameGPUs(s.view.Inventory, view.Inventory)
	s.view = view
	for uuid, since := range s.cooling {
		if view.Readings[uuid].InUse == "" || now.Sub(since) > coolingTime {
			delete(s.cooling, uuid)
		}
	}
	var refusals []Decision
	if changed {
		stale := s.queue
		s.queue = nil
		for _, old := range stale {
			if t, err := newTicket(old.Claim, s.capacity, view.Inventory); err != nil {
				refusals = append(refusals, Decision{Attempt: old.Attempt, Err: err})
			} else {
				s.queue = append(s.queue, t)
			}
		}
	}
	return append(refusals, s.dispatch()...)
}

// Explain says what each queued claim waits for. The map is never changed afterwards.
func (s *Scheduler) Explain() map[messages.AttemptID]Wait {
	if s.reasons != nil {
		return s.reasons
	}
	s.reasons = make(map[messages.AttemptID]Wait, len(s.queue))
	room := s.room()
	for place, t := range s.queue {
		s.reasons[t.Attempt] = Wait{Reason: room.obstacle(t), Place: place + 1}
		room.keepFor(t)
	}
	return s.reasons
}

// dispatch grants, in turn, every claim that fits in what those ahead of it leave.
func (s *Scheduler) dispatch() []Decision {
	var decisions []Decision
	room := s.room()
	s.reasons = nil
	s.queue = slices.DeleteFunc(s.queue, func(t ticket) bool {
		if !room.fits(t) {
			room.keepFor(t)
			return false
		}
		gpus, err := s.ledger.Allocate(t.Attempt, t.count, room.offer(t), s.view.Inventory.Place)
		if err == nil {
			s.book(t.Attempt, grant{claim: t.Claim, uuids: ledger.UUIDs(gpus), gpus: gpus, scalars: t.scalars()})
			room.take(t, gpus)
		}
		decisions = append(decisions, Decision{Attempt: t.Attempt, GPUs: gpus, Err: err})
		return true
	})
	return decisions
}

func (s *Scheduler) book(attempt messages.AttemptID, granted grant) {
	s.grants[attempt] = granted
	s.used = s.used.plus(granted.scalars)
}

func (s *Scheduler) dequeue(attempt messages.AttemptID) {
	s.queue = slices.DeleteFunc(s.queue, func(t ticket) bool { return t.Attempt == attempt })
}

func byTurn(a, b ticket) int {
	return cmp.Or(cmp.Compare(a.Due.UnixNano(), b.Due.UnixNano()), cmp.Compare(a.Attempt.Task, b.Attempt.Task))
}

func sameGPUs(a, b gpu.Inventory) bool {
	return a.Broken == b.Broken && slices.EqualFunc(a.GPUs, b.GPUs, func(x, y gpu.GPU) bool {
		return x.UUID == y.UUID && x.Index == y.Index && x.Minor == y.Minor && slices.Equal(x.Nodes, y.Nodes)
	})
}
