package schedule

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/actors/internal/policy"
	"github.com/berth/berth/actors/internal/roletree"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/messages"
)

var seeds = flag.Uint64("seeds", 15, "how many random histories each property test plays")

var (
	labSize  = Scalars{MilliCPUs: 16_000}
	labRoles = []string{"*", "a", "a/x", "a/y", "b"}
)

// forSeeds plays the first so many seeds, and some later ones that reach rare cases.
func forSeeds(t *testing.T, test func(*testing.T, *rand.Rand), rare ...uint64) {
	t.Helper()
	all := slices.DeleteFunc(rare, func(seed uint64) bool { return seed < *seeds })
	for seed := range *seeds {
		all = append(all, seed)
	}
	for _, seed := range all {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) { test(t, rand.New(rand.NewPCG(seed, 1))) })
	}
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// arrivals overloads 8 GPUs. vary makes each job what the test needs.
func arrivals(random *rand.Rand, count int, vary func(*job)) []*job {
	jobs, due := make([]*job, count), epoch
	for i := range jobs {
		due = due.Add(time.Duration(1+random.IntN(12)) * time.Minute)
		j := &job{Request: gpus(fmt.Sprintf("%04d", i), pick(random, 1.0, 1, 1, 2, 2, 3, 4, 8)), length: time.Duration(1+random.IntN(60)) * time.Minute}
		j.Due = due
		vary(j)
		jobs[i] = j
	}
	return jobs
}

func anything(random *rand.Rand) func(*job) {
	return func(j *job) {
		j.Request = j.in(pick(random, labRoles...)).by(random.Uint32N(3)).cpus(pick(random, 0.0, 1, 2.5, 9)).priority(pick[int32](random, 0, 0, 1))
		switch random.IntN(8) {
		case 0:
			j.Spec.Gpus = nil
		case 1:
			j.sharing(pick(random, 0.25, 0.6, 1))
		case 2:
			j.Spec.Gpus.Count, j.Spec.Gpus.Devices = 0, []string{pick(random, "0", "1")}
		}
		if j.Spec.Preemptible = random.IntN(3) == 0; random.IntN(3) > 0 {
			j.limit(j.length)
		}
	}
}

func anyRules(random *rand.Rand) policy.Policy {
	inner := random.Int64N(2)
	return policy.Policy{
		Roles: roles{
			"a":   {Weight: 2, Guarantee: count(inner + random.Int64N(3)), Limit: count(3 + random.Int64N(6))},
			"a/x": {Guarantee: count(inner), Limit: policy.Resources{"gpus": 3000, "cpus": 10_000}},
			"b":   {Weight: 0.5, Guarantee: count(random.Int64N(3))},
		},
		Reserved: map[string]policy.Resources{"b": count(random.Int64N(2))},
	}
}

func under(j *job, role string) bool {
	return j.role() == role || strings.HasPrefix(j.role(), role+"/")
}

// held recounts what some of the running jobs hold, from the decisions alone.
func (w *world) held(counts func(*job) bool) (sum amounts) {
	for _, j := range w.running {
		if counts(j) {
			sum = sum.Plus(j.scalars())
			sum.GPUs += j.gpuShare()
			if j.gpuShare() == 0 {
				sum.GPUs += int64(len(j.uuids)) * unit
			}
		}
	}
	return sum
}

