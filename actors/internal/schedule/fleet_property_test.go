package schedule

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/berth/berth/actors/internal/policy"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// A fleetJob is a job with what the fleet's store would say of it.
type fleetJob struct {
	*job
	node string
	// bound is the node that has been offered it, and answered is set once the store has the answer.
	bound    string
	answered bool
	// local is set if its node took it in unasked.
	local bool
	runs  int
}

func (e *fleetJob) request() Request { return e.on(e.node) }

// A storm plays jobs through a fleet of real node schedulers. Each link delivers
// in order, but the links take their turns at random.
type storm struct {
	*lab
	random *rand.Rand
	policy policy.Policy
	names  []string
	// rough adds silences, changes of leader, declines for no reason and tasks that were never offered.
	rough  bool
	links  map[string][]func()
	silent map[string]bool
	tasks  []*fleetJob
	byTask map[messages.TaskID]*fleetJob
	// declines counts those that a node's scheduler made.
	declines, evictions int
}

func newStorm(t *testing.T, random *rand.Rand, rules policy.Policy, rough bool) *storm {
	s := &storm{
		lab: newLab(t, rules.Roles, 8, 8, 4, 0), random: random, policy: rules, rough: rough,
		links: map[string][]func(){}, silent: map[string]bool{}, byTask: map[messages.TaskID]*fleetJob{},
	}
	s.add("T", rack("T", 4, "A100", "T4"), rules.Reserved)
	for i := range random.IntN(2) * 5 {
		s.add("U"+strconv.Itoa(i), rack("U", 2), nil)
	}
	s.names = slices.Sorted(maps.Keys(s.sites))
	return s
}

func (s *storm) send(link string, deliver func()) { s.links[link] = append(s.links[link], deliver) }

func (s *storm) sendReport(name string) {
	report := s.sites[name].report()
	s.send("reports of "+name, func() {
		if !s.silent[name] {
			if err := s.SetNode(name, report, s.clock); err != nil {
				s.Fatal(err)
			}
		}
	})
}

// deliver passes on up to count messages, with a plan after most.
func (s *storm) deliver(count int) {
	for ; count > 0 && len(s.links) > 0; count-- {
		link := pick(s.random, slices.Sorted(maps.Keys(s.links))...)
		next := s.links[link][0]
		if s.links[link] = s.links[link][1:]; len(s.links[link]) == 0 {
			delete(s.links, link)
		}
		if next(); len(s.links) == 0 || s.random.IntN(3) > 0 {
			s.plan()
		}
	}
}

// plan sees that what could start is offered.
func (s *storm) plan() {
	for most := pick(s.random, 1, 100); ; {
		moves := s.Plan(s.clock, most)
		for _, move := range moves {
			s.carryOut(move)
		}
		if len(moves) < most {
			break
		}
	}
	s.checkAccounts()
	if p := s.overlooked(); p != nil {
		s.Fatalf("%s, with %v, could start or preempt", p.Attempt, p.Spec)
	}
}

func (s *storm) carryOut(move Decision) {
	e := s.byTask[move.Attempt.Task]
	switch {
	case move.Err != nil:
		s.Fatalf("%s was refused: %v", move.Attempt, move.Err)
	case move.Evict != "":
		if !e.Spec.Preemptible || e.Attempt.Number > 50 {
			s.Fatalf("%s, with %v, was evicted: %s", move.Attempt, e.Spec, move.Evict)
		}
		if s.sites[move.Node].node.grants[move.Attempt] != nil && !e.evicted && e.ends.After(s.clock.Add(grace)) {
			e.evicted, e.ends, s.evictions = true, s.clock.Add(grace), s.evictions+1
		}
	case e.bound != "" || e.node != "" && e.node != move.Node || s.silent[move.Node]:
		s.Fatalf("%s, which is bound to %q and pinned to %q, was offered to %s", move.Attempt, e.bound, e.node, move.Node)
	default:
		s.checkOffer(s.byName[move.Node], e)
		e.bound = move.Node
		s.send("offers to "+move.Node, func() { s.consider(e, move.Node) })
	}
}

