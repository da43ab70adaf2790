package schedule

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/berth/berth/actors/internal/policy"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/messages/berthv1"
)

// These change a request that is still being made.

func (r Request) by(uid uint32) Request              { r.UID = uid; return r }
func (r Request) in(role string) Request             { r.Spec.Role = role; return r }
func (r Request) cpus(n float64) Request             { r.Spec.Cpus = n; return r }
func (r Request) priority(n int32) Request           { r.Spec.Priority = n; return r }
func (r Request) evictable() Request                 { r.Spec.Preemptible = true; return r }
func (r Request) sharing(n float64) Request          { r.Spec.Gpus = &berthv1.GpuRequest{Share: n}; return r }
func (r Request) sidecar() Request                   { r.Spec.Parent = "parent"; return r }
func (r Request) limit(d time.Duration) Request      { r.Spec.TimeLimit = durationpb.New(d); return r }
func (r Request) on(node string) Request             { r.Node = node; return r }
func (r Request) declinedBy(nodes ...string) Request { r.Excluded = nodes; return r }

func (r Request) of(image string, pullable bool) Request {
	r.Image, r.Pullable = image, pullable
	return r
}

type roles = map[string]policy.Role

func count(gpus int64) policy.Resources { return policy.Resources{"gpus": gpus * unit} }

func governed(t testing.TB, gpus int, rules roles) *Local {
	t.Helper()
	s := scheduler(t, machine(gpus))
	s.SetPolicy(policy.Policy{Roles: rules}, epoch)
	return s
}

func submit(t *testing.T, s *Local, want string, requests ...Request) {
	t.Helper()
	var decisions []Decision
	for _, c := range requests {
		decisions = append(decisions, allocate(s, c)...)
	}
	granted(t, decisions, want)
}

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func inLine(t *testing.T, s *Local, want string) {
	t.Helper()
	got := make([]byte, len(s.Explain()))
	for attempt, wait := range s.Explain() {
		got[wait.Place-1] = attempt.Task[0]
	}
	if string(got) != want {
		t.Errorf("the queue is %q, want %q", got, want)
	}
}

func TestASweepDoesNotLockOutAnotherUser(t *testing.T) {
	s := scheduler(t, machine(2))
	submit(t, s, "ab", gpus("a", 1), gpus("b", 1), gpus("c", 1), gpus("d", 1), gpus("x", 1).by(7))
	inLine(t, s, "xcd")
	granted(t, release(t, s, "a"), "x")
}

func TestWeightsDivideTheNodeAmongSiblings(t *testing.T) {
	s := governed(t, 6, roles{"big": {Weight: 2}})
	submit(t, s, "A", gpus("A", 6))
	for _, name := range "abcdef" {
		// Many sub-roles get their parent no more.
		submit(t, s, "", gpus(string(name), 1).in("small/"+string(name)), gpus(string(name+10), 1).in("big"))
	}
	granted(t, release(t, s, "A"), "aklbmn")
}

func TestTheDominantResourceIsWhatCounts(t *testing.T) {
	s := scheduler(t, machine(4))
	submit(t, s, "abc", gpus("a", 1).cpus(3).by(1), gpus("b", 2).by(2), gpus("c", 1).by(3), gpus("d", 1).by(1), gpus("e", 1).by(2))
	granted(t, release(t, s, "c"), "e")
}

func TestPastUseBreaksTiesAndDecays(t *testing.T) {
	for gap, want := range map[time.Duration]string{0: "e", 3 * halfLife: "d"} {
		s, now := scheduler(t, machine(1)), epoch
		run := func(c Request, length time.Duration) {
			granted(t, s.Allocate(c, now), string(c.Attempt.Task))
			s.Started(c.Attempt, now)
			now = now.Add(length)
			if _, err := s.Release(c.Attempt, now); err != nil {
				t.Fatal(err)
			}
		}
		run(gpus("a", 1).by(1), 4*time.Hour)
		now = now.Add(gap)
		run(gpus("b", 1).by(2), time.Hour)
		submit(t, s, "c", gpus("c", 1), gpus("d", 1).by(1), gpus("e", 1).by(2))
		granted(t, release(t, s, "c"), want)
	}
}

func TestPriorityOrdersOnlyItsUsersOwnTasks(t *testing.T) {
	s := scheduler(t, machine(2))
	submit(t, s, "a", gpus("a", 1), gpus("b", 2), gpus("x", 1).by(7).priority(9))
	inLine(t, s, "bx")
	submit(t, s, "x", gpus("c", 2).priority(1))
	inLine(t, s, "cb")
}

