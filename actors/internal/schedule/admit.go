package schedule

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/actors/internal/ledger"
	"github.com/berth/berth/actors/internal/roletree"
)

// refuseImpossible refuses the new requests that no node could ever run, and returns those that may not wait.
func (s *Scheduler) refuseImpossible() (impatient []*pending) {
	unchecked := s.unchecked
	s.unchecked = nil
	knowsAll := len(unchecked) > 0 && len(s.nodes) > 0 && !slices.ContainsFunc(s.nodes, (*node).unheardOf)
	for _, p := range unchecked {
		if !p.gone && knowsAll { // Otherwise the node's first report has them all checked again.
			if err := s.checkNodes(p); err != nil {
				s.refuse(p, err)
			}
		}
		if !p.gone && p.impatient {
			impatient = append(impatient, p)
		}
	}
	return impatient
}

// couldHold reports whether a node could run a request with nothing else on it.
func (n *node) couldHold(p *pending) bool {
	if p.pool.matches[n.index] == nil {
		return false
	}
	_, exceeds := p.on(n).whole().Exceeds(n.ceiling(p.ruler.name))
	return !exceeds
}

// checkNodes fails if no known node could ever run a request, with the cause on the one that comes nearest.
func (s *Scheduler) checkNodes(p *pending) error {
	couldHold := func(n *node) bool { return n.couldHold(p) }
	if p.enough(p.pool.nodes, couldHold) || p.enough(s.nodes, couldHold) { // The pool lacks those that are barred for now.
		return nil
	} else if slices.ContainsFunc(s.nodes, couldHold) {
		return s.tooFewNodes(p)
	}
	var (
		nearest *node
		cause   error
		best    score
		allowed int
	)
	for _, n := range s.nodes {
		if !p.pool.allows(n) {
			continue
		}
		has, err := n.misfit(p)
		allowed++
		if rank := (score{has.GPUs, has.CPUs, has.Mem}); nearest == nil || best.before(rank) {
			nearest, cause, best = n, err, rank
		}
	}
	switch {
	case allowed > 1:
		return fmt.Errorf("none of the %d nodes could ever run it; the nearest is %s: %w", allowed, nearest.name, cause)
	case allowed == 1 && nearest.name == "":
		return cause
	case allowed == 1:
		return fmt.Errorf("node %s could never run it: %w", nearest.name, cause)
	case p.Node != "" && s.byName[p.Node] == nil:
		return fmt.Errorf("there is no node %q; `berth nodes` lists them", p.Node)
	case len(s.nodes) == 0:
		return errors.New("no node has reported to the fleet yet; try again shortly")
	}
	return fmt.Errorf("every node that could run it has declined it (%s); their logs say why", strings.Join(p.Excluded, ", "))
}

// misfit says why the node could never run a request, and how much it has that would do.
func (n *node) misfit(p *pending) (amounts, error) {
	has := n.total
	if _, err := n.match(p.pool.want, p.Request); err != nil {
		short, _ := errors.AsType[ledger.ShortageError](err)
		has.GPUs = int64(short.Available) * unit
		return has, err
	}
	has.GPUs = roletree.Unlimited
	if resource, exceeds := p.amounts.Exceeds(has); exceeds {
		return has, fmt.Errorf("%s on this node in all; ask for less", shortage(resource, p.amounts.Of(resource), has.Of(resource)))
	}
	at, room := p.on(n), n.ceiling(p.ruler.name)
	return unlimited, at.neverFits(exceeding(reservedForOthers, at.whole(), room, room))
}

// checkPolicy fails if the limits or guarantees would shut a request out of every idle node. It must have passed checkNodes.
func (s *Scheduler) checkPolicy(p *pending) error {
	total := unlimited
	if len(s.floored) > 0 && !p.preemptible {
		total = amounts{}
		for _, n := range s.nodes {
			total = total.Plus(n.total)
		}
	}
	var (
		first placement
		cause obstacle
		able  int
	)
	for _, n := range s.nodes {
		if !n.couldHold(p) {
			continue
		}
		found := s.barrier(p.on(n), total)
		if able += int(one(found.cause == nothing)); able == p.pool.size {
			return nil
		}
		if first.node == nil && found.cause != nothing {
			first, cause = p.on(n), found
		}
	}
	return first.neverFits(cause)
}

func (at placement) neverFits(found obstacle) error {
	idle := "fleet"
	if at.node.name == "" || found.cause == reservedForOthers {
		idle = "node"
	}
	return fmt.Errorf("%s; it could not start even on an idle %s, so ask for less or use another role", at.words(found, nil), idle)
}