// consider is a node's part in an offer.
func (s *storm) consider(e *fleetJob, name string) {
	task, attempt := e.Attempt.Task, e.Attempt
	accepts := !s.rough || s.random.IntN(10) > 0
	if accepts {
		if accepts = s.sites[name].accept(e.Request, s.clock) == nil; !accepts {
			s.declines++
		}
	}
	if accepts {
		s.start(e)
	}
	s.sendReport(name)
	s.send("answers of "+name, func() {
		if e.Attempt != attempt {
			return // It has been evicted since.
		}
		if e.answered = accepts; accepts {
			s.Accepted(task, name, s.clock)
		} else {
			e.bound = ""
			s.Declined(task, name, s.clock)
		}
	})
}

func (s *storm) start(e *fleetJob) {
	e.runs++
	e.started, e.ends = s.clock, s.clock.Add(e.length)
}

// decided takes the grants of a node's own queue.
func (s *storm) decided(name string, decisions []Decision) {
	for _, decision := range decisions {
		if decision.Err == nil && decision.Evict == "" {
			s.start(s.byTask[decision.Attempt.Task])
			s.decided(name, s.sites[name].Started(decision.Attempt, s.clock))
		}
	}
}

func (s *storm) finish(e *fleetJob) {
	name := e.bound
	decisions, err := s.sites[name].Release(e.Attempt, s.clock)
	if err != nil {
		s.Fatal(err)
	}
	s.decided(name, decisions)
	s.sendReport(name)
	e.ends = time.Time{}
	s.send("reports of "+name, func() {
		s.Ended(e.Attempt.Task, name, s.clock)
		if e.ended = !e.evicted; e.evicted {
			e.Attempt.Number++
			e.evicted, e.node, e.bound, e.answered = false, name, "", false
			s.Submit(e.request())
		}
	})
}

func (s *storm) arrive(j *job) {
	e := &fleetJob{job: j}
	if s.random.IntN(10) == 0 {
		e.node = pick(s.random, s.names...)
	}
	if s.Admit(e.request(), s.clock) != nil {
		return
	}
	if e.local = s.rough && e.node != "" && !e.Spec.Preemptible && s.sites[e.node].Admit(e.Request, s.clock) == nil; e.local {
		e.bound, e.answered = e.node, true
	}
	s.tasks, s.byTask[j.Attempt.Task] = append(s.tasks, e), e
	if e.local {
		s.decided(e.node, s.sites[e.node].Allocate(e.Request, s.clock))
		s.sendReport(e.node)
	} else {
		s.Submit(e.request())
	}
}

func (s *storm) misfortune() {
	switch name := pick(s.random, s.names...); s.random.IntN(25) {
	case 0:
		s.silent[name] = true
		s.Silence(name, s.clock)
	case 1, 2, 3, 4, 5:
		s.heal(name)
	case 6:
		s.sites[name].drained = true
		s.sendReport(name)
	case 7:
		s.elect()
	}
}

func (s *storm) heal(name string) {
	s.silent[name], s.sites[name].drained = false, false
	s.sendReport(name)
}

// elect builds a new leader from the nodes' reports and the store, in any order.
func (s *storm) elect() {
	s.Scheduler = New(s.policy)
	var steps []func()
	for _, name := range s.names {
		steps = append(steps, func() {
			if s.hear(name); s.silent[name] {
				s.Silence(name, s.clock)
			}
		})
		s.sendReport(name) // After any that are still on their way.
	}
	for _, e := range s.tasks {
		if e.bound == "" {
			steps = append(steps, func() { s.Submit(e.request()) })
		} else if !e.answered && !e.ended {
			steps = append(steps, func() { s.Restore(e.request(), e.bound, s.clock) })
		}
	}
	s.random.Shuffle(len(steps), func(a, b int) { steps[a], steps[b] = steps[b], steps[a] })
	for _, step := range steps {
		step()
	}
}