func TestTheHeadKeepsItsTurnWhenSharesShift(t *testing.T) {
	s := scheduler(t, machine(4))
	submit(t, s, "abc", gpus("a", 1), gpus("b", 1).by(1), gpus("c", 1).by(2), gpus("d", 3), gpus("x", 1).by(7))
	granted(t, release(t, s, "b"), "")
	granted(t, release(t, s, "c"), "d")
}

func TestAParentsLimitBindsItsSubRoles(t *testing.T) {
	s := governed(t, 8, roles{"lab": {Limit: count(3)}, "lab/interns": {Limit: count(2)}})
	submit(t, s, "ab", gpus("a", 2).in("lab/interns"), gpus("b", 1).in("lab/staff"), gpus("c", 1).in("lab/guests"))
	waits(t, s, "c", "Requested 1 gpus but only 0 available under role lab's limit of 3 gpus")
	submit(t, s, "x", gpus("x", 5))
	refused(t, s.Admit(gpus("d", 3).in("lab/interns/new"), epoch), "role lab/interns's limit of 2 gpus")
	granted(t, append(release(t, s, "x"), s.SetPolicy(policy.Policy{}, epoch)...), "c")
}

func TestAWaitForALimitHoldsUpOnlyThatRole(t *testing.T) {
	s := governed(t, 8, roles{"lab": {Limit: count(2)}})
	submit(t, s, "ax", gpus("a", 1).in("lab"), gpus("b", 2).in("lab"), gpus("c", 1).in("lab").by(7), gpus("x", 6))
	granted(t, release(t, s, "a"), "b")
}

func TestAReservationIsForItsRoleAndSubRolesAlone(t *testing.T) {
	s := scheduler(t, machine(4))
	s.SetPolicy(policy.Policy{Reserved: map[string]policy.Resources{"lab/vision": count(2)}}, epoch)
	submit(t, s, "a", gpus("a", 2).in("lab"), gpus("b", 1).evictable())
	waits(t, s, "b", "reserved for other roles")
	submit(t, s, "c", gpus("c", 2).in("lab/vision/interns"))
}

func TestBackfillEndsBeforeTheHeadStarts(t *testing.T) {
	s := scheduler(t, machine(4))
	slow := gpus("e", 1).limit(time.Minute)
	slow.Spec.StopTimeout = durationpb.New(time.Hour)
	submit(t, s, "af", gpus("a", 2).limit(time.Hour), gpus("b", 4).limit(2*time.Hour),
		gpus("c", 1), gpus("d", 1).limit(time.Hour+1), slow, gpus("f", 1).limit(time.Hour))
	for name, want := range map[string]time.Duration{"b": time.Hour, "c": 3 * time.Hour} {
		if got := s.ExplainOne(id(name)).Start; !got.Equal(epoch.Add(want)) {
			t.Errorf("%s starts after %v, want %v", name, got.Sub(epoch), want)
		}
	}
	granted(t, s.Allocate(gpus("d", 1).limit(time.Minute), epoch), "d")
}

func TestNoStartIsPromisedBehindATaskWithNoLimit(t *testing.T) {
	s := scheduler(t, machine(3))
	submit(t, s, "ab", gpus("a", 1), gpus("b", 1).limit(time.Hour), gpus("c", 3), gpus("d", 1).limit(time.Second))
	if start := s.ExplainOne(id("c")).Start; !start.IsZero() {
		t.Errorf("it is to start at %v", start)
	}
	granted(t, s.Retime(gpus("a", 1).limit(time.Hour), epoch), "d")
}

func TestTheHeadsCPUsAreKeptToo(t *testing.T) {
	s := scheduler(t, machine(1))
	submit(t, s, "ac", gpus("a", 1).cpus(1).limit(time.Hour), gpus("b", 1).cpus(3), gpus("c", 0).cpus(1), gpus("d", 0).cpus(1))
	waits(t, s, "d", "Requested 1 cpus but only 0 available (2 kept")
	submit(t, s, "n", gpus("n", 0).cpus(1).limit(2*time.Hour).sidecar())

	s = scheduler(t, machine(1))
	submit(t, s, "a", gpus("a", 0).cpus(2), gpus("b", 1).cpus(4), gpus("c", 0).cpus(1).by(7))
	granted(t, release(t, s, "a"), "b")
}

