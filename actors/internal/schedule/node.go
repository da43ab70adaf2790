package schedule

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/actors/internal/roletree"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/messages"
)

// A node is one machine, as the scheduler knows it. A Local's has no name.
type node struct {
	index int
	summary
	// keptWhole is set if all its GPUs are kept for a request that cannot be preempted.
	keptWhole bool
	// touched is set if it is among those that the next pass looks at.
	touched bool
	// supposing is set while grants are lifted off it, when a GPU that is cooling counts as free.
	supposing bool
	// resting is set while it is offered nothing. declined has when it declined each task, until it next changes.
	resting  bool
	declined map[messages.TaskID]time.Time
	// reviewedIn is the last pass that has looked at it.
	reviewedIn int
	// reservations are in turn.
	reservations []*reservation
	// slots follows the inventory.
	slots []slot
	// holders are the grants that hold anything, by when they end.
	holders []*grant
	// usable is its part of the scheduler's.
	total, used, usable amounts
	// reserved is what it keeps for roles, or nil.
	reserved roletree.Floors

	name      string
	report    Report
	silent    bool
	inventory gpu.Inventory
	images    map[string]bool
	// placeOf finds a UUID in the inventory.
	placeOf map[string]int
	matches map[want]*match

	grants map[messages.AttemptID]*grant
	// guessed are the grants whose GPUs it has yet to name, in the order in which they came.
	guessed []*grant
	// offers have yet to be answered.
	offers map[messages.TaskID]*offer
}

// A summary is what quick tests need of a node's slots.
type summary struct {
	// idle GPUs are wholly free, and slack is the most that is left of a shared one.
	idle  int
	slack int64
	// These are the same two, with all gone that is stopping or preemptible.
	clearedIdle  int
	clearedSlack int64
	// loose GPUs could be had, or part of them could, without waiting for a task that cannot be preempted.
	loose int
	// inUse is set if any GPU is held, and lends if any grant is preemptible.
	inUse, lends bool
	// sharers are the floors of those who hold part of a GPU.
	sharers []*account
}

// A slot is one GPU.
type slot struct {
	// holders are oldest first. load is the thousandths that they hold.
	holders []*grant
	load    int64
	// outOfUse is set if it won't come back by a task's ending, and loose is as in the summary.
	outOfUse, cooling, loose bool
}

// firm returns the oldest holder that cannot be preempted, or nil.
func (at *slot) firm() *grant {
	for _, holder := range at.holders {
		if !holder.preemptible {
			return holder
		}
	}
	return nil
}

// node makes a silent one, with nothing, of a name that is new.
func (s *Scheduler) node(name string) *node {
	n := s.byName[name]
	if n == nil {
		n = &node{
			name: name, index: len(s.nodes), silent: true, matches: map[want]*match{},
			grants: map[messages.AttemptID]*grant{}, offers: map[messages.TaskID]*offer{},
		}
		s.byName[name], s.nodes = n, append(s.nodes, n)
		s.reconsider(n)
	}
	return n
}

// serving is true of a node that takes any tasks, if only those with no image.
func (n *node) serving() bool {
	return !n.silent && !n.report.Drained && messages.FaultFor(n.report.Fault, true) == ""
}

// unheardOf is true of a node that is known only from a restored offer.
func (n *node) unheardOf() bool { return n.placeOf == nil }

func (n *node) allGrants() []*grant {
	return slices.SortedFunc(maps.Values(n.grants), olderFirst)
}

// refit takes all of a report but its grants, and says whether that changed anything.
func (s *Scheduler) refit(n *node, report Report) bool {
	rebuilt, returned := n.unheardOf() || !sameHardware(n.report, report), n.silent
	if !rebuilt && !returned && sameHealth(n.report, report) {
		return false
	}
	for _, g := range n.holders {
		s.occupy(g, g.account, -1)
	}
	wasServing := n.serving()
	if !returned {
		s.total = s.total.Minus(n.total)
	}
	n.report, n.silent, n.total = report, false, report.total()
	s.total, s.largest = s.total.Plus(n.total), s.largest.Max(n.total)
	n.inventory, n.reserved = gpu.Inventory{GPUs: report.GPUs, Broken: report.Broken, Absent: report.absent}, nil
	if len(report.Reserved) > 0 {
		n.reserved = roletree.NewFloors(report.reservedByRole())
	}
	n.slots, n.placeOf, n.images = make([]slot, len(report.GPUs)), map[string]int{}, map[string]bool{}
	for place, g := range report.GPUs {
		n.placeOf[g.UUID] = place
		n.slots[place] = slot{outOfUse: report.whyOutOfUse(g.UUID) != "", cooling: slices.Contains(report.Cooling, g.UUID)}
	}
	for _, image := range report.Images {
		n.images[image] = true
	}
	for _, g := range n.holders {
		g.places = n.placesOf(g.UUIDs)
		s.occupy(g, g.account, 1)
	}
	if rebuilt {
		clear(n.matches)
		for _, r := range slices.Clone(n.reservations) {
			s.move(r, r.pending.nowhere())
		}
	}
	if s.stale = s.stale || rebuilt || len(report.Reserved) > 0 && wasServing != n.serving(); returned && !s.stale {
		s.rateBelow(s.root)
	}
	s.reconsider(n)
	return true
}

