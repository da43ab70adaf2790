package schedule

import (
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

const seeds = 15

var (
	labSize  = Scalars{MilliCPUs: 16_000}
	labRoles = []string{"*", "a", "a/x", "a/y", "b"}
)

func forSeeds(t *testing.T, test func(*testing.T, *rand.Rand)) {
	t.Helper()
	for seed := range uint64(seeds) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) { test(t, rand.New(rand.NewPCG(seed, 1))) })
	}
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// arrivals overloads 8 GPUs. vary makes each job what the test needs.
func arrivals(random *rand.Rand, count int, vary func(*job)) []*job {
	jobs, due := make([]*job, count), epoch
	for i := range jobs {
		due = due.Add(time.Duration(1+random.IntN(12)) * time.Minute)
		j := &job{Claim: gpus(fmt.Sprintf("%04d", i), pick(random, 1.0, 1, 1, 2, 2, 3, 4, 8)), length: time.Duration(1+random.IntN(60)) * time.Minute}
		j.Due = due
		vary(j)
		jobs[i] = j
	}
	return jobs
}

func anything(random *rand.Rand) func(*job) {
	return func(j *job) {
		j.Claim = j.in(pick(random, labRoles...)).by(random.Uint32N(3)).cpus(pick(random, 0.0, 1, 2.5, 9)).priority(pick[int32](random, 0, 0, 1))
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
			sum[roletree.GPUs] += j.gpuShare()
			if j.gpuShare() == 0 {
				sum[roletree.GPUs] += int64(len(j.uuids)) * unit
			}
		}
	}
	return sum
}

func (w *world) checkBooks() {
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
	if all := w.held(func(*job) bool { return true }); !all.Beyond(w.tree.Total()).IsZero() {
		w.Fatalf("the node holds %v", all)
	}
	for _, role := range w.tree.Roles() {
		held := w.held(func(j *job) bool { return under(j, role.Name()) })
		if held != role.Held() || !held.Beyond(fromPolicy(w.rules.Roles[role.Name()].Limit, unlimited)).IsZero() {
			w.Fatalf("%s holds %v, and is booked with %v, under %v", role.Name(), held, role.Held(), w.rules)
		}
	}
}

// checkFloors sees that the tasks that cannot be evicted leave each role what it is owed.
func (w *world) checkFloors() {
	for role, rules := range w.rules.Roles {
		firm := w.held(func(j *job) bool { return !under(j, role) && !j.Spec.Preemptible })
		all := w.held(func(j *job) bool { return !under(j, role) })
		if firm[roletree.GPUs] > 8*unit-rules.Guarantee["gpus"] || all[roletree.GPUs] > 8*unit-w.rules.Reserved[role]["gpus"] {
			w.Fatalf("others hold %v, %v of it firmly, despite %s in %v", all, firm, role, w.rules)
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
	if places = slices.Compact(places); len(places) != len(w.queue.tickets) {
		w.Fatalf("%d tickets have the places %v", len(w.queue.tickets), places)
	}
}

func TestEveryRuleHoldsThroughRandomHistories(t *testing.T) {
	forSeeds(t, func(t *testing.T, random *rand.Rand) {
		w := newWorld(t, labSize, anyRules(random))
		w.decided = func(decisions []Decision) {
			w.checkBooks()
			w.checkFloors()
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
		if left := w.Explain(); len(left)+len(w.claims)+len(w.queue.groups)+len(w.queue.kinds)+len(w.pinned) > 0 {
			t.Fatalf("the node is idle, but has %v, %v and %v", left, w.claims, w.queue)
		}
	})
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
			if len(w.pinned) > 0 && w.pinned[0].headed {
				head := w.pinned[0]
				if promised[head.Attempt].IsZero() {
					promised[head.Attempt] = w.look().plan.kept[0].start
					return
				}
				for _, decision := range decisions {
					kept := slices.ContainsFunc(decision.GPUs, func(g gpu.GPU) bool { return head.eligible.has(w.placeOf[g.UUID]) })
					if kept && !w.jobs[decision.Attempt.Task].Spec.Preemptible && promised[decision.Attempt].IsZero() {
						passes++
					}
				}
			}
		}
		w.play(arrivals(random, 80, func(j *job) {
			anything(random)(j)
			// A user's own order comes before that user's head, so each has one job.
			j.Claim = j.by(random.Uint32()).limit(j.length)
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
			c.Spec.Gpus.Count, c.Spec.Preemptible = float64(size), random.IntN(4) > 0
			if s.Admit(c, epoch) == nil && len(allocate(s, c)) > 0 && s.grants[c.Attempt] != nil {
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
		if len(evicted) != fewest || s.grants[id("x")] == nil {
			t.Errorf("%d of %v were evicted for %d GPUs, want %d; it waits with %+v", len(evicted), borrowed, wanted, fewest, s.ExplainOne(id("x")))
		}
	})
}
