package schedule

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/actors/internal/ledger"
	"github.com/berth/berth/actors/internal/policy"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// releasedMemory is how many released attempts are remembered. It need only
// outlast a request that is still in a mailbox.
const releasedMemory = 4096

// A Local is the judge of one node's GPUs: a Scheduler over that node alone, whose grants
// it enters in the ledger. Each call that returns decisions leaves nothing that could be granted.
type Local struct {
	s        *Scheduler
	node     *node
	capacity Scalars
	view     View
	ledger   *ledger.Ledger
	// cooling holds the GPUs that were still in use when given back, and when that was.
	cooling  map[string]time.Time
	released []messages.AttemptID
}

// A Saved is what a node finds in its store.
type Saved struct {
	Held    []Grant
	Queued  []Request
	History History
}

// Recover builds a Local from what was saved. The owners of the queued requests learn
// their fate by repeating Allocate, and preemptions are repeated by Observe.
func Recover(capacity Scalars, rules policy.Policy, view View, saved Saved, now time.Time) (*Local, error) {
	s := New(rules)
	l := &Local{s: s, node: s.node(""), capacity: capacity, view: view, ledger: ledger.New(), cooling: map[string]time.Time{}}
	s.now, s.choose = now, func(free []gpu.GPU, count int) []gpu.GPU { return l.view.Inventory.Place(free, count) }
	for _, h := range saved.Held {
		err := h.check()
		if err == nil {
			err = l.enter(h.Request, h.UUIDs)
		}
		if err != nil {
			return nil, fmt.Errorf("restore the grant of %s: %w", h.Attempt, err)
		}
		g := &grant{Grant: h, node: l.node, grantedAt: h.StartedAt}
		if h.StartedAt.IsZero() {
			g.grantedAt, g.offered = now, true
		}
		s.hold(g)
	}
	l.inspect()
	s.refresh()
	for _, request := range saved.Queued {
		s.Submit(request)
	}
	s.Resume(saved.History)
	l.plan(now)
	return l, nil
}

func (l *Local) enter(request Request, uuids []string) error {
	if request.gpuShare() > 0 && len(uuids) == 1 {
		return l.ledger.AllocateShare(request.Attempt, uuids[0], request.gpuShare())
	}
	return l.ledger.AllocateSet(request.Attempt, uuids)
}

// giveBack is the one place where GPUs become free.
func (l *Local) giveBack(attempt messages.AttemptID, uuids []string) error {
	if err := l.ledger.Deallocate(attempt, uuids); err != nil {
		return err
	}
	for _, uuid := range uuids {
		if l.view.Readings[uuid].InUse != "" {
			l.cooling[uuid] = l.s.now
		}
	}
	return nil
}

// inspect tells the scheduler the state of the node.
func (l *Local) inspect() {
	inventory := l.view.Inventory
	report := Report{
		Capacity: l.capacity, Reserved: l.s.rules.Reserved, GPUs: inventory.GPUs, Broken: inventory.Broken, absent: inventory.Absent,
		OutOfUse: map[string]string{}, Fault: l.view.Fault,
	}
	for _, status := range l.GPUs() {
		if _, released := l.cooling[status.UUID]; released && status.State == berthv1.GpuBusy {
			report.Cooling = append(report.Cooling, status.UUID)
		} else if status.State != berthv1.GpuFree && status.State != berthv1.GpuAllocated {
			report.OutOfUse[status.UUID] = fmt.Sprintf("GPU %d is %s: %s", status.Index, status.State, status.Reason)
		}
	}
	l.s.refit(l.node, report)
	// These may differ in what no decision depends on, such as a device's number.
	l.node.inventory.GPUs, l.node.report.GPUs = inventory.GPUs, inventory.GPUs
}

func (l *Local) plan(now time.Time) []Decision {
	l.inspect()
	decisions := l.s.Plan(now, math.MaxInt)
	for i := range decisions {
		d := &decisions[i]
		if d.Err != nil || d.Evict != "" {
			continue
		}
		g := l.node.grants[d.Attempt]
		if d.Err = l.enter(g.Request, g.UUIDs); d.Err == nil {
			d.GPUs = l.node.gpus(g.UUIDs)
		} else {
			l.s.drop(g)
		}
	}
	return decisions
}