func (w *world) checkAccounts() {
	loads := map[string]int64{}
	for _, j := range w.running {
		for _, uuid := range j.uuids {
			if j.gpuShare() == 0 {
				loads[uuid] += unit
			}
			if loads[uuid] += j.gpuShare(); loads[uuid] > unit {
				w.Fatalf("%s is overbooked", uuid)
			}
		}
	}
	if all := w.held(func(*job) bool { return true }); !all.Beyond(w.s.total).IsZero() {
		w.Fatalf("the node holds %v", all)
	}
	for _, role := range w.Roles() { // Made-up ones too.
		held := w.held(func(j *job) bool { return under(j, role.GetName()) })
		for _, resource := range roletree.Resources {
			if name := resource.String(); thousandths(role.GetOffered()[name]+role.GetAllocated()[name]) != held.Of(resource) {
				w.Fatalf("%v is listed, and a recount gives %v", role, held)
			}
		}
	}
	for name, role := range w.s.roles {
		held := w.held(func(j *job) bool { return under(j, name) })
		if held != role.held || !held.Beyond(fromPolicy(w.s.rules.Roles[name].Limit, unlimited)).IsZero() {
			w.Fatalf("%s holds %v, and its account has %v, under %v", name, held, role.held, w.s.rules)
		}
	}
}

// checkFloors sees that the tasks that cannot be evicted leave each role what it is owed.
func (w *world) checkFloors() {
	for role, rules := range w.s.rules.Roles {
		firm := w.held(func(j *job) bool { return !under(j, role) && !j.Spec.Preemptible })
		all := w.held(func(j *job) bool { return !under(j, role) })
		if firm.GPUs > 8*unit-rules.Guarantee["gpus"] || all.GPUs > 8*unit-w.s.rules.Reserved[role]["gpus"] {
			w.Fatalf("others hold %v, %v of it firmly, despite %s in %v", all, firm, role, w.s.rules)
		}
	}
}

func (w *world) checkWaits() {
	var places []int
	for attempt, wait := range w.Explain() {
		if one := w.ExplainOne(attempt); one != wait || !strings.Contains(wait.Reason, "available") && !strings.Contains(wait.Reason, "of a GPU") {
			w.Fatalf("%s waits with %+v, and alone with %+v", attempt, wait, one)
		}
		places = append(places, wait.Place)
	}
	slices.Sort(places)
	if places = slices.Compact(places); len(places) != len(w.s.queued) {
		w.Fatalf("%d requests have the places %v", len(w.s.queued), places)
	}
}

// checkEmpty sees that nothing is left of tasks that have all ended.
func checkEmpty(t testing.TB, s *Scheduler) {
	t.Helper()
	left := len(s.Explain()) + len(s.users) + len(s.root.children) + len(s.pools) + len(s.classes) + len(s.reservations) + len(s.granted) + len(s.offers) + len(s.preempted)
	if left > 0 || s.withheld != 0 || s.rivals != 0 || s.reservedNodes != 0 {
		t.Fatalf("all is idle, but there is %v in %+v", s.Explain(), s)
	}
	for _, role := range s.roles {
		if sums := [...]amounts{role.held, role.staying, role.lent, s.use(role).charged, role.reserved, role.owed, role.wanted}; sums != [len(sums)]amounts{} || role.lightHolders != 0 || role.live != 0 || len(role.heldBack) > 0 {
			t.Fatalf("all is idle, but there is %+v", role)
		}
	}
}

// overlooked returns a request for which there is something to do, or nil.
func (s *Scheduler) overlooked() *pending {
	for _, p := range s.oldestFirst() {
		if s.due || s.bestStart(p, s.nodes).node != nil {
			return p
		}
		if p.reservation == nil && len(s.nodes) == 1 { // In a fleet, a request may wait for a change before it reserves.
			if _, act := s.decide(p, s.nodes); act != nil {
				return p
			}
		}
		if (p.reservation == nil || !p.reservation.imminent) && slices.ContainsFunc(s.nodes, func(n *node) bool { return s.couldPreempt(p, n) }) {
			return p
		}
	}
	return nil
}

