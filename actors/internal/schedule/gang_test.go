package schedule

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/actors/internal/policy"
	"github.com/berth/berth/messages"
)

func gangOf(name string, nodes, each int) Request {
	request := gpus(name, float64(each))
	request.Nodes = nodes
	return request
}

// offered lists the tasks of a move, with their nodes.
func offered(move Decision) map[messages.TaskID]string {
	if len(move.Nodes) == 0 {
		return map[messages.TaskID]string{move.Attempt.Task: move.Node}
	}
	members := map[messages.TaskID]string{}
	for rank, node := range move.Nodes {
		members[move.Attempt.Member(rank)] = node
	}
	return members
}

func (l *lab) endGang(name string, want string) {
	l.Helper()
	for rank := range len(l.sites) {
		for node, s := range l.sites {
			if member := id(string(id(name).Member(rank))); s.node.grants[member] != nil {
				if _, err := s.Release(member, l.clock); err != nil {
					l.Fatal(err)
				}
				l.hear(node)
			}
		}
	}
	l.settles(want)
}

func TestAGangStartsOnAllItsNodesOrNone(t *testing.T) {
	l := newLab(t, nil, 4, 4, 4)
	l.fill("PQ", gpus("A", 4), gpus("B", 4))
	l.ask("", gangOf("g", 2, 4))
	l.told("g", "1 of the 2 nodes that it needs have room")
	l.holds("*", 0, 8)
	l.end("B", "g>QR")
	l.holds("*", 0, 12)
}

func TestSmallTasksDoNotStarveAGang(t *testing.T) {
	l := newLab(t, nil, 2, 2)
	l.fill("PPQQ", gpus("A", 1), gpus("B", 1), gpus("C", 1), gpus("D", 1))
	l.run("", gangOf("g", 2, 2).by(1), gpus("a", 1).by(99), gpus("b", 1).by(99))
	l.end("A", "")
	l.end("B", "") // P is kept, though it has all that a member needs.
	l.end("C", "")
	l.end("D", "g>PQ")
	l.endGang("g", "a>P b>P")
}

func TestTwoGangsNeverWaitOnEachOther(t *testing.T) {
	l := newLab(t, nil, 2, 2, 2)
	l.fill("PQR", gpus("A", 2), gpus("B", 2), gpus("C", 2))
	l.run("", gangOf("g", 3, 2).by(1), gangOf("h", 2, 2).by(1), gangOf("i", 3, 1).by(1))
	l.end("B", "")
	l.end("C", "")
	l.end("A", "g>PQR")
	l.endGang("g", "h>PQ")
	l.endGang("h", "i>PQR")
}

func TestAGangIsOneTaskToALimit(t *testing.T) {
	l := newLab(t, roles{"capped": {Limit: policy.Resources{"gpus": 4000}}}, 4, 4, 4)
	if err := l.Admit(gangOf("huge", 3, 2).in("capped"), l.clock); err == nil || !strings.Contains(err.Error(), "Requested 6 gpus but only 4") {
		t.Errorf("a gang above the limit gave %v", err)
	}
	l.ask("a>P", gpus("a", 1).in("capped"))
	l.run("c>P", gangOf("g", 2, 2).in("capped"), gpus("later", 1).in("capped"), gpus("c", 1))
	l.told("g", "Requested 4 gpus but only 3 available under role capped's limit")
	l.end("a", "g>PQ")
}

