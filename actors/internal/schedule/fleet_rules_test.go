package schedule

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/actors/internal/policy"
	"github.com/berth/berth/messages/berthv1"
)

func asking(name string, request *berthv1.GpuRequest) Request {
	return requestFor(name, &berthv1.TaskSpec{Gpus: request})
}

func gpuless(name string, cpus float64) Request {
	return requestFor(name, &berthv1.TaskSpec{Cpus: cpus})
}

func TestAFleetPacksSmallTasksSoThatWholeNodesStayFree(t *testing.T) {
	l := newLab(t, nil, 8, 4, 8)
	l.run("a>Q b>Q c>P d>Q e>P f>R", gpus("a", 1), gpus("b", 2), gpus("c", 2), gpus("d", 1), gpus("e", 1), gpus("f", 8))
	l.end("a", "")
	l.end("b", "")
	l.end("d", "")
	l.run("g>P", gpus("g", 1)) // Q has fewer free, but is whole.
}

func TestAFleetSpreadsTasksWithNoGPUs(t *testing.T) {
	l := newLab(t, nil, 2, 2)
	l.run("a>P b>Q c>Q d>P e>P f>Q", gpuless("a", 4), gpuless("b", 2), gpuless("c", 2), gpuless("d", 0), gpuless("e", 1), gpuless("f", 0))
	l.add("R", rack("R", 0), nil)
	l.run("g>R h>R i>Q", gpuless("g", 8), gpuless("h", 8), gpuless("i", 8))
}

func TestAFleetPutsSharesTogether(t *testing.T) {
	l := newLab(t, nil, 2, 2)
	l.fill("PQ", gpus("A", 1), gpus("B", 0).sharing(0.5))
	l.run("a>Q b>P c>P", gpus("a", 0).sharing(0.5), gpus("b", 0).sharing(0.6), gpus("c", 0).sharing(0.4))
}

func TestAFleetMatchesModelsMemoryProfilesAndDevices(t *testing.T) {
	l := newLab(t, nil, 2)
	large, split := rack("Q", 4, "H100"), rack("R", 2)
	for i := range large.Inventory.GPUs {
		large.Inventory.GPUs[i].MemoryBytes = 80 << 30
	}
	split.Inventory.GPUs[1].MIGProfile = "1g.10gb"
	l.add("Q", large, nil)
	l.add("R", split, nil)
	l.run("a>Q", asking("a", &berthv1.GpuRequest{All: true}))
	l.holds("*", 0, 4)
	l.end("a", "")
	l.run("b>Q c>Q d>R e>P", asking("b", &berthv1.GpuRequest{Count: 1, Model: "h100"}), asking("c", &berthv1.GpuRequest{Count: 1, MinMemoryBytes: 80 << 30}),
		asking("d", &berthv1.GpuRequest{Count: 1, MigProfile: "1g.10gb"}), asking("e", &berthv1.GpuRequest{Devices: []string{"GPU-P1"}}))
	l.run("", asking("f", &berthv1.GpuRequest{Devices: []string{"GPU-P1"}}))
	l.told("f", "on P: gpus { 1 } are not available")
}

func TestAFleetAssumesTheWorstUntilANodeNamesTheGPUs(t *testing.T) {
	l := newLab(t, nil)
	l.add("P", rack("P", 2, "A100", "T4"), nil)
	l.Submit(gpus("a", 1))
	l.Submit(asking("b", &berthv1.GpuRequest{Count: 1, Model: "T4"}))
	l.plans("a>P")
	if err := l.sites["P"].accept(gpus("a", 1), epoch); err != nil {
		t.Fatal(err)
	}
	l.hear("P")
	l.plans("b>P")
}

func TestAFleetSendsATaskOnlyWhereItsImageCanBeHad(t *testing.T) {
	l := newLab(t, nil, 2, 2)
	l.sites["Q"].images = []string{"built", "pulled"}
	l.hear("Q")
	l.ask("a>Q", gpus("a", 2).of("pulled", true))
	l.ask("", gpus("b", 1).of("built", false))
	l.ask("", gpus("c", 1).of("lost", false))
	l.told("c", "has its image")
	l.ask("d>P", gpus("d", 1).of("pulled", true))
	l.sites["P"].images = []string{"lost"}
	l.hear("P")
	l.settles("c>P")
}

