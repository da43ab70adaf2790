package schedule

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/berth/berth/actors/internal/ledger"
	"github.com/berth/berth/actors/internal/roletree"
	"github.com/berth/berth/messages"
)

// A Wait is what a queued request is told.
type Wait struct {
	Reason string
	// Place counts from 1. It shifts as the shares do.
	Place int
	// Start is when it would start if every task ran to its time limit and no
	// more came. It is zero if that cannot be known.
	Start time.Time
}

// An outlook is what has been worked out about the waits since the last change.
// Each part is filled in when it is first asked for.
type outlook struct {
	starts map[messages.AttemptID]time.Time
	waits  map[messages.AttemptID]Wait
}

// Explain gives every queued request's wait. The map is never changed afterwards.
func (s *Scheduler) Explain() map[messages.AttemptID]Wait {
	if s.refresh(); s.outlook.waits != nil {
		return s.outlook.waits
	}
	waits, nearest := make(map[messages.AttemptID]Wait, len(s.queued)), map[*class]*node{}
	for i, p := range s.inOrder(len(s.queued)) {
		n := nearest[p.class]
		if p.reservation != nil || len(s.declining) > 0 {
			n = s.nearest(p)
		} else if n == nil || !n.couldHold(p) {
			n = s.nearest(p)
			nearest[p.class] = n
		}
		waits[p.Attempt] = s.wait(p, n, i+1)
	}
	s.outlook.waits = waits
	return waits
}

// ExplainOne is Explain for one task, without ordering the rest. The Wait is zero if it is not queued.
func (s *Scheduler) ExplainOne(task messages.TaskID) Wait {
	s.refresh()
	switch p := s.queued[task]; {
	case p == nil:
		return Wait{}
	case p.reservation != nil:
		return s.wait(p, s.nearest(p), slices.Index(s.reservations, p.reservation)+1)
	default:
		s.order(s.root)
		return s.wait(p, s.nearest(p), len(s.reservations)+p.rank()+1)
	}
}

// inOrder lists the requests in the first count places.
func (s *Scheduler) inOrder(count int) []*pending {
	s.order(s.root)
	var first []*pending
	for _, r := range s.reservations[:min(count, len(s.reservations))] {
		first = append(first, r.pending)
	}
	return append(first, s.root.first(count-len(first))...)
}

func (s *Scheduler) wait(p *pending, nearest *node, place int) Wait {
	wait := Wait{Reason: s.reason(p, nearest), Place: place}
	if p.pool.all && nearest != nil {
		wait.Reason += p.on(nearest).costOfAll(len(s.queued) - place)
	}
	if place <= forecastDepth {
		if s.outlook.starts == nil {
			s.outlook.starts = s.forecast()
		}
		wait.Start = s.outlook.starts[p.Attempt]
	}
	if r := p.reservation; wait.Start.IsZero() && r != nil && r.keepsNode() && !r.behind {
		wait.Start = r.start
	}
	return wait
}

// costOfAll is for whoever has pasted --gpus all without needing them.
func (at placement) costOfAll(behind int) string {
	if at.match.count < 2 {
		return ""
	}
	cost := fmt.Sprintf("will keep GPUs idle until %d are free", at.match.count)
	if at.reservation != nil {
		idle, _ := at.openGPUs(nil)
		cost = fmt.Sprintf("keeps %d GPUs idle until %d are free", idle, at.match.count)
	}
	return fmt.Sprintf("; --gpus all %s, with %d queued behind it; if fewer will do, ask for them, as in --gpus 1", cost, behind)
}

// nearest returns the node that is kept for a request, or else the one that is least
// barred and has the most GPUs free. It is nil if no node could ever run it.
func (s *Scheduler) nearest(p *pending, leftOut ...*node) (best *node) {
	if r := p.reservation; r != nil && r.node != nil {
		return r.node
	}
	var least score
	for _, n := range s.nodes {
		if !n.couldHold(p) || slices.Contains(leftOut, n) {
			continue
		}
		if rank := (score{-int64(p.pool.bar(n)), one(!p.mayGo(n)), one(len(n.reservations) > 0) - 2*one(p.isKeptOn(n)), -int64(n.idle)}); best == nil || rank.before(least) {
			best, least = n, rank
		}
	}
	return best
}

// say puts a node's name before some text, unless it is a Local's.
func (n *node) say(format, text string) string {
	if n.name == "" {
		return text
	}
	return fmt.Sprintf(format, n.name) + text
}

// reason says why a request waits, given its nearest node.
func (s *Scheduler) reason(p *pending, n *node) string {
	switch {
	case p.isGang():
		return s.gangReason(p)
	case n == nil:
		return s.checkNodes(p).Error()
	}
	return s.reasonOn(p, n)
}