func TestEveryRuleHoldsThroughRandomHistories(t *testing.T) {
	forSeeds(t, func(t *testing.T, random *rand.Rand) {
		w := newWorld(t, labSize, anyRules(random))
		w.decided = func(decisions []Decision) {
			w.checkAccounts()
			w.checkFloors()
			if p := w.s.overlooked(); p != nil {
				t.Fatalf("%s, with %v, could start or preempt", p.Attempt, p.Spec)
			}
			if random.IntN(25) == 0 {
				w.checkWaits()
			}
			for _, decision := range decisions {
				if j := w.jobs[decision.Attempt.Task]; decision.Evict != "" && (!j.Spec.Preemptible || j.Attempt.Number > 50) {
					t.Fatalf("%s, with %v, was evicted: %s", j.Attempt, j.Spec, decision.Evict)
				}
			}
		}
		w.play(arrivals(random, 80, anything(random)))
		checkEmpty(t, w.s)
	}, 115, 173, 321, 625, 793, 1271)
}

func TestTheQuickTestsPassANodeThatWouldDo(t *testing.T) {
	passed := 0
	forSeeds(t, func(t *testing.T, random *rand.Rand) {
		w := newWorld(t, labSize, anyRules(random))
		w.decided = func([]Decision) {
			for _, p := range w.s.oldestFirst() {
				at := p.on(w.node)
				w.s.suppose(w.node, func() {
					w.s.liftPreemptible(at)
					if open, _ := at.openGPUs(nil); open >= at.match.count {
						if passed++; !w.node.mayClear(p) {
							t.Fatalf("%v is ruled out by %+v", p.Spec, w.node.summary)
						}
					}
				})
			}
			if listed := slices.Contains(w.s.loose, w.node); listed != (w.node.loose > 0) {
				t.Fatalf("%d GPUs are loose, and the node is listed: %v", w.node.loose, listed)
			}
		}
		w.play(arrivals(random, 50, anything(random)))
	})
	if passed == 0 {
		t.Error("no request ever had its GPUs")
	}
}

func TestATaskThatAsksForNothingNeverWaits(t *testing.T) {
	forSeeds(t, func(t *testing.T, random *rand.Rand) {
		jobs := arrivals(random, 80, anything(random))
		for i := 0; i < len(jobs); i += 4 {
			jobs[i].Spec.Gpus, jobs[i].Spec.Cpus = nil, 0
		}
		newWorld(t, labSize, anyRules(random)).play(jobs)
		for i := 0; i < len(jobs); i += 4 {
			if j := jobs[i]; !j.started.Equal(j.Due) {
				t.Errorf("%s, with %v, waited %v", j.Attempt, j.Spec, j.started.Sub(j.Due))
			}
		}
	})
}

func TestTheSameHistoryGivesTheSameDecisionsWhoeverLooks(t *testing.T) {
	var histories [2][]string
	for i := range histories {
		random := rand.New(rand.NewPCG(1, 2))
		w := newWorld(t, labSize, anyRules(random))
		if i == 1 {
			w.decided = func([]Decision) { w.Explain() }
		}
		w.play(arrivals(random, 80, anything(random)))
		histories[i] = w.history
	}
	if len(histories[0]) == 0 || !slices.Equal(histories[0], histories[1]) {
		t.Errorf("first %v, then %v", histories[0], histories[1])
	}
}

func TestOneUserWithNoLimitsIsServedInOrder(t *testing.T) {
	forSeeds(t, func(t *testing.T, random *rand.Rand) {
		jobs := arrivals(random, 60, func(j *job) { j.cpus(pick(random, 0.0, 2, 9)) })
		newWorld(t, labSize, policy.Policy{}).play(jobs)
		if jobs[0].started.IsZero() || !slices.IsSortedFunc(jobs, func(a, b *job) int { return a.started.Compare(b.started) }) {
			t.Error("a job started before an earlier one")
		}
	})
}

