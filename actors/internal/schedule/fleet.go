package schedule

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/berth/berth/actors/internal/policy"
	"github.com/berth/berth/actors/internal/roletree"
	"github.com/berth/berth/messages"
)

const (
	// reviewEvery is how often everything is looked at, whether or not it has changed.
	reviewEvery = time.Second
	// remindEvery is how often an eviction is repeated until its task has let go.
	remindEvery = 10 * time.Second
	// mostFresh is how many new tickets are tried singly. Beyond it, the whole queue is.
	mostFresh = 64
)

// A Request is a claim on the fleet, with what limits the choice of node.
type Request struct {
	Claim
	// Node, if set, is the only one that will do.
	Node string
	// Image is an id. Unless it is empty or Pullable, only a node that has it will do.
	Image    string
	Pullable bool
	// Excluded are the nodes that have declined it for good.
	Excluded []string
}

// A Move offers an attempt to a node, unless it evicts it from there or refuses it.
type Move struct {
	Attempt messages.AttemptID
	Node    string
	// Evict says why the attempt must stop and queue again.
	Evict string
	Err   error
}

// A Fleet is the queue and the role tree over many nodes. It picks only a task's
// node, whose own Scheduler picks the GPUs or declines. Nothing but Plan decides
// anything, so a new leader can first tell it all that is known.
type Fleet struct {
	books
	// guaranteed is shared by the members' boards. usable is what it divides.
	guaranteed *roletree.Floors
	usable     amounts
	// aboveFloor has the accounts with a floored role below them.
	aboveFloor map[*account]bool
	limits     map[*account]*limit
	// leaving is what the grants that are stopping hold.
	leaving sums
	// stale is set from a change of the policy or the total until refresh.
	stale bool

	members []*member
	byName  map[string]*member
	// ready take offers, and roomy are those of them with part of a GPU idle.
	ready, roomy nodeSet
	// untouched have none of their GPUs held.
	untouched nodeSet
	scopes    map[scopeKey]*scope
	// held counts the nodes that have each attempt.
	held map[messages.AttemptID]int
	// unanswered has the members' offers, which outlast a silence.
	unanswered map[messages.AttemptID]*offer

	// waiting has the queue's entries and the heads.
	waiting map[messages.TaskID]*entry
	heads
	// unchecked have yet to be checked for whether they could ever start, and
	// impatient may not wait. shunning were declined a short while ago.
	unchecked, impatient, shunning []*entry

	// What has changed is news first to the heads, and then to the queue.
	forHeads, forQueue news
	fresh              []*entry
	// shutOut is set if the guarantees have kept a ticket from a node that had room.
	shutOut  bool
	reviewed time.Time
	sweeps   int

	// moves are those of the Plan in progress, which ends once it has most.
	moves []Move
	most  int
	// probe and ahead are reused from one node to the next.
	probe ticket
	ahead []*reservation
}

// An entry is a request that waits. Its ticket is aimed at no node.
type entry struct {
	ticket
	request Request
	// shuns has the nodes that have declined it for now.
	shuns []shun
	// waits is set for as long as the fleet's waiting has it.
	waits, fresh bool
	// head is nil while it is in the queue, and turn is then after every head's.
	head *head
	turn int
	// owner is the nearest role within whose guarantee it is being served.
	owner *account
}

const unpinned = math.MaxInt

// news is where there may be room that the waiting tasks have not been tried in:
// for any of them on these nodes, and on any node for those of these roles.
type news struct {
	nodes nodeSet
	roles []*account
}

func (n news) empty() bool { return len(n.roles) == 0 && n.nodes.empty() }

func (n news) plus(other news) news {
	for _, role := range other.roles {
		if !slices.Contains(n.roles, role) {
			n.roles = append(n.roles, role)
		}
	}
	return news{n.nodes.plus(other.nodes), n.roles}
}