func (s *Scheduler) reconsider(n *node) {
	for _, p := range s.pools {
		p.consider(n)
	}
	s.summarize(n)
	if s.touch(n); len(s.floored) > 0 && !s.stale {
		s.touchAll() // The guarantees divide another total.
	}
}

// summarize must follow any change in a node's slots.
func (s *Scheduler) summarize(n *node) {
	serving, usable := n.serving(), n.total
	if !serving {
		usable = amounts{}
	}
	wasLoose := n.loose > 0
	n.summary = summary{sharers: n.sharers[:0]}
	for _, g := range n.holders {
		if n.lends = n.lends || g.preemptible; !serving && !g.preemptible {
			usable = usable.Plus(g.amounts)
		}
		if g.amounts.GPUs%unit > 0 {
			n.sharers = append(n.sharers, g.account.gpuFloor)
		}
	}
	usable.GPUs = 0
	for place := range n.slots {
		at := &n.slots[place]
		usable.GPUs += unit * one(at.firm() != nil || serving && !at.outOfUse)
		n.summary.add(at)
	}
	s.usable, n.usable = s.usable.Plus(usable).Minus(n.usable), usable
	if n.loose > 0 && !wasLoose {
		s.loose = insert(s.loose, n, nodeOrder)
	} else if n.loose == 0 && wasLoose {
		s.loose = remove(s.loose, n, nodeOrder)
	}
}

func (sum *summary) add(at *slot) {
	lent, lasting := false, int64(0)
	for _, g := range at.holders {
		lent, lasting = lent || g.preemptible, lasting+min(g.amounts.GPUs, unit)*one(!g.preemptible && !g.Stopping)
	}
	at.loose = !at.outOfUse && (at.load < unit || lent)
	sum.inUse, sum.loose = sum.inUse || at.load > 0, sum.loose+int(one(at.loose))
	if lasting == 0 {
		sum.clearedIdle++
	} else {
		sum.clearedSlack = max(sum.clearedSlack, unit-lasting)
	}
	switch {
	case at.outOfUse || at.cooling:
	case at.load == 0:
		sum.idle++
	default:
		sum.slack = max(sum.slack, unit-at.load)
	}
}

func (n *node) free() amounts { return n.total.Minus(n.used) }

// unreserved is what a role may take, for all that the node keeps for other roles.
func (n *node) unreserved(role string) amounts {
	if n.reserved == nil {
		return unlimited
	}
	total := n.total
	for place := range n.slots {
		total.GPUs -= unit * one(n.slots[place].outOfUse && n.slots[place].firm() == nil)
	}
	return n.reserved.Of(role).Room(total)
}

// ceiling is what a role could have of the node with nothing on it.
func (n *node) ceiling(role string) amounts {
	if n.reserved == nil {
		return n.total
	}
	return n.reserved.Of(role).Ceiling(n.total).Min(n.total)
}

// exclusive reports whether a GPU takes one process at a time, so that any share fills it.
func (n *node) exclusive(place int) bool { return n.inventory.GPUs[place].ComputeMode == gpu.Exclusive }

// sharableFirst orders the GPUs that a share could be put on: the fullest first, so
// that shares take up as few as they can, and the exclusive ones last.
func (n *node) sharableFirst(x, y int) int {
	return cmp.Or(cmp.Compare(n.slots[y].load, n.slots[x].load), cmp.Compare(one(n.exclusive(x)), one(n.exclusive(y))))
}

func (n *node) placesOf(uuids []string) (places []int) {
	for _, uuid := range uuids {
		if place, present := n.placeOf[uuid]; present {
			places = append(places, place)
		}
	}
	return places
}

// gpus gives only the UUID of a GPU that has left the inventory.
func (n *node) gpus(uuids []string) []gpu.GPU {
	gpus := slices.Grow([]gpu.GPU(nil), len(uuids))
	for _, uuid := range uuids {
		if place, present := n.placeOf[uuid]; present {
			gpus = append(gpus, n.inventory.GPUs[place])
		} else {
			gpus = append(gpus, gpu.GPU{UUID: uuid})
		}
	}
	return gpus
}
