package schedule

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth/berth/actors/internal/roletree"
	"github.com/berth/berth/messages"
)

const (
	// After a decline, unless it reports a change, a node is offered nothing for
	// restTime, and not that task for shunTime.
	restTime = time.Second
	shunTime = 10 * time.Second
)

// A tenant is an attempt on a node, whether it is known from an offer, a report or both.
type tenant struct {
	grant
	stage stage
	// settled is set once its uuids are the node's word, and no guess. match is for the guess.
	settled bool
	match   *match
	// listed is set if the node's last report had it.
	listed     bool
	remindedAt time.Time
}

type stage int

const (
	offered stage = iota
	// A tenant in the node's own queue counts as offered, since the node will start it unasked.
	queuedThere
	allocated
)

// An offer is a request that is bound to a node until that answers.
type offer struct {
	request Request
	shuns   []shun
	// passes and backfills are as in an opening. If it was restored, nobody knows.
	passes, backfills, restored bool
}

// A shun keeps a request from a node that has declined it.
type shun struct {
	on      *member
	changes int
	since   time.Time
}

func sameClaim(a, b Claim) bool {
	return a.Attempt == b.Attempt && (a.Spec == b.Spec || a.scalars() == b.scalars() && a.longestStay() == b.longestStay() && a.gpuShare() == b.gpuShare())
}

// Restore counts an offer that an earlier leader bound to a node, and that has yet to be answered.
func (f *Fleet) Restore(request Request, node string, now time.Time) {
	f.now = now
	if request.check() != nil {
		return
	}
	m := f.member(node)
	f.supersede(request.Attempt)
	if old := m.offers[request.Attempt.Task]; old != nil && old.request.Attempt == request.Attempt {
		return
	}
	o := &offer{request: request, restored: true}
	if f.bind(m, o); !m.silent {
		f.holdOffer(m, o)
		f.settle(m)
	}
}

// Accepted turns an offer into an allocation. That counts until a report has
// listed it and a later one does not, or until it has Ended.
func (f *Fleet) Accepted(task messages.TaskID, node string, now time.Time) {
	f.now = now
	if m, _, t := f.answer(task, node); t != nil && t.stage == offered {
		must(f.tree.Use(roletree.NodeID(m.name), t.who, t.amounts))
		t.stage = allocated
	}
}

// Declined puts an offered task back in its old place.
func (f *Fleet) Declined(task messages.TaskID, node string, now time.Time) {
	f.now = now
	m, o, t := f.answer(task, node)
	if o == nil {
		return
	}
	m.declinedAt, o.shuns = now, append(o.shuns, shun{m, m.changes, now})
	if t != nil {
		f.drop(m, t)
	}
	f.settle(m)
	if f.waiting[task] == nil && f.held[o.request.Attempt] == 0 {
		f.enqueue(o.request, o.shuns)
	}
}

// Ended forgets a task on a node, without waiting for a report.
func (f *Fleet) Ended(task messages.TaskID, node string, now time.Time) {
	f.now = now
	m := f.byName[node]
	if m == nil {
		return
	}
	f.answer(task, node)
	for attempt, t := range m.tenants {
		if attempt.Task == task {
			f.drop(m, t)
			f.settle(m)
		}
	}
}

// bind begins an offer, in place of any to that node of the task's earlier attempts.
func (f *Fleet) bind(m *member, o *offer) {
	attempt := o.request.Attempt
	f.answer(attempt.Task, m.name)
	m.offers[attempt.Task], f.unanswered[attempt] = o, o
}

// answer ends an offer. It has no tenant if its node is silent, or has reported it come and go.
func (f *Fleet) answer(task messages.TaskID, node string) (*member, *offer, *tenant) {
	m := f.byName[node]
	if m == nil || m.offers[task] == nil {
		return nil, nil, nil
	}
	o := m.offers[task]
	delete(m.offers, task)
	delete(f.unanswered, o.request.Attempt)
	return m, o, m.tenants[o.request.Attempt]
}

// liftShuns gives a request back the nodes that have changed, or have had their pause.
func (f *Fleet) liftShuns() {
	shunning := f.shunning
	f.shunning = nil
	for _, e := range shunning {
		left := slices.DeleteFunc(slices.Clone(e.shuns), func(s shun) bool {
			return s.on.changes != s.changes || f.now.Sub(s.since).Abs() >= shunTime
		})
		switch {
		case !e.waits:
		case len(left) == len(e.shuns):
			f.shunning = append(f.shunning, e)
		default:
			f.Cancel(e.Attempt.Task)
			f.enqueue(e.request, left)
		}
	}
}

// supersede ends the wait of an attempt that a node turns out to have, or to have got past.
func (f *Fleet) supersede(attempt messages.AttemptID) {
	if e := f.waiting[attempt.Task]; e != nil && e.Attempt.Number <= attempt.Number {
		f.Cancel(attempt.Task)
	}
}

func (f *Fleet) holdOffer(m *member, o *offer) {
	claim := o.request.Claim
	if m.tenants[claim.Attempt] == nil {
		f.dropEarlier(m, claim.Attempt)
		passed := o.passes || o.restored && claim.Spec.GetPreemptible()
		f.hold(m, &tenant{grant: grant{Claim: claim, grantedAt: f.now, passed: passed, backfilled: o.backfills || o.restored, recovered: o.restored}})
	}
}