func TestAFleetKeepsTheFairOrder(t *testing.T) {
	l := newLab(t, roles{"big": {Weight: 2}}, 3, 3)
	for _, name := range "abcdef" {
		l.Submit(gpus(string(name), 1).in("small/" + string(name)))
		l.Submit(gpus(string(name+10), 1).in("big"))
	}
	l.settles("a>P k>P l>P b>Q m>Q n>Q")
	l.run("", gpus("z", 1).in("big").priority(1))
	l.end("k", "z>P")
}

func TestAFleetBreaksTiesByPastUse(t *testing.T) {
	l := newLab(t, nil, 1)
	l.run("a>P", gpus("a", 1).by(1))
	l.clock = l.clock.Add(time.Hour)
	l.end("a", "")
	l.run("c>P", gpus("b", 1).by(1), gpus("c", 1).by(2))
}

func TestALargeTaskKeepsOneNodeWhileTheOthersAreUsed(t *testing.T) {
	l := newLab(t, nil, 4, 4)
	l.fill("PQQ", gpus("A", 1), gpus("B", 1), gpus("C", 1))
	l.run("b>Q c>Q", gpus("a", 4), gpus("b", 1), gpus("c", 1), gpus("d", 1))
	l.told("a", "node P is kept for it: Requested 4 gpus but only 3 available")
	l.end("B", "d>Q")
	l.run("", gpus("e", 1).by(7))
	l.end("A", "a>P")
}

func TestAHeadMovesToANodeThatWillBeFreeSooner(t *testing.T) {
	l := newLab(t, nil, 4, 4)
	l.fill("PQQ", gpus("A", 2), gpus("B", 2), gpus("C", 1))
	l.run("", gpus("a", 4))
	l.told("a", "node P is kept")
	l.end("B", "")
	l.run("b>P", gpus("b", 2))
	l.told("a", "node Q is kept")
}

func TestAUsersOwnOrderDisplacesItsHead(t *testing.T) {
	l := newLab(t, nil, 4)
	l.fill("P", gpus("A", 1))
	l.run("", gpus("a", 4), gpus("b", 1).by(7).priority(9))
	l.run("b>P c>P", gpus("c", 1).priority(1))
}

func TestATaskThatIsOvertakenKeepsANodeToo(t *testing.T) {
	l := newLab(t, nil, 8, 8)
	l.fill("PQ", gpus("A", 1), gpus("B", 2))
	l.run("", gpus("a", 8), gpus("b", 8))
	for _, name := range "cdef" {
		l.run(string(name)+">Q", gpus(string(name), 1))
	}
	l.run("", gpus("g", 1))
	l.told("b", "node Q is kept")
}

func TestAFleetBackfillsAKeptNode(t *testing.T) {
	l := newLab(t, nil, 4, 4)
	l.fill("PQ", gpus("A", 2).limit(time.Hour), gpus("B", 4))
	l.run("c>P", gpus("a", 4), gpus("b", 1).limit(2*time.Hour), gpus("c", 1).limit(time.Hour/2), gpus("d", 1))
	if wait := l.ExplainOne("a"); !wait.Start.Equal(epoch.Add(time.Hour)) || wait.Place != 1 {
		t.Errorf("the head waits with %+v", wait)
	}
	refused(t, l.CheckRetime(gpus("c", 1).limit(2*time.Hour), "P", epoch), "give at most 1h0m0s")
	if err := l.CheckRetime(gpus("c", 1).limit(time.Hour), "P", epoch); err != nil {
		t.Error(err)
	}
}

func TestAPreemptibleTaskPassesAFleetsHeadAndMakesWay(t *testing.T) {
	l := newLab(t, nil, 4)
	l.fill("P", gpus("A", 2))
	l.run("b>P", gpus("a", 4), gpus("b", 1).evictable())
	l.end("A", "-b")
	l.told("a", "preempted tasks are stopping")
	l.clock = l.clock.Add(remindEvery)
	l.run("-b", gpus("c", 1).evictable())
	again := gpus("b", 1).evictable()
	again.Attempt.Number++
	l.ask("", again.on("P"))
	l.end("b", "a>P")
	l.end("a", "b>P c>P")
}