// NewFleet returns a fleet with no nodes. Reservations come from their reports, and not from rules.
func NewFleet(rules policy.Policy) *Fleet {
	f := &Fleet{
		books: newBooks(rules, pastUse{}), guaranteed: roletree.NewFloors(nil), leaving: sums{},
		byName: map[string]*member{}, scopes: map[scopeKey]*scope{}, held: map[messages.AttemptID]int{},
		unanswered: map[messages.AttemptID]*offer{}, waiting: map[messages.TaskID]*entry{}, heads: newHeads(),
	}
	f.queue.kept = sums{}
	f.SetPolicy(rules)
	return f
}

// SetPolicy replaces the rules. It stops no task for being over a new limit, and refuses none that waits.
func (f *Fleet) SetPolicy(rules policy.Policy) {
	f.rules, f.stale = rules, true
	f.setQuotas()
	f.recountLimits()
}

// refresh derives the order and the floors again, once for any number of changes.
func (f *Fleet) refresh() {
	if !f.stale {
		return
	}
	f.stale, f.reviewed = false, time.Time{}
	f.queue.rerate()
	for _, m := range f.members {
		m.occupyAll(false)
	}
	*f.guaranteed = *f.newFloors()
	for _, m := range f.members {
		m.occupyAll(true)
	}
	f.aboveFloor = map[*account]bool{}
	for _, role := range f.floored {
		for a := role.Parent(); a != nil; a = a.Parent() {
			f.aboveFloor[a] = true
		}
	}
}

// Admit fails if the request could never fit a known node or the policy, or may
// not wait and would have to. It changes nothing.
func (f *Fleet) Admit(request Request, now time.Time) error {
	f.now = now
	if err := request.check(); err != nil || f.held[request.Attempt] > 0 {
		return err
	}
	f.refresh()
	e := f.newEntry(request, nil)
	defer f.forget(e)
	if err := f.checkNodes(e); err != nil {
		return err
	}
	if err := f.checkPolicy(e); err != nil || !e.noWait() {
		return err
	}
	if e.owner = f.ownerOf(e); f.bestOpening(e, f.ready).on != nil {
		return nil
	}
	return f.wouldWait(e)
}

func (f *Fleet) wouldWait(e *entry) error {
	return fmt.Errorf("%s; drop --no-wait to queue", f.reason(e, f.nearest(e)))
}

// Submit queues a request, or replaces one that is queued or has been offered. It
// ignores an attempt that a node has.
func (f *Fleet) Submit(request Request) {
	task := request.Attempt.Task
	if o := f.unanswered[request.Attempt]; o != nil {
		o.request = request
		return
	}
	if f.held[request.Attempt] > 0 {
		return
	}
	var shuns []shun
	if old := f.waiting[task]; old != nil {
		if old.Attempt.Number > request.Attempt.Number || old.asks(request) {
			return
		}
		shuns = old.shuns
		f.Cancel(task)
	}
	f.enqueue(request, shuns)
}

// asks reports whether a request would change nothing, so that a head need not lose its turn.
func (e *entry) asks(request Request) bool {
	return sameClaim(e.Claim, request.Claim) && e.Spec.GetPriority() == request.Spec.GetPriority() &&
		keyOf(e.request, nil) == keyOf(request, nil)
}

// Cancel ends a task's wait. It does nothing to one that has been offered.
func (f *Fleet) Cancel(task messages.TaskID) {
	if e := f.waiting[task]; e != nil {
		if e.head != nil {
			f.loosen(e.account)
		}
		f.dequeue(e)
		f.forget(e)
	}
}

func (f *Fleet) newEntry(request Request, shuns []shun) *entry {
	e := &entry{ticket: blankTicket(request.Claim), request: request, shuns: shuns, turn: unpinned}
	if e.withGPUs {
		e.aim(&match{count: leastCount(request.Spec.GetGpus())})
	}
	e.account, e.scope = f.join(e.Claim), f.enterScope(request, shuns)
	return e
}

// forget undoes newEntry.
func (f *Fleet) forget(e *entry) {
	f.leaveScope(e.scope)
	f.leave(e.Claim)
}