// dropEarlier drops a task's earlier attempt, if it came and went between two reports.
func (f *Fleet) dropEarlier(m *member, attempt messages.AttemptID) {
	if attempt.Number <= 1 {
		return
	}
	for other, t := range m.tenants {
		if other.Task == attempt.Task && other.Number < attempt.Number && !t.listed {
			f.drop(m, t)
		}
	}
}

// reconcile makes a member's tenants agree with its report, and says whether any changed.
func (f *Fleet) reconcile(m *member) (changed bool) {
	seen := make(map[*tenant]bool, len(m.tenants))
	take := func(h Holding, at stage) {
		t := m.tenants[h.Attempt]
		if seen[t] {
			return
		}
		if t == nil || !t.agrees(h, at) {
			t, changed = f.learn(m, t, h, at), true
		}
		seen[t] = true
	}
	for _, h := range m.report.Held {
		take(h, allocated)
	}
	for _, claim := range m.report.Waiting {
		// One that waits for a repair keeps nothing there.
		if found := m.matchFor(wantOf(claim), claim); found != nil && !m.awaitsRepair(need{eligible: found.eligible, count: found.count, withGPUs: claim.wantsGPUs()}) {
			take(Holding{Claim: claim}, queuedThere)
		}
	}
	for _, t := range m.tenants {
		if t.listed && !seen[t] {
			f.drop(m, t)
			changed = true
		}
	}
	return changed
}

func (t *tenant) agrees(h Holding, at stage) bool {
	return t.listed && t.stage == at && sameClaim(t.Claim, h.Claim) && t.startedAt.Equal(h.StartedAt) && (t.stopping || !h.Stopping) &&
		(t.settled && slices.Equal(t.uuids, h.UUIDs) || !t.settled && len(h.UUIDs) == 0)
}

// learn takes a node's word for a tenant, of which old is what was known, or nil.
func (f *Fleet) learn(m *member, old *tenant, h Holding, at stage) *tenant {
	t := &tenant{grant: grant{grantedAt: f.now, passed: h.Spec.GetPreemptible(), backfilled: h.timeLimit() < forever, recovered: true}}
	if old != nil {
		*t = *old
	} else if !h.StartedAt.IsZero() {
		t.grantedAt = h.StartedAt
	}
	t.Claim, t.uuids, t.startedAt, t.chargedAt = h.Claim, h.UUIDs, h.StartedAt, f.now
	t.stopping, t.stage, t.listed, t.settled = t.stopping || h.Stopping, at, true, len(h.UUIDs) > 0
	f.join(h.Claim) // So that the account outlasts the change.
	defer f.leave(h.Claim)
	if old != nil {
		f.release(m, old)
	} else {
		f.supersede(h.Attempt)
		f.dropEarlier(m, h.Attempt)
	}
	f.hold(m, t)
	if old != nil && (!old.amounts.Beyond(t.amounts).IsZero() || f.foreseesLimit(t.account) && !old.end().Equal(t.end())) {
		f.loosen(t.account)
	}
	return t
}

// hold enters a tenant on its node and in every account.
func (f *Fleet) hold(m *member, t *tenant) {
	t.who, t.account, t.amounts = t.submitter(), f.join(t.Claim), t.scalars()
	count := len(t.uuids)
	if t.settled = t.settled || !t.wantsGPUs(); !t.settled {
		count, t.match = leastCount(t.Spec.GetGpus()), m.matchFor(wantOf(t.Claim), t.Claim)
		if t.match != nil {
			count = t.match.count
		}
		t.uuids, m.unsettled = m.guess(t), append(m.unsettled, t)
	}
	t.amounts[roletree.GPUs] = int64(count) * cmp.Or(t.gpuShare(), unit)
	m.tenants[t.Attempt] = t
	f.held[t.Attempt]++
	m.put(&t.grant, true)
	if t.holds() {
		m.holders = insert(m.holders, &t.grant, byEnd)
		f.countUnderLimits(&t.grant, insert)
	}
	if t.stopping {
		f.leaving.add(t.account, t.amounts)
	}
	must(f.tree.Offer(roletree.NodeID(m.name), t.who, t.amounts))
	if t.stage == allocated {
		must(f.tree.Use(roletree.NodeID(m.name), t.who, t.amounts))
	}
	f.queue.reorder(t.account)
}

func (t *tenant) holds() bool { return t.stage != queuedThere && !t.amounts.IsZero() }

// drop is release for a tenant that has gone, and whose room others may want.
func (f *Fleet) drop(m *member, t *tenant) {
	f.loosen(t.account)
	f.release(m, t)
}

// release undoes hold, and charges the tenant's use so far.
func (f *Fleet) release(m *member, t *tenant) {
	f.charge(&t.grant)
	delete(m.tenants, t.Attempt)
	if f.held[t.Attempt]--; f.held[t.Attempt] == 0 {
		delete(f.held, t.Attempt)
	}
	m.put(&t.grant, false)
	m.unsettled = slices.DeleteFunc(m.unsettled, func(other *tenant) bool { return other == t })
	if t.holds() {
		m.holders = remove(m.holders, &t.grant, byEnd)
		f.countUnderLimits(&t.grant, remove)
	}
	if t.stopping {
		f.leaving.add(t.account, t.amounts.Negated())
	}
	if id := roletree.NodeID(m.name); t.stage == allocated {
		must(f.tree.Recover(id, t.who, t.amounts))
	} else {
		must(f.tree.Decline(id, t.who, t.amounts))
	}
	f.queue.reorder(t.account)
	f.leave(t.Claim)
}