// play returns when every job has ended. The arrivals must be in order.
func (s *storm) play(arrivals []*job) {
	for idle := 0; len(arrivals) > 0 || slices.ContainsFunc(s.tasks, func(e *fleetJob) bool { return !e.ended }); {
		var next *fleetJob
		for _, e := range s.tasks {
			if !e.ends.IsZero() && (next == nil || e.ends.Before(next.ends)) {
				next = e
			}
		}
		switch {
		case next != nil && (len(arrivals) == 0 || next.ends.Before(arrivals[0].Due)):
			s.clock, idle = later(s.clock, next.ends), 0
			s.finish(next)
		case len(arrivals) > 0:
			s.clock = later(s.clock, arrivals[0].Due)
			s.arrive(arrivals[0])
			arrivals = arrivals[1:]
		case idle > 10:
			s.Fatalf("the fleet is idle, but has %v", s.Explain())
		default:
			s.clock, idle = s.clock.Add(declineTime), idle+1
			for _, name := range s.names {
				s.heal(name)
			}
			s.deliver(1000)
		}
		if s.rough && len(arrivals) > 0 {
			s.misfortune()
		}
		s.plan()
		if s.deliver(pick(s.random, 2, 1000)); len(s.links) == 0 {
			s.checkAgainstNodes()
		}
	}
	s.deliver(1000)
	checkEmpty(s, s.Scheduler)
	for _, e := range s.tasks {
		if e.runs != e.Attempt.Number {
			s.Errorf("%s ran %d times", e.Attempt, e.runs)
		}
	}
}

// checkOffer sees that what an offer asks for is within its node and its limits, by all that the leader has been told.
func (s *storm) checkOffer(n *node, e *fleetJob) {
	offer := n.grants[e.Attempt]
	var held amounts
	for _, g := range n.grants {
		held = held.Plus(g.amounts)
	}
	if !held.Beyond(n.total).Min(offer.amounts).IsZero() || n.report.Drained {
		s.Fatalf("with %s, node %s holds %v of %v", e.Attempt, n.name, held, n.total)
	}
	for a := offer.account; a != nil; a = a.parent {
		if !a.held.Beyond(a.limit).Min(offer.amounts).IsZero() {
			s.Fatalf("with %s, role %s holds %v", e.Attempt, a.name, a.held)
		}
	}
}

// checkAccounts sees that each task that the leader is to place waits or is counted, once.
func (s *storm) checkAccounts() {
	for _, e := range s.tasks {
		_, waits := s.queued[e.Attempt.Task]
		if counted := s.granted[e.Attempt]; waits != (e.bound == "") || counted > 1 || waits && counted > 0 {
			s.Fatalf("%s is bound to %q, is counted %d times, and waits: %v", e.Attempt, e.bound, counted, waits)
		}
	}
}

// checkAgainstNodes compares the leader with the nodes' own schedulers, when no message is on its way.
func (s *storm) checkAgainstNodes() {
	want, got := map[string]amounts{}, map[string]amounts{}
	for name, site := range s.sites {
		for _, role := range site.s.roles {
			if !s.silent[name] && !role.held.IsZero() {
				want[role.name] = want[role.name].Plus(role.held)
			}
		}
	}
	for _, role := range s.roles {
		if !role.held.IsZero() {
			got[role.name] = role.held
		}
		if !s.rough && (len(s.offers) > 0 || !role.held.Beyond(role.limit).IsZero()) {
			s.Fatalf("%s holds %v, and %v are unanswered", role.name, role.held, s.offers)
		}
	}
	if !maps.Equal(got, want) {
		s.Fatalf("the roles have %v, and on the nodes %v", got, want)
	}
	if s.random.IntN(20) == 0 {
		s.checkWaits()
	}
	if s.rough {
		return
	}
	for role, rules := range s.policy.Roles {
		left := s.total.GPUs
		for _, site := range s.sites {
			for _, g := range site.node.holders {
				// A node knows no guarantees, so it may put another role's share beside this one's.
				isOwn := func(g *grant) bool { return under(&job{Request: g.Request}, role) }
				if !g.preemptible && !isOwn(g) && (g.gpuShare() == 0 || !slices.ContainsFunc(site.node.slots[g.places[0]].holders, isOwn)) {
					left -= g.amounts.GPUs
				}
			}
		}
		if left < rules.Guarantee["gpus"] {
			s.Fatalf("the others leave %s only %d of %v", role, left, rules.Guarantee)
		}
	}
	if len(s.policy.Roles) > 0 || s.declines > 0 {
		return
	}
	for _, e := range s.queued {
		request := e.Request
		request.Offered = true
		for _, m := range s.nodes {
			if len(m.reservations) == 0 && e.pool.allows(m) && s.sites[m.name].Admit(request, s.clock) == nil {
				s.Fatalf("%s waits, though %s is kept for nobody and would take it", e.Attempt, m.name)
			}
		}
	}
}