func TestALimitHoldsOverTheFleet(t *testing.T) {
	l := newLab(t, roles{"lab": {Limit: count(6)}}, 4, 4, 4)
	l.run("a>P", gpus("a", 4).in("lab/x").limit(time.Hour))
	l.run("", gpus("b", 4).in("lab/y"), gpus("c", 1).in("lab/y"))
	l.told("b", "only 2 available under role lab's limit of 6 gpus")
	l.run("d>Q", gpus("d", 1).in("lab/y").limit(time.Minute))
	l.run("e>Q", gpus("e", 3))
	l.end("a", "b>P c>R")
	l.holds("lab", 0, 6)
}

func TestAllOfANodesGPUsAreWhatALimitLeaves(t *testing.T) {
	l := newLab(t, roles{"lab": {Limit: count(3)}, "none": {Limit: count(0)}}, 4, 2)
	all := asking("a", &berthv1.GpuRequest{All: true})
	refused(t, l.Admit(all.in("none"), epoch), "Requested 1 gpus but only 0 available under role none's limit")
	l.fill("P", gpus("A", 1))
	l.run("a>P", all.in("lab"))
	l.holds("lab", 0, 3)
}

func TestRoomUnderALimitIsUsedOnAnyNode(t *testing.T) {
	l := newLab(t, roles{"*": {Limit: count(1)}}, 1, 1)
	l.run("a>P", gpus("a", 1))
	l.ask("", gpus("b", 1).on("Q"))
	l.run("", gpus("c", 1))
	l.end("a", "b>Q")
	l.SetPolicy(policy.Policy{})
	l.settles("c>P")
}

func borrower(name string, count float64) Request { return gpus(name, count).in("lab").evictable() }

func TestTasksOnAnyNodesYieldRoomUnderTheirLimit(t *testing.T) {
	l := newLab(t, roles{"lab": {Limit: count(5)}}, 2, 2, 1, 4)
	l.fill("PQR", borrower("A", 2), borrower("B", 2), borrower("C", 1))
	l.fill("S", gpus("D", 1))
	l.run("", gpus("a", 4).in("lab"))
	l.end("D", "-B -A")
	l.end("A", "")
	l.end("B", "a>S")
}

func TestRoomUnderALimitIsMadeOnlyForANodeThatIsKept(t *testing.T) {
	l := newLab(t, roles{"lab": {Limit: count(4)}}, 1, 1, 1, 1, 2)
	l.fill("PQRS", borrower("A", 1), borrower("B", 1), borrower("C", 1), borrower("D", 1))
	l.run("-D -C", gpus("a", 2).in("lab"), gpus("b", 2).in("lab"))
	l.run("", gpus("z", 2).by(7))
	l.end("D", "")
	l.end("C", "a>T")
}

func TestWhatStopsOnAnotherNodeMakesRoomUnderALimit(t *testing.T) {
	l := newLab(t, roles{"lab": {Limit: count(6)}}, 4, 4, 2, 2)
	l.fill("QRS", borrower("A", 2), borrower("B", 2), borrower("C", 2))
	l.run("-C -B", gpus("a", 4).in("lab"))
	l.end("C", "")
	l.end("B", "a>P")
}

func TestAGangYieldsRoomUnderALimitAsOneTask(t *testing.T) {
	l := newLab(t, roles{"lab": {Limit: count(4)}}, 1, 1, 1, 1, 2)
	l.run("G>PQR", gangOf("G", 3, 1).in("lab").evictable())
	l.fill("S", borrower("A", 1))
	l.Submit(gpus("a", 2).in("lab"))
	var from []string
	for _, move := range l.Plan(l.clock, 10) {
		from = append(from, move.Node)
	}
	if slices.Sort(from); !slices.Equal(from, []string{"P", "Q", "R"}) {
		t.Errorf("it preempted on %s", from)
	}
}

func TestAGuaranteeIsKeptOnceOverTheFleetAndLentToPreemptibleTasks(t *testing.T) {
	l := newLab(t, roles{"owner": {Guarantee: count(4)}}, 4, 4)
	l.run("a>P", gpus("a", 4), gpus("b", 1))
	l.told("b", "guaranteed to other roles")
	l.run("c>Q d>Q e>Q", gpus("c", 1).evictable(), gpus("d", 1).evictable(), gpus("e", 2).evictable())
	l.run("-e", gpus("x", 2).in("owner"))
	l.end("e", "x>Q")
}