// IsQueued reports whether an attempt waits for a decision.
func (l *Local) IsQueued(attempt messages.AttemptID) bool {
	p := l.s.queued[attempt.Task]
	return p != nil && p.Attempt == attempt
}

// Admit fails if the request could never fit the machine or the policy, or may not
// wait and would have to. It changes nothing.
func (l *Local) Admit(request Request, now time.Time) error {
	if l.IsQueued(request.Attempt) {
		return nil
	}
	return l.s.Admit(request, now)
}

// Allocate queues a request, and returns whatever can now be decided. If that
// does not include the request, it waits. Repeating a request repeats its answer. Repeating
// it with another spec edits it, and so gives back a grant that the edit has crossed.
func (l *Local) Allocate(request Request, now time.Time) []Decision {
	l.s.now = now
	if g := l.node.grants[request.Attempt]; g != nil {
		if !g.offered || proto.Equal(g.Spec, request.Spec) {
			return []Decision{{Attempt: request.Attempt, GPUs: l.node.gpus(g.UUIDs)}}
		}
		if err := l.giveBack(g.Attempt, g.UUIDs); err != nil {
			return []Decision{{Attempt: request.Attempt, Err: err}}
		}
		l.s.drop(g)
	}
	if slices.Contains(l.released, request.Attempt) {
		return []Decision{{Attempt: request.Attempt, Err: messages.ErrDestroyed}}
	}
	l.s.Submit(request)
	return l.plan(now)
}

// Started notes that a grant is in use, with a time limit that counts from at, and
// returns what that decides. A repeat changes nothing.
func (l *Local) Started(attempt messages.AttemptID, at time.Time) []Decision {
	g := l.node.grants[attempt]
	if g == nil || !g.offered {
		return nil
	}
	return l.revise(g, later(l.s.now, at), func() { g.StartedAt, g.offered = at, false })
}

func (l *Local) revise(g *grant, now time.Time, change func()) []Decision {
	l.s.now = now
	l.s.revise(g, change)
	return l.plan(now)
}

// Release ends an attempt's grant or its wait, and returns what that decides.
// A repeat frees nothing.
func (l *Local) Release(attempt messages.AttemptID, now time.Time) ([]Decision, error) {
	l.s.now = now
	if g := l.node.grants[attempt]; g != nil {
		if err := l.giveBack(attempt, g.UUIDs); err != nil {
			return nil, err
		}
		l.s.drop(g)
	} else if l.IsQueued(attempt) {
		l.s.Cancel(attempt.Task)
	}
	l.released = append(l.released[max(len(l.released)+1-releasedMemory, 0):], attempt)
	return l.plan(now), nil
}

// Observe takes a new view of the GPUs, and returns what that decides. It also
// repeats each preemption that has yet to end in a release.
func (l *Local) Observe(view View, now time.Time) []Decision {
	view.Fault = l.view.Fault
	l.view = view
	maps.DeleteFunc(l.cooling, func(uuid string, since time.Time) bool {
		return view.Readings[uuid].InUse == "" || now.Sub(since) > coolingTime
	})
	for _, g := range l.s.preempted {
		g.toldAt = time.Time{}
	}
	return l.plan(now)
}

// SetFault holds every request in its place while the node can launch nothing, and
// returns what is decided when the fault is "" again.
func (l *Local) SetFault(fault string, now time.Time) []Decision {
	l.view.Fault = fault
	return l.plan(now)
}

// SetPolicy is the Scheduler's, and returns what it decides.
func (l *Local) SetPolicy(rules policy.Policy, now time.Time) []Decision {
	l.s.SetPolicy(rules)
	return l.plan(now)
}

// Explain is the Scheduler's.
func (l *Local) Explain() map[messages.AttemptID]Wait { return l.s.Explain() }

// ExplainOne is the Scheduler's, for one attempt.
func (l *Local) ExplainOne(attempt messages.AttemptID) Wait {
	if !l.IsQueued(attempt) {
		return Wait{}
	}
	return l.s.ExplainOne(attempt.Task)
}

// Roles is the Scheduler's.
func (l *Local) Roles() []*berthv1.Role { return l.s.Roles() }

// History is the Scheduler's.
func (l *Local) History() History { return l.s.History() }

// Report gives all of the node's report but Drained and Images.
func (l *Local) Report() Report {
	report := l.node.report
	for _, g := range l.node.allGrants() {
		report.Held = append(report.Held, g.Grant)
	}
	return report
}