func TestAPreemptibleTaskPassesTheHeadAndMakesWay(t *testing.T) {
	s := scheduler(t, machine(4))
	submit(t, s, "acd", gpus("a", 2), gpus("b", 4), gpus("c", 1).evictable(), gpus("d", 1).evictable(), gpus("e", 1).evictable())
	granted(t, release(t, s, "a"), "-c-d")
	waits(t, s, "b", "preempted tasks are stopping")
	granted(t, release(t, s, "c"), "")
	granted(t, s.Observe(machine(4), epoch), "-d")
	granted(t, release(t, s, "d"), "b")
}

func TestOnlyAPreemptibleTaskBeyondItsGuaranteeIsPreempted(t *testing.T) {
	s := governed(t, 3, roles{"owner": {Guarantee: count(1)}, "other": {Guarantee: count(1)}})
	submit(t, s, "abc", gpus("a", 1).in("other").evictable(), gpus("b", 1).in("owner"), gpus("c", 1).evictable(), gpus("p", 1).by(7).evictable())
	submit(t, s, "-c", gpus("d", 1).in("owner").priority(9), gpus("e", 1).by(7))
	granted(t, release(t, s, "c"), "d")
	granted(t, release(t, s, "d"), "e")
	granted(t, release(t, s, "b"), "p")
	submit(t, s, "-p", gpus("f", 1).in("owner"))
}

func TestAnIdleGuaranteeIsLentOnlyToPreemptibleTasks(t *testing.T) {
	s := governed(t, 6, roles{"lab/owner": {Guarantee: count(4)}})
	submit(t, s, "a", gpus("a", 2), gpus("b", 1).in("lab"))
	waits(t, s, "b", "guaranteed to other roles")
	refused(t, s.Admit(gpus("z", 3), epoch), "--preemptible")
	submit(t, s, "cde", gpus("c", 1).evictable(), gpus("d", 2).evictable(), gpus("e", 1).evictable())

	submit(t, s, "-d", gpus("x", 2).in("lab/owner"))
	submit(t, s, "", gpus("y", 1).in("lab/owner"))
	lingering := machine(6)
	lingering.Readings = map[string]gpu.Reading{s.node.grants[id("d")].UUIDs[0]: {InUse: "memory"}}
	granted(t, append(s.Observe(lingering, epoch), release(t, s, "d")...), "-d")
	granted(t, s.Observe(machine(6), epoch), "x-e")
}

func TestARolesPreemptibleTasksLeaveItsOthersTheGuarantee(t *testing.T) {
	s := governed(t, 6, roles{"lab": {Guarantee: count(2)}})
	submit(t, s, "ap", gpus("a", 2), gpus("p", 2).in("lab").evictable(), gpus("r", 4))
	submit(t, s, "x", gpus("q", 3).in("lab").evictable().by(7), gpus("x", 2).in("lab"))
	granted(t, release(t, s, "a"), "-p")
}

func TestAGuaranteeStartsNoTaskThatItsRolesNextWouldPreempt(t *testing.T) {
	s := governed(t, 4, roles{"lab": {Guarantee: count(2)}})
	submit(t, s, "a", gpus("a", 4).in("lab"), gpus("b", 4).in("lab"), gpus("c", 4).in("lab"), borrower("p", 2))
	granted(t, release(t, s, "a"), "b")
}

func TestAReservationShieldsNoTaskThatItDoesNotWaitFor(t *testing.T) {
	for _, x := range []Request{gpus("x", 5), gpus("x", 5).limit(time.Hour)} {
		s := governed(t, 8, roles{"lab": {Guarantee: count(4)}})
		cpus := float64(capacity.MilliCPUs) / unit * 0.75
		submit(t, s, "a", gpus("a", 0).cpus(cpus), gpus("b", 0).cpus(cpus))
		submit(t, s, "p-p", gpus("p", 4).in("lab").evictable(), x.in("lab"))
	}
}

func TestATaskLargerThanItsGuaranteeReclaimsThatMuch(t *testing.T) {
	s := governed(t, 4, roles{"owner": {Guarantee: count(2)}})
	submit(t, s, "abc", gpus("a", 2), gpus("b", 1).evictable(), gpus("c", 1).evictable(), gpus("x", 4).in("owner"))
	granted(t, release(t, s, "a"), "-b-c")
}