// Every job here has an exact limit, so the head's first forecast is a promise.
func TestBackfillNeverDelaysTheHead(t *testing.T) {
	passes := 0
	forSeeds(t, func(t *testing.T, random *rand.Rand) {
		w := newWorld(t, labSize, policy.Policy{Roles: roles{"a": {Limit: count(6)}}})
		promised := map[messages.AttemptID]time.Time{}
		w.decided = func(decisions []Decision) {
			for _, decision := range decisions {
				if by, made := promised[decision.Attempt]; made && decision.Evict == "" && w.clock.After(by.Add(grace)) {
					t.Fatalf("%s started %v late", decision.Attempt, w.clock.Sub(by))
				}
			}
			// One that waits for its limit has an earlier turn, with which it may yet preempt.
			first := slices.IndexFunc(w.s.reservations, func(r *reservation) bool { return !r.preemptible })
			if first >= 0 && w.s.reservations[first].node != nil && !w.s.reservations[first].brief {
				head := w.s.reservations[first]
				if promised[head.Attempt].IsZero() {
					promised[head.Attempt] = head.start
					return
				}
				for _, decision := range decisions {
					kept := slices.ContainsFunc(decision.GPUs, func(g gpu.GPU) bool { return head.match.has(w.node.placeOf[g.UUID]) })
					if kept && !w.jobs[decision.Attempt.Task].Spec.Preemptible && promised[decision.Attempt].IsZero() {
						passes++
					}
				}
			}
		}
		w.play(arrivals(random, 80, func(j *job) {
			anything(random)(j)
			// A user's own order comes before that user's head, so each has one job.
			j.Request = j.by(random.Uint32()).limit(j.length)
		}))
	})
	if passes == 0 {
		t.Error("nothing was ever backfilled")
	}
}

func TestALargeTaskStartsAmidEndlessSmallOnes(t *testing.T) {
	forSeeds(t, func(t *testing.T, random *rand.Rand) {
		w := newWorld(t, labSize, policy.Policy{Roles: roles{"a": {Limit: count(6)}, "b": {Guarantee: count(random.Int64N(3))}}})
		jobs := arrivals(random, 150, func(j *job) {
			anything(random)(j)
			j.Due = epoch.Add(j.Due.Sub(epoch) / 2)
			j.Spec.Gpus = gpus("small", pick(random, 1.0, 1, 2)).Spec.Gpus
		})
		large := jobs[20]
		large.Spec = gpus("large", 6).cpus(7).in(pick(random, "*", "a/y")).Spec
		large.UID = 99
		w.play(jobs)
		if last := jobs[len(jobs)-1].Due; large.started.IsZero() || large.started.After(last) {
			t.Errorf("it waited %v, until the others ceased to come", large.started.Sub(large.Due))
		}
	})
}

func TestAnOwnerWaitsOnlyForTheFewestEvictions(t *testing.T) {
	forSeeds(t, func(t *testing.T, random *rand.Rand) {
		s := governed(t, 8, roles{"owner": {Guarantee: count(6)}})
		var borrowed []int
		free, wanted := 8, 1+random.IntN(6)
		for i := range 12 {
			size, c := 1+random.IntN(3), gpus(string(rune('a'+i)), 0).by(random.Uint32N(3))
			c.Spec.Gpus.Count, c.Spec.Preemptible, c.Spec.NoWait = float64(size), random.IntN(4) > 0, true
			if s.Admit(c, epoch) == nil && len(allocate(s, c)) > 0 && s.node.grants[c.Attempt] != nil {
				if free -= size; c.Spec.Preemptible {
					borrowed = append(borrowed, size)
				}
			}
		}
		fewest := 0
		for slices.Sort(borrowed); free < wanted; fewest++ {
			free += borrowed[len(borrowed)-1-fewest]
		}
		decisions := allocate(s, gpus("x", float64(wanted)).in("owner"))
		evicted := slices.DeleteFunc(decisions, func(d Decision) bool { return d.Evict == "" })
		for _, victim := range evicted {
			release(t, s, string(victim.Attempt.Task))
		}
		if len(evicted) != fewest || s.node.grants[id("x")] == nil {
			t.Errorf("%d of %v were evicted for %d GPUs, want %d; it waits with %+v", len(evicted), borrowed, wanted, fewest, s.ExplainOne(id("x")))
		}
	})
}
