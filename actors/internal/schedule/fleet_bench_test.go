package schedule

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/berth/berth/actors/internal/policy"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

const (
	farmNodes = 1000
	farmGPUs  = 8
	farmQueue = 100_000
	// farmMoves is as many as a leader plans at once.
	farmMoves = 1024
)

var farmModels = []string{"A100", "A100", "H100", "L40S"}

// A farm keeps a long queue topped up on many nodes of 8 GPUs. Hardly any two of its requests are alike.
type farm struct {
	*testing.B
	*Scheduler
	random  *rand.Rand
	roleOf  func(int) string
	clock   time.Time
	reports map[string]*Report
	// loads is by node and GPU, and places has each task's GPUs.
	loads    map[string]*[farmGPUs]int64
	places   map[messages.TaskID][]int
	requests map[messages.TaskID]Request
	endings  endings
	// These count from the start.
	submitted, placed, declined int
}

type ending struct {
	at      time.Time
	attempt messages.AttemptID
	node    string
	evicted bool
}

type endings []ending

func (e *endings) Len() int           { return len(*e) }
func (e *endings) Less(a, b int) bool { return (*e)[a].at.Before((*e)[b].at) }
func (e *endings) Swap(a, b int)      { (*e)[a], (*e)[b] = (*e)[b], (*e)[a] }
func (e *endings) Push(x any)         { *e = append(*e, x.(ending)) }
func (e *endings) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

func nestedRules() roles {
	rules := roles{}
	for top := range 10 {
		rules[strconv.Itoa(top)] = policy.Role{Weight: float64(1 + top%3), Guarantee: count(200)}
		rules[fmt.Sprintf("%d/0", top)] = policy.Role{Limit: count(40)}
	}
	return rules
}

var farms = []struct {
	name   string
	roleOf func(int) string
	rules  roles
}{
	{"flat", strconv.Itoa, nil},
	{"nested", func(i int) string { return fmt.Sprintf("%d/%d/%d", i%10, i/10%10, i/100) }, nestedRules()},
	{"one-user", func(int) string { return "*" }, nil},
}

func newFarm(b *testing.B, roleOf func(int) string, rules roles) *farm {
	f := &farm{
		B: b, Scheduler: New(declaring(rules, roleOf, 1000)), random: rand.New(rand.NewPCG(1, 1)), roleOf: roleOf, clock: epoch,
		reports: map[string]*Report{},
		loads:   map[string]*[farmGPUs]int64{}, places: map[messages.TaskID][]int{}, requests: map[messages.TaskID]Request{},
	}
	for i := range farmNodes {
		name := "n" + strconv.Itoa(i)
		f.reports[name] = &Report{Capacity: Scalars{128_000, 1 << 40}, GPUs: rack(name+"-", farmGPUs, farmModels[i%len(farmModels)]).Inventory.GPUs}
		f.loads[name] = new([farmGPUs]int64)
		for range 10 {
			f.reports[name].Images = append(f.reports[name].Images, f.image())
		}
		f.report(name)
	}
	for range farmQueue {
		f.submit()
	}
	return f
}

func (f *farm) image() string { return fmt.Sprintf("sha256:%064d", f.random.IntN(50)) }

func (f *farm) submit() {
	f.submitted++
	size := pick(f.random, 1, 1, 1, 1, 1, 2, 2, 4, 4, 8)
	c := gpus(strconv.Itoa(f.submitted), float64(size)).in(f.roleOf(f.random.IntN(1000))).cpus(float64(size * (1 + f.random.IntN(16))))
	c.Due, c.Spec.Preemptible, c.Spec.MemoryBytes = f.clock.Add(time.Duration(f.submitted)), f.random.IntN(10) == 0, int64(size*(1+f.random.IntN(128)))<<30
	if size == 1 && f.random.IntN(10) == 0 {
		c.Spec.Gpus = &berthv1.GpuRequest{Share: pick(f.random, 0.25, 0.5)}
	}
	if f.random.IntN(3) == 0 {
		c.Spec.Gpus.Model = pick(f.random, farmModels...)
	}
	if f.random.IntN(4) > 0 {
		c.limit(time.Duration(600+f.random.IntN(36000)) * time.Second)
	}
	f.requests[c.Attempt.Task] = c.of(f.image(), true)
	f.Submit(f.requests[c.Attempt.Task])
}

func (f *farm) report(node string) {
	if err := f.SetNode(node, *f.reports[node], f.clock); err != nil {
		f.Fatal(err)
	}
}