func (f *Fleet) enqueue(request Request, shuns []shun) {
	if err := request.check(); err != nil {
		f.moves = append(f.moves, Move{Attempt: request.Attempt, Err: err})
		return
	}
	e := f.newEntry(request, shuns)
	f.waiting[e.Attempt.Task], e.waits, f.unchecked = e, true, append(f.unchecked, e)
	if e.noWait() {
		f.impatient = append(f.impatient, e)
	}
	if len(shuns) > 0 {
		f.shunning = append(f.shunning, e)
	}
	f.displace(e)
	f.line(e)
}

// line puts an entry in the queue, to be tried on every node.
func (f *Fleet) line(e *entry) {
	f.queue.add(&e.ticket)
	if !e.fresh {
		e.fresh, f.fresh = true, append(f.fresh, e)
	}
}

func (f *Fleet) dequeue(e *entry) {
	delete(f.waiting, e.Attempt.Task)
	if e.waits, e.fresh = false, false; e.head != nil {
		f.unpin(e)
	} else {
		f.queue.remove(&e.ticket)
	}
}

// Plan returns what can be decided now. If that is most moves or more, call it again.
// Call it each second too: room that a head has ceased to need may wait for a review.
func (f *Fleet) Plan(now time.Time, most int) []Move {
	f.now, f.most = now, most
	f.refresh()
	f.liftShuns()
	f.refuseImpossible()
	if now.Sub(f.reviewed).Abs() >= reviewEvery {
		f.review()
	}
	for again := true; again && !f.full(); {
		if f.tendHeads(); f.forHeads.empty() {
			f.sweepQueue()
		}
		again = f.pinOverdue() || !f.forHeads.empty()
	}
	if !f.full() {
		for _, e := range f.impatient {
			if e.waits {
				f.refuse(e, f.wouldWait(e))
			}
		}
		f.impatient = nil
	}
	moves := f.moves
	f.moves = nil
	return moves
}

func (f *Fleet) full() bool { return len(f.moves) >= f.most }

// review does what depends on the time, and makes everything news.
func (f *Fleet) review() {
	f.reviewed = f.now
	f.past.forget(f.now)
	for _, m := range f.members {
		if !m.declinedAt.IsZero() && f.now.Sub(m.declinedAt).Abs() >= restTime {
			m.declinedAt = time.Time{}
			f.settle(m)
		}
		for _, g := range m.holders {
			if g.evicted != "" {
				f.remind(m, m.tenants[g.Attempt])
			}
		}
	}
	f.stirAll()
}

func (f *Fleet) remind(m *member, t *tenant) {
	if t.remindedAt.IsZero() || f.now.Sub(t.remindedAt).Abs() >= remindEvery {
		t.remindedAt, f.moves = f.now, append(f.moves, Move{Attempt: t.Attempt, Node: m.name, Evict: t.evicted})
	}
}

func (f *Fleet) stirAll() {
	f.forHeads = f.forHeads.plus(news{f.ready, []*account{f.tree.Root()}})
}

func (f *Fleet) stir(m *member) { f.forHeads.nodes = f.forHeads.nodes.with(m.index, true) }

func (f *Fleet) refuseImpossible() {
	if len(f.unchecked) == 0 || len(f.members) == 0 || slices.ContainsFunc(f.members, (*member).unheardOf) {
		return // Too little is known yet.
	}
	for _, e := range f.unchecked {
		if e.waits {
			if err := f.checkNodes(e); err != nil {
				f.refuse(e, err)
			}
		}
	}
	f.unchecked = nil
}

// recheck must follow a change that may have left some request no node that could ever run it.
func (f *Fleet) recheck() {
	f.unchecked = slices.SortedFunc(maps.Values(f.waiting), func(a, b *entry) int { return byAge(a.Claim, b.Claim) })
}

func (f *Fleet) refuse(e *entry, err error) {
	f.moves = append(f.moves, Move{Attempt: e.Attempt, Err: err})
	f.Cancel(e.Attempt.Task)
}