func (s *storm) checkWaits() {
	places := map[int]bool{}
	for attempt, wait := range s.Explain() {
		if one := s.ExplainOne(attempt.Task); one.Place != wait.Place || wait.Reason == "" || !s.rough && s.declines == 0 && wait.Reason == "it is about to start" {
			s.Fatalf("%s waits with %+v, and alone with %+v", attempt, wait, one)
		}
		places[wait.Place] = true
	}
	if len(places) != len(s.queued) {
		s.Fatalf("%d tasks have the places %v", len(s.queued), places)
	}
}

// rush overloads a storm's fleet. In half of the rushes all is over within a second.
func rush(random *rand.Rand, count int, vary func(*job)) []*job {
	scale := pick[time.Duration](random, 1, 100_000)
	return arrivals(random, count, func(j *job) {
		j.Due, j.length = epoch.Add(j.Due.Sub(epoch)/6/scale), j.length/scale
		vary(j)
	})
}

func anyFleetJob(random *rand.Rand) func(*job) {
	return func(j *job) {
		anything(random)(j)
		if j.Spec.Gpus.GetCount() > 0 && random.IntN(6) == 0 {
			j.Spec.Gpus = pick(random, &berthv1.GpuRequest{All: true}, &berthv1.GpuRequest{Count: 1, Model: "T4"}, &berthv1.GpuRequest{Count: 2, Model: "A100"})
		}
	}
}

func anyFleetRules(random *rand.Rand) policy.Policy {
	if random.IntN(4) == 0 {
		return policy.Policy{}
	}
	rules := anyRules(random)
	rules.Roles["a"] = policy.Role{Weight: 2, Guarantee: count(1 + random.Int64N(8)), Limit: count(8 + random.Int64N(8))}
	return rules
}

func TestEveryRuleHoldsOverAFleet(t *testing.T) {
	for _, rough := range []bool{false, true} {
		t.Run(fmt.Sprint("rough=", rough), func(t *testing.T) {
			evictions := 0
			forSeeds(t, func(t *testing.T, random *rand.Rand) {
				s := newStorm(t, random, anyFleetRules(random), rough)
				s.play(rush(random, 70, anyFleetJob(random)))
				evictions += s.evictions
			}, 233)
			if evictions == 0 {
				t.Error("nothing was ever evicted")
			}
		})
	}
}

// Only shares are left out, since a node may put them together otherwise than the leader guesses.
func TestNoNodeDeclinesALeaderThatKnowsAll(t *testing.T) {
	forSeeds(t, func(t *testing.T, random *rand.Rand) {
		s := newStorm(t, random, anyFleetRules(random), false)
		s.play(rush(random, 50, func(j *job) {
			if anyFleetJob(random)(j); j.gpuShare() > 0 {
				j.Spec.Gpus = nil
			}
		}))
		if s.declines > 0 {
			t.Errorf("%d offers were declined", s.declines)
		}
	})
}

func TestLargeTasksStartAmidEndlessSmallOnesInAFleet(t *testing.T) {
	forSeeds(t, func(t *testing.T, random *rand.Rand) {
		s := newStorm(t, random, policy.Policy{Roles: roles{"a": {Limit: count(10)}, "b": {Guarantee: count(random.Int64N(5))}}}, false)
		// They last long enough for one user's two large tasks to wait in turn for their limit and a node.
		jobs := arrivals(random, 220, func(j *job) {
			j.Due, j.length = epoch.Add(j.Due.Sub(epoch)/6), (j.length+time.Hour)/3
			j.Spec = gpus("small", pick(random, 1.0, 1, 2)).in(pick(random, "*", "a/y", "b")).Spec
			if j.UID, j.Spec.Preemptible = random.Uint32N(2), random.IntN(4) == 0; random.IntN(2) == 0 {
				j.limit(j.length)
			}
		})
		large := jobs[20:22]
		for _, j := range large {
			j.Spec = gpus("large", 8).in(pick(random, "*", "a/y")).Spec
		}
		s.play(jobs)
		for _, j := range large {
			if last := jobs[len(jobs)-1].Due; s.byTask[j.Attempt.Task] != nil && j.started.After(last) {
				t.Errorf("%s waited %v, until the others ceased to come", j.Attempt, j.started.Sub(j.Due))
			}
		}
	})
}