func TestManyBorrowersAreEvictedLargestFirst(t *testing.T) {
	s := governed(t, 24, roles{"owner": {Guarantee: count(12)}})
	submit(t, s, "A", gpus("A", 4).evictable())
	for name := 'a'; name < 'a'+20; name++ {
		submit(t, s, string(name), gpus(string(name), 1).evictable())
	}
	if evicted := allocate(s, gpus("x", 12).in("owner")); len(evicted) != 9 || evicted[0].Attempt != id("A") {
		t.Errorf("evicted %v, want the one of 4 and eight of 1", evicted)
	}
}

func TestRecoveryEvictsNoMoreThanWereStopping(t *testing.T) {
	held := []Grant{
		{Request: gpus("a", 1).evictable(), UUIDs: []string{"GPU-0"}, StartedAt: epoch},
		{Request: gpus("b", 1).evictable(), UUIDs: []string{"GPU-1"}, StartedAt: epoch},
	}
	for _, want := range []string{"-b", ""} {
		s, err := Recover(capacity, policy.Policy{Roles: roles{"owner": {Guarantee: count(1)}}}, machine(2), Saved{Held: held, Queued: []Request{gpus("x", 1).in("owner")}}, epoch)
		if err != nil {
			t.Fatal(err)
		}
		granted(t, s.Observe(machine(2), epoch), want)
		held[0].Stopping = true
	}
}

func TestSharesArePackedWithEachOtherOnly(t *testing.T) {
	view := machine(4)
	view.Inventory.GPUs[3].MIGProfile = "1g.5gb"
	s := scheduler(t, view)
	submit(t, s, "abcd", gpus("a", 1), gpus("b", 0).sharing(0.5), gpus("c", 0).sharing(0.75), gpus("d", 0).sharing(0.25), gpus("e", 0).sharing(0.6))
	waits(t, s, "e", "Requested 0.6 of a GPU")
	if got := s.GPUs()[2].Holders; len(got) != 2 || got[1].Attempt != id("d") {
		t.Errorf("the fullest GPU is held by %v", got)
	}
	granted(t, release(t, s, "e"), "")
	submit(t, s, "", gpus("f", 1), gpus("g", 0).sharing(0.1))
	granted(t, release(t, s, "c"), "")
	granted(t, release(t, s, "d"), "fg")
}

func TestSharesDoNotSpreadIntoAGuarantee(t *testing.T) {
	s := governed(t, 3, roles{"owner": {Guarantee: count(1)}})
	submit(t, s, "abcx", gpus("a", 0).sharing(0.6), gpus("b", 0).sharing(0.6), gpus("c", 0).sharing(0.1), gpus("d", 0).sharing(0.6), gpus("x", 1).in("owner"))
}

func TestResizingIsAllOrNothingAndSafeToRepeat(t *testing.T) {
	s := governed(t, 4, roles{"lab": {Limit: count(3)}})
	submit(t, s, "ab", gpus("a", 0).in("lab"), gpus("b", 1))
	grow := func(count, cpus float64) ([]gpu.GPU, error) {
		return s.Grow(gpus("a", count).cpus(cpus).in("lab"), epoch)
	}
	for _, count := range []float64{2, 2, 1} {
		if got, err := grow(count, 1); err != nil || len(got) != 2 || got[0].UUID != "GPU-1" {
			t.Fatalf("growing to %v gave %v, %v", count, got, err)
		}
	}
	_, err := grow(4, 1)
	refused(t, err, "limit of 3 gpus")
	_, err = grow(3, 4.5)
	refused(t, err, "Requested 4.5 cpus")
	submit(t, s, "", gpus("c", 2).cpus(3))
	_, err = grow(3, 1)
	refused(t, err, "1 kept for tasks that came earlier")
	_, err = grow(2, 2)
	refused(t, err, "3 kept for tasks that came earlier")
	_, err = s.Grow(gpus("b", 0).sharing(0.5), epoch)
	refused(t, err, "share")

	_, err = s.Shrink(gpus("a", 1).in("lab"), []string{"GPU-0"}, epoch)
	refused(t, err, "does not hold")
	for _, want := range []string{"c", ""} {
		decisions, err := s.Shrink(gpus("a", 1).in("lab"), []string{"GPU-2"}, epoch)
		if err != nil {
			t.Fatal(err)
		}
		granted(t, decisions, want)
	}
	if got := s.Owners("GPU-1"); len(got) != 1 || got[0] != id("c") {
		t.Errorf("the GPU given up belongs to %v", got)
	}
}