func TestAGuaranteeEvictsNoMoreThanItsSize(t *testing.T) {
	l := newLab(t, roles{"owner": {Guarantee: count(4)}}, 2, 2, 2)
	l.fill("PQR", gpus("A", 2).evictable(), gpus("B", 2).evictable(), gpus("C", 2).evictable())
	l.run("-A -B", gpus("a", 2).in("owner").evictable(), gpus("b", 2).in("owner").evictable(), gpus("c", 2).in("owner").evictable())
}

func TestEvictionsOnManyNodesLeaveARoleItsGuarantee(t *testing.T) {
	l := newLab(t, roles{"owner": {Guarantee: count(4)}, "other": {Guarantee: count(2)}}, 2, 2)
	l.fill("PQ", gpus("A", 2).in("other").evictable(), gpus("B", 2).in("other").evictable())
	l.run("-A", gpus("a", 2).in("owner"), gpus("b", 2).in("owner"))
}

func TestWithinItsGuaranteeARoleWaitsBehindNoHeadOfAFleet(t *testing.T) {
	l := newLab(t, roles{"owner": {Guarantee: count(1)}}, 4, 4)
	l.fill("PQ", gpus("A", 1), gpus("B", 4))
	l.run("", gpus("a", 4))
	l.run("x>P", gpus("x", 1).in("owner"), gpus("y", 1).in("owner"))
}

func TestAReservationBindsOnlyItsOwnNode(t *testing.T) {
	l := newLab(t, nil, 2)
	l.add("Q", rack("Q", 4), map[string]policy.Resources{"vision": count(3)})
	refused(t, l.Admit(gpus("z", 3), epoch), "the rest is reserved for other roles")
	l.run("a>P b>Q", gpus("a", 2), gpus("b", 1), gpus("c", 1))
	l.run("x>Q", gpus("x", 3).in("vision/interns"))
}

func TestAFleetRefusesWhatCouldNeverFit(t *testing.T) {
	l := newLab(t, roles{"lab": {Limit: count(2)}}, 2, 4)
	impatient := gpus("z", 4)
	impatient.Spec.NoWait = true
	l.fill("Q", gpus("A", 1))
	for want, request := range map[string]Request{
		"none of the 2 nodes could ever run it; the nearest is Q: Requested 5 gpus but only 4 available": gpus("z", 5),
		"node P could never run it: Requested 3 gpus":                                                    gpus("z", 3).on("P"),
		"Requested 17 cpus but only 16 available":                                                        gpuless("z", 17),
		`there is no node "X"; ` + "`berth nodes`":                                                       gpus("z", 1).on("X"),
		"has declined it (P, Q)":                                                                         gpus("z", 1).declinedBy("P", "Q"),
		"only 3 available; drop --no-wait to queue":                                                      impatient,
		"less than nothing":                                                                              gpuless("z", -1),
	} {
		refused(t, l.Admit(request, epoch), want)
		l.ask("!z", request)
	}
	refused(t, l.Admit(gpus("z", 3).in("lab"), epoch), "even on an idle fleet")

	l.run("", gpus("a", 4))
	l.add("Q", rack("Q", 2), nil)
	l.settles("!a")
}

func TestAWaitForASilentOrDrainedNodeHoldsUpNobody(t *testing.T) {
	l := newLab(t, nil, 2, 4, 4)
	l.fill("QR", gpus("A", 1), gpus("B", 1))
	l.run("", gpus("a", 4))
	l.Silence("Q", epoch)
	l.holds("*", 0, 1)
	l.sites["R"].drained = true
	l.hear("R")
	l.ask("", gpus("b", 1).on("Q"))
	l.run("c>P", gpus("c", 1))
	l.told("a", "node R is drained")
	l.told("b", "node Q is unreachable")
	l.end("A", "a>Q")
	l.holds("*", 0, 6)
}

func TestAFleetWaitsForARepair(t *testing.T) {
	l := newLab(t, nil)
	view := rack("P", 2)
	view.Marks = map[string]Mark{"GPU-P1": {Fault: "Xid 79"}}
	l.add("P", view, nil)
	l.run("b>P", gpus("a", 2), gpus("b", 1))
	l.told("a", "GPU 1 is unhealthy: Xid 79")
	l.sites["P"].Observe(rack("P", 2), epoch)
	l.end("b", "a>P")
}

