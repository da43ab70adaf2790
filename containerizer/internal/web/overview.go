package web

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/display"
)

// maxIndent is the deepest level of a tree that the stylesheet knows.
const maxIndent = 4

type overview struct {
	Now time.Time
	Key pageKey
	// Problems are with the GPUs or the nodes, or with the page itself.
	Problems                    []string
	RolesProblem                string
	Simulated, Fleet            bool
	GPUs, Free, Running, Queued int
	Racks                       []rack
	Timeline                    timeline
	// Users are those who have a task.
	Users                []string
	Arrays, Queue, Tasks page[*berthv1.Task]
	Usage                page[userRow]
	Roles                page[roleRow]
}

// A rack is one node's GPUs. A machine alone has no name.
type rack struct {
	Node  string
	Free  int
	Cards []card
}

type card struct {
	*berthv1.Gpu
	Holders []*berthv1.Task
	// Shares lay out the holders of a shared GPU, and Unshared is what they leave.
	Shares   []bar
	Unshared float64
}

type roleRow struct {
	*berthv1.Role
	// Above is the path to it, and Leaf its own name.
	Above, Leaf string
	Depth       int
}

func (s *Server) drawOverview(key pageKey) frame {
	var (
		history              history
		nodes                *berthv1.ListNodesResponse
		usage                *berthv1.GetUsageResponse
		historyErr, usageErr error
		asking               sync.WaitGroup
	)
	// All at once, since in a fleet each may wait for a silent node.
	asking.Go(func() { history, historyErr = s.history.Get() })
	asking.Go(func() { usage, usageErr = s.usage.Get() })
	asking.Go(func() { nodes, _ = s.nodes.Get() }) // The rest say what is missing.
	now, err := s.config.Whole.Get()
	if asking.Wait(); cmp.Or(err, historyErr) != nil {
		return s.drawNotice(http.StatusServiceUnavailable, noAnswer)
	}
	byID, users := make(map[string]*berthv1.Task, len(now.Tasks)), map[string]bool{}
	history.wholes = maps.Clone(history.wholes)
	for _, task := range now.Tasks {
		if byID[task.GetId()], users[task.GetUser()] = task, true; task.RunsOthers() {
			history.wholes[task.GetId()] = task
		}
	}
	o := overview{
		Now: now.At, Key: key, Fleet: s.config.InFleet, Simulated: slices.ContainsFunc(now.GPUs, (*berthv1.Gpu).GetSimulated),
		Problems: problems(now.GPUProblem, nodes.GetNodes(), slices.Concat(now.Missing, history.GetMissing(), usage.GetMissing()), usageErr),
		GPUs:     len(now.GPUs), Running: display.Running(now.Tasks), Racks: racksOf(now.GPUs, byID, history.wholes),
		Timeline: newTimeline(now.GPUs, history, key, now.At), Users: slices.Sorted(maps.Keys(users)),
		Usage: pageOf(userRows(usage.GetUsage()), key, "usage"),
		Roles: pageOf(roleRows(now.Roles), key, "roles"), RolesProblem: now.RolesProblem,
	}
	for _, r := range o.Racks {
		o.Free += r.Free
	}

	queued, others := display.Queue(slices.DeleteFunc(slices.Clone(now.Tasks), (*berthv1.Task).InGang))
	slices.Reverse(others)
	var arrays, tasks []*berthv1.Task
	for _, task := range key.matching(others, history.wholes) {
		if task.GetArray() != nil {
			arrays = append(arrays, task)
		} else {
			tasks = append(tasks, task)
		}
	}
	for _, task := range key.matching(history.GetEnded(), history.wholes) {
		if byID[task.GetId()] == nil && !task.InGang() { // The two answers are a moment apart.
			tasks = append(tasks, task)
		}
	}
	o.Queued, o.Queue = len(queued), pageOf(key.matching(queued, history.wholes), key, "queue")
	o.Arrays, o.Tasks = pageOf(arrays, key, "arrays"), pageOf(tasks, key, "tasks")
	for _, rows := range [][]*berthv1.Task{o.Queue.Rows, o.Tasks.Rows} {
		for i, task := range rows {
			rows[i] = history.shown(task)
		}
	}
	return s.fill(http.StatusOK, "Status", "overview", o)
}

func problems(ofGPUs string, nodes []*berthv1.Node, missing []string, usageErr error) (all []string) {
	if ofGPUs != "" {
		all = append(all, ofGPUs)
	}
	for _, node := range nodes {
		// Such a node's GPUs are free, and yet go to nobody.
		if state := node.GetState(); state == berthv1.NodeUnhealthy || state == berthv1.NodeDrained {
			all = append(all, strings.TrimSuffix("Node "+node.GetName()+" is "+state+": "+node.GetReason(), ": "))
		}
	}
	if usageErr != nil {
		missing = append(missing, "the GPU-hours could not be read; `berth usage` says why")
	}
	slices.Sort(missing)
	for _, part := range slices.Compact(missing) {
		all = append(all, "This may be incomplete: "+part)
	}
	return all
}

func racksOf(gpus []*berthv1.Gpu, byID map[string]*berthv1.Task, names wholes) (racks []rack) {
	for i, gpu := range gpus {
		if i == 0 || gpu.GetNode() != gpus[i-1].GetNode() {
			racks = append(racks, rack{Node: gpu.GetNode()})
		}
		r := &racks[len(racks)-1]
		if gpu.GetState() == berthv1.GpuFree {
			r.Free++
		}
		r.Cards = append(r.Cards, newCard(gpu, byID, names))
	}
	return racks
}

func newCard(gpu *berthv1.Gpu, byID map[string]*berthv1.Task, names wholes) card {
	c, taken := card{Gpu: gpu}, 0.0
	for _, id := range gpu.GetTasks() {
		holder := names.shown(cmp.Or(byID[id], &berthv1.Task{Id: id}))
		c.Holders = append(c.Holders, holder)
		if share := holder.GetSpec().GetGpus().GetShare(); share > 0 {
			c.Shares, taken = append(c.Shares, bar{extent: extent{100 * taken, 100 * share}, Task: holder}), taken+share
		}
	}
	c.Unshared = max(1-taken, 0)
	return c
}

// A part is of an array's tasks, and has the name of their state.
type part struct {
	extent
	State string
}

func progressOf(array *berthv1.ArrayStatus) (parts []part) {
	var x float64
	add := func(state string, count int32) {
		width := 100 * float64(count) / float64(max(array.GetTotal(), 1))
		parts, x = append(parts, part{extent{x, width}, state}), x+width
	}
	add(berthv1.TaskFinished, array.GetFinished())
	add(berthv1.TaskFailed, array.GetFailed())
	add(berthv1.TaskRunning, array.GetRunning())
	return parts
}

func roleRows(roles []*berthv1.Role) []roleRow {
	rows := make([]roleRow, len(roles))
	for i, role := range roles {
		name := role.GetName()
		leaf := strings.LastIndex(name, "/") + 1
		rows[i] = roleRow{role, name[:leaf], name[leaf:], min(strings.Count(name, "/"), maxIndent)}
	}
	return rows
}