// reasonOn names the first rule in a request's way on a node.
func (s *Scheduler) reasonOn(p *pending, n *node) string {
	if text := s.whyBarred(p, n); text != "" {
		return text
	}
	at, r := p.on(n), p.reservation
	found := s.firstObstacle(at)
	text := at.words(found, s.inTheWay(at))
	switch {
	case found.cause == nothing || found.isFleetWide():
		return text
	case r != nil && p.isKeptOn(n):
		if r.imminent && slices.ContainsFunc(n.holders, func(g *grant) bool { return g.preempted != "" }) {
			text += "; preempted tasks are stopping"
		}
		return n.say("node %s is kept for it: ", text)
	case p.Node != "" || p.isGang():
		return n.say("on node %s: ", text)
	}
	return n.say("no node has room; on %s: ", text)
}

func (s *Scheduler) whyBarred(p *pending, n *node) string {
	switch bar := p.pool.bar(n); {
	case bar == lacksImage && p.isGang():
		return fmt.Sprintf("node %s lacks its image, which cannot be pulled; load it there, or push it to a registry", n.name)
	case bar == lacksImage:
		return "no node that could run it has its image, which cannot be pulled; load it on one, such as " + n.name
	case bar == isSilent:
		return fmt.Sprintf("node %s is unreachable, and no other could run it", n.name)
	case bar == isDrained && messages.FaultFor(n.report.Fault, p.pool.noImage) != "":
		return n.say("on node %s, ", n.report.Fault)
	case bar == isDrained:
		return fmt.Sprintf("node %s is drained, and no other could run it", n.name)
	case bar == needsRepair && n.inventory.Broken != "":
		return n.say("on node %s, ", "the GPU driver is not working: "+n.inventory.Broken)
	case bar == unbarred && !p.mayGo(n):
		var names []string
		for _, other := range s.nodes {
			if !other.declined[p.Attempt.Task].IsZero() {
				names = append(names, other.name)
			}
		}
		return "it was declined by " + strings.Join(names, ", ") + ", and will be offered again"
	}
	return ""
}

// words says what an obstacle is.
func (at placement) words(found obstacle, ahead []*reservation) string {
	text := shortage(found.resource, at.wanted(found), found.available)
	switch found.cause {
	case nothing:
		return "it is about to start"
	case roleLimit:
		text += fmt.Sprintf(" under role %s's limit of %s", found.role.name, quantity(found.resource, found.role.limit.Of(found.resource)))
	case reservedForOthers:
		text += "; the rest is reserved for other roles"
	case guaranteedToOthers:
		text += "; the rest is guaranteed to other roles, and lent only to --preemptible tasks"
	case tooFewGPUs:
		unkept, _ := at.openGPUs(nil)
		text, found.kept = at.missingGPUs(text, ahead), int64(unkept)*unit-found.available
	case tooFewScalars:
	}
	if found.kept > 0 {
		text += fmt.Sprintf(" (%s kept for tasks that came earlier)", number(found.resource, found.kept))
	}
	if found.cause == tooFewGPUs {
		for _, place := range at.match.places {
			if why := at.node.report.whyOutOfUse(at.node.inventory.GPUs[place].UUID); why != "" {
				return text + " (" + why + ")"
			}
		}
	}
	return text
}

// missingGPUs rewords a shortage for a request that is not for a plain count.
func (at placement) missingGPUs(plain string, ahead []*reservation) string {
	if share := at.gpuShare(); share > 0 {
		return fmt.Sprintf("Requested %s of a GPU but none is free, or shared with that much left", number(roletree.GPUs, share))
	}
	if len(at.Spec.GetGpus().GetDevices()) == 0 {
		return plain
	}
	var missing ledger.NotAvailableError
	for _, place := range at.match.places {
		if !at.isOpen(place, ahead) {
			missing = append(missing, strconv.Itoa(at.node.inventory.GPUs[place].Index))
		}
	}
	return missing.Error()
}

// shortage follows Mesos's words for GPUs.
func shortage(resource roletree.Resource, requested, available int64) string {
	return "Requested " + quantity(resource, requested) + " but only " + number(resource, available) + " available"
}

func quantity(resource roletree.Resource, amount int64) string {
	if resource == roletree.Mem {
		return number(resource, amount) + " of memory"
	}
	return number(resource, amount) + " " + resource.String()
}

func number(resource roletree.Resource, amount int64) string {
	if resource == roletree.Mem {
		return units.BytesSize(float64(amount) / unit * mebibyte)
	}
	return strconv.FormatFloat(float64(amount)/unit, 'f', -1, 64)
}