func TestADeclinedTaskGoesElsewhereOrWaitsForAChange(t *testing.T) {
	l := newLab(t, nil, 1, 1)
	l.Submit(gpus("a", 1))
	l.plans("a>P")
	l.Declined("a", "P", l.clock)
	l.plans("a>Q")
	l.Declined("a", "Q", l.clock)
	l.hear("P")
	l.plans("")
	l.told("a", "declined by P, Q")
	l.holds("*", 0, 0)
	l.sites["Q"].images = []string{"new"}
	l.hear("Q")
	l.plans("a>Q")
	l.Declined("a", "Q", l.clock)
	l.clock = l.clock.Add(declineTime)
	l.plans("a>P")
}

func TestATaskIsCountedOnceInAnyOrder(t *testing.T) {
	for _, order := range []string{"oar", "ora", "roa", "osra", "oasr", "rsoar", "orarao"} {
		l, c := newLab(t, nil, 4), gpus("a", 2)
		if err := l.sites["P"].accept(c, epoch); err != nil {
			t.Fatal(err)
		}
		for _, step := range order {
			map[rune]func(){
				'o': func() { l.Restore(c, "P", epoch) },
				'a': func() { l.Accepted("a", "P", epoch) },
				'r': func() { l.hear("P") },
				's': func() { l.Silence("P", epoch) },
			}[step]()
			l.Submit(c)
		}
		l.holds("*", 0, 2)
		l.plans("")
		l.end("a", "")
		l.holds("*", 0, 0)
	}
}

func TestAPlanStopsAtTheMostMovesAndGoesOn(t *testing.T) {
	l := newLab(t, nil, 2, 2)
	for _, name := range "abc" {
		l.Submit(gpus(string(name), 1))
	}
	l.moved(l.Plan(epoch, 2), "a>P b>P")
	l.moved(l.Plan(epoch, math.MaxInt), "c>Q")
	l.holds("*", 3, 0)
}

func TestABadReportOrRequestChangesNothing(t *testing.T) {
	l := newLab(t, nil)
	for want, report := range map[string]Report{
		"cannot have":       {Capacity: Scalars{MilliCPUs: -1}},
		"cannot reserve":    {Reserved: map[string]policy.Resources{"a": count(-1)}},
		"doubled slash":     {Reserved: map[string]policy.Resources{"a//b": count(1)}},
		"less than nothing": {Capacity: labSize, Held: []Grant{{Request: gpuless("a", -1)}}},
	} {
		refused(t, l.SetNode("P", report, epoch), want)
	}
	l.Restore(gpus("a", 1).in("a/./b"), "P", epoch)
	l.ask("!b", gpus("b", 1).in("-bad"))
	if checkEmpty(t, l.Scheduler); len(l.nodes) > 0 || len(l.Roles()) > 0 || !l.total.IsZero() {
		t.Errorf("there are %v and %v", l.nodes, l.Roles())
	}
}

func TestTheRolesFollowTheNodesAndThePolicy(t *testing.T) {
	l := newLab(t, roles{"old": {Weight: 2}})
	want := func(want string, total int64) {
		t.Helper()
		var got []string
		for _, role := range l.Roles() {
			got = append(got, fmt.Sprintf("%s:%v:%v", role.GetName(), role.GetWeight(), role.GetReserved()["gpus"]))
		}
		if strings.Join(got, " ") != want || l.total.GPUs != total*unit {
			t.Errorf("the roles are %q of %v, want %q of %d", got, l.total, want, total)
		}
	}
	l.add("P", rack("P", 4), map[string]policy.Resources{"a/b": count(1)})
	l.add("Q", rack("Q", 4), map[string]policy.Resources{"a": count(2)})
	want("a:1:3 a/b:1:1 old:2:0", 8)
	l.SetPolicy(policy.Policy{Roles: roles{"a": {Weight: 3}}})
	l.add("P", rack("P", 2), nil)
	want("a:3:2", 6)
	l.Silence("Q", epoch)
	want("a:3:0", 2)
}