// plan has each offer accepted, and then reported with its GPUs, until there are no more.
func (f *farm) plan() {
	for moves := f.Plan(f.clock, farmMoves); len(moves) > 0; moves = f.Plan(f.clock, farmMoves) {
		for _, move := range moves {
			switch {
			case move.Err != nil:
				f.Fatal(move.Err)
			case move.Evict != "":
				heap.Push(&f.endings, ending{f.clock, move.Attempt, move.Node, true})
			default:
				f.start(f.requests[move.Attempt.Task], move.Node)
			}
		}
	}
}

func (f *farm) start(c Request, node string) {
	report, loads, load := f.reports[node], f.loads[node], loadOf(c)
	open := slices.DeleteFunc([]int{0, 1, 2, 3, 4, 5, 6, 7}, func(place int) bool { return loads[place]+load > unit })
	slices.SortStableFunc(open, func(a, b int) int { return int(loads[b] - loads[a]) })
	count := leastCount(c.Spec.Gpus)
	if len(open) < count {
		// It has put shares together otherwise than was guessed.
		if f.declined++; f.declined > f.placed/1000 {
			f.Fatalf("%s has no room for %v", node, c.Spec)
		}
		f.Declined(c.Attempt.Task, node, f.clock)
		return
	}
	f.placed++
	f.Accepted(c.Attempt.Task, node, f.clock)
	held := Grant{Request: c, StartedAt: f.clock}
	f.places[c.Attempt.Task] = open[:count]
	for _, place := range open[:count] {
		held.UUIDs, loads[place] = append(held.UUIDs, report.GPUs[place].UUID), loads[place]+load
	}
	report.Held = slices.Concat(report.Held, []Grant{held})
	f.report(node)
	length := time.Duration((0.5 + f.random.Float64()/2) * float64(min(c.timeLimit(), 6*time.Hour)))
	heap.Push(&f.endings, ending{at: f.clock.Add(length), attempt: c.Attempt, node: node})
}

func loadOf(c Request) int64 {
	if c.gpuShare() > 0 {
		return c.gpuShare()
	}
	return unit
}

// turnOver ends the next task, has its node report that, and submits another.
func (f *farm) turnOver() {
	next := heap.Pop(&f.endings).(ending)
	report, request := f.reports[next.node], f.requests[next.attempt.Task]
	if request.Attempt != next.attempt {
		return // It was evicted.
	}
	f.clock = later(f.clock, next.at)
	for _, place := range f.places[next.attempt.Task] {
		f.loads[next.node][place] -= loadOf(request)
	}
	delete(f.places, next.attempt.Task)
	report.Held = slices.DeleteFunc(slices.Clone(report.Held), func(h Grant) bool { return h.Attempt == next.attempt })
	f.report(next.node)
	if delete(f.requests, next.attempt.Task); next.evicted {
		request.Attempt.Number, request.Node = request.Attempt.Number+1, next.node
		f.requests[next.attempt.Task] = request
		f.Submit(request)
	} else {
		f.submit()
	}
}

// One operation fills an empty fleet.
func BenchmarkFleetFill(b *testing.B) {
	for _, shape := range farms {
		b.Run(shape.name, func(b *testing.B) {
			placed, spent := 0, time.Duration(0)
			for range b.N {
				b.StopTimer()
				f := newFarm(b, shape.roleOf, shape.rules)
				b.StartTimer()
				start := cpuTime(b)
				f.plan()
				placed, spent = placed+f.placed, spent+cpuTime(b)-start
			}
			b.ReportMetric(float64(placed)/spent.Seconds(), "placements/cpu-s")
		})
	}
}

// One operation is a task's ending on a full fleet, with its report, a new submission,
// its part of the plans, and each offer's acceptance and report. A leader plans once
// for all that has happened since it last did, so the busier it is, the larger the batch.
func BenchmarkFleetTurnover(b *testing.B) {
	for _, shape := range farms {
		b.Run(shape.name, func(b *testing.B) {
			f, turnovers := newFarm(b, shape.roleOf, shape.rules), 0
			step := func(batch int) {
				f.turnOver()
				if turnovers++; turnovers%batch == 0 {
					f.plan()
				}
			}
			for f.plan(); turnovers < 10_000; { // Until the first tasks have gone.
				step(250)
			}
			for _, batch := range []int{1000, 250, 50, 1} {
				b.Run(fmt.Sprint("batch=", batch), func(b *testing.B) {
					before, start := f.placed, cpuTime(b)
					for b.Loop() {
						step(batch)
					}
					b.ReportMetric(float64(f.placed-before)/(cpuTime(b)-start).Seconds(), "placements/cpu-s")
					b.ReportMetric(100*float64(f.root.held.GPUs)/float64(f.total.GPUs), "%-in-use")
				})
			}
		})
	}
}