func TestAGangThatCouldNeverFitIsRefused(t *testing.T) {
	l := newLab(t, nil, 8, 8, 4)
	for want, request := range map[string]Request{"needs 3 nodes, and only 2": gangOf("g", 3, 8), "needs 4 nodes, and only 3": gangOf("g", 4, 0), "none of the 3": gangOf("g", 2, 9)} {
		if err := l.Admit(request, l.clock); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestBackfillGoesByAGangsLastNode(t *testing.T) {
	l := newLab(t, nil, 2, 2)
	l.fill("P", gpus("A", 2).limit(time.Hour))
	l.ask("", gangOf("g", 2, 2).by(1))
	l.ask("", gpus("long", 1).by(2).limit(2*time.Hour))
	l.ask("short>Q", gpus("short", 1).by(3).limit(30*time.Minute))
	if start := l.ExplainOne("g").Start; !start.Equal(epoch.Add(time.Hour)) {
		t.Errorf("the gang is to start at %s", start)
	}
}

func TestAGangBackfills(t *testing.T) {
	l := newLab(t, nil, 2, 2)
	l.fill("PQ", gpus("A", 1).limit(time.Hour), gpus("B", 1).limit(time.Hour))
	l.ask("", gangOf("g", 2, 2).by(1))
	l.ask("", gangOf("long", 2, 1).by(2))
	l.ask("short>PQ", gangOf("short", 2, 1).by(3).limit(time.Minute))
}

func TestAGangPreemptsOnlyWhenThatWillDoOnEveryNode(t *testing.T) {
	l := newLab(t, nil, 2, 2)
	l.fill("PQ", gpus("A", 2).evictable(), gpus("B", 2))
	l.ask("", gangOf("g", 2, 2))
	l.end("B", "-A")
	l.end("A", "g>PQ")
}

func TestAGangPreemptsOnSeveralNodesForRoomUnderItsLimit(t *testing.T) {
	l := newLab(t, roles{"capped": {Limit: policy.Resources{"gpus": 4000}}}, 2, 2, 2)
	l.fill("QR", gpus("A", 2).in("capped").evictable(), gpus("B", 2).in("capped").evictable())
	l.ask("-A -B", gangOf("g", 2, 2).in("capped"))
	l.end("A", "")
	l.end("B", "g>PQ")
}

func TestAGangAvoidsANodeThatHasDeclinedAMember(t *testing.T) {
	l := newLab(t, nil, 2, 2, 2)
	l.Submit(gangOf("g", 2, 2))
	l.plans("g>PQ")
	l.Declined(id("g").Member(0), "P", l.clock)
	l.Ended(id("g").Member(1), "Q", l.clock)
	l.clock = l.clock.Add(2 * restTime)
	l.plans("")
	l.ask("g>QR", gangOf("g", 2, 2))
}

// Small tasks keep coming until the last gang has started, so a gang that starves never ends the test.
func TestEveryGangStartsAmidRandomTasks(t *testing.T) {
	rules := roles{"capped": {Limit: policy.Resources{"gpus": 8000}}, "owner": {Guarantee: policy.Resources{"gpus": 4000}}}
	for seed := range uint64(150) {
		random, l := rand.New(rand.NewPCG(seed, 0)), newLab(t, rules, 4, 4, 4, 4, 2)
		running, gangs := map[messages.TaskID]string{}, map[messages.TaskID]bool{}
		for step := 0; step < 60 || len(gangs) > 0; step++ {
			if step > 3000 {
				t.Fatalf("seed %d: %v never start: %v", seed, gangs, l.Explain())
			}
			l.clock = l.clock.Add(10 * time.Minute)
			request := gpus(fmt.Sprint("t", step), float64(1+random.IntN(2))).by(random.Uint32N(3)).in(pick(random, "*", "capped", "owner"))
			if request.Due = l.clock; random.IntN(4) == 0 {
				request = request.evictable()
			} else if step < 60 && random.IntN(3) == 0 {
				request.Nodes, request.Spec.Gpus.Count = 2+random.IntN(3), float64(1+random.IntN(4))
			}
			if l.Admit(request, l.clock) == nil && (step < 60 || len(l.queued) < len(gangs)+5) {
				if l.Submit(request); request.Nodes > 1 {
					gangs[request.Attempt.Task] = true
				}
			}
			var ending []messages.TaskID
			for _, move := range l.Plan(l.clock, math.MaxInt) {
				if delete(gangs, move.Attempt.Task); move.Evict != "" {
					ending = append(ending, move.Attempt.Task)
					continue
				}
				maps.Copy(running, offered(move))
				l.accept(move)
			}
			if l.rounds > idleRounds {
				t.Fatalf("seed %d: a plan goes round in circles", seed)
			}
			if held := l.roles["capped"].held.GPUs; held > 8000 {
				t.Fatalf("seed %d: the capped role holds %d", seed, held)
			}
			for _, task := range slices.Sorted(maps.Keys(running)) {
				if node := running[task]; slices.Contains(ending, task) || random.IntN(4) == 0 {
					if _, err := l.sites[node].Release(id(string(task)), l.clock); err != nil {
						t.Fatal(err)
					}
					delete(running, task)
					l.hear(node)
				}
			}
		}
		for task := range l.queued {
			l.Cancel(task)
		}
		if l.withheld != 0 || l.reservedNodes != 0 || !l.roles["capped"].reserved.IsZero() || !l.roles["owner"].owed.IsZero() {
			t.Fatalf("seed %d: %d GPUs and %d nodes are kept for nobody", seed, l.withheld, l.reservedNodes)
		}
	}
}