func TestAnOfferBecomesAnAllocationWhenItStarts(t *testing.T) {
	s := governed(t, 4, roles{"idle": {Weight: 3, Limit: count(0)}})
	submit(t, s, "ab", gpus("a", 1).in("lab/x"), gpus("b", 2).in("lab/y"), gpus("c", 2).in("lab/y"))
	s.Started(id("a"), epoch)
	s.Started(id("a"), epoch)
	all := s.Roles()
	if limit, set := all[0].Limit["gpus"]; len(all) != 4 || all[0].Weight != 3 || !set || limit != 0 || len(all[0].Limit) != 1 {
		t.Fatalf("roles: %v", all)
	}
	if lab := all[1]; lab.Allocated["gpus"] != 1 || lab.Offered["gpus"] != 2 || lab.Share != 0.75 || lab.Running != 2 || lab.Queued != 1 {
		t.Errorf("lab: %v", lab)
	}
	for _, name := range []string{"c", "b", "a"} {
		release(t, s, name)
	}
	if all = s.Roles(); len(all) != 1 {
		t.Errorf("left over: %v", all)
	}
}

func TestAGuaranteeIsReclaimedBesideAnIdleReservation(t *testing.T) {
	for resource, ask := range map[string]func(string) Request{
		"gpus": func(name string) Request { return gpus(name, 1) },
		"cpus": func(name string) Request { return gpus(name, 0).cpus(1) },
	} {
		t.Run(resource, func(t *testing.T) {
			s := scheduler(t, machine(4))
			s.SetPolicy(policy.Policy{
				Roles:    roles{"vision": {Guarantee: policy.Resources{resource: 2 * unit}}},
				Reserved: map[string]policy.Resources{"speech": {resource: unit}},
			}, epoch)
			submit(t, s, "abc", ask("a").evictable(), ask("b").evictable(), ask("c").evictable())
			submit(t, s, "-c", ask("x").in("vision"))
			granted(t, release(t, s, "c"), "x")
		})
	}
}

func TestATaskThatMustBorrowAGuaranteeHoldsUpNobody(t *testing.T) {
	s := governed(t, 8, roles{"vision": {Guarantee: count(4)}})
	submit(t, s, "ac", gpus("a", 1).in("vision"), gpus("b", 8).evictable(), gpus("c", 1).in("speech"))
	waits(t, s, "b", "Requested 8 gpus but only 6 available")
	granted(t, append(release(t, s, "a"), release(t, s, "c")...), "b")
}

func TestABackfilledTaskCannotBeExtendedIntoTheHeadsTurn(t *testing.T) {
	s := scheduler(t, machine(2))
	submit(t, s, "ac", gpus("a", 1).limit(time.Hour), gpus("b", 2), gpus("c", 1).limit(time.Minute))
	refused(t, s.CheckRetime(gpus("c", 1).limit(time.Hour+time.Second), epoch), "ahead of task b because it would end in time, and that limit would delay it; give at most 1h0m0s")
	for _, c := range []Request{gpus("c", 1).limit(time.Hour), gpus("a", 1).limit(9 * time.Hour), gpus("b", 2).limit(9 * time.Hour)} {
		if err := s.CheckRetime(c, epoch); err != nil {
			t.Errorf("%s: %v", c.Attempt, err)
		}
	}
	granted(t, release(t, s, "a"), "")
	refused(t, s.CheckRetime(gpus("c", 1).limit(time.Hour), epoch), "at most 1m0s")
	granted(t, release(t, s, "b"), "")
	if err := s.CheckRetime(gpus("c", 1).limit(9*time.Hour), epoch); err != nil {
		t.Errorf("with nobody waiting: %v", err)
	}
}

func TestATaskWithOnlyCPUsLeavesTheHeadItsOwn(t *testing.T) {
	s := scheduler(t, machine(1))
	submit(t, s, "ace", gpus("a", 1).cpus(3), gpus("b", 1).cpus(3), gpus("c", 0).cpus(0.5), gpus("d", 0).cpus(1), gpus("e", 0))
	granted(t, release(t, s, "c"), "d")
	granted(t, release(t, s, "a"), "b")

	s = scheduler(t, machine(1))
	submit(t, s, "ae", gpus("a", 1), gpus("b", 1).cpus(4), gpus("c", 0).cpus(1), gpus("e", 0))
	granted(t, release(t, s, "a"), "b")
}
