package slurm

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// A shape is how a job or a step lies on its nodes.
type shape struct {
	nodes, tasks int
	// counted is set if an option gave the number of tasks.
	counted bool
	// gpus are each node's. gpusPerTask is 0 if its tasks all see them all.
	gpus        gpus
	gpusPerTask int
}

var gpuOptions = []string{"gres", "gpus", "gpus-per-node", "gpus-per-task"}

// readShape takes from within what the options leave open. That is the job's shape for a step, and else zero.
func readShape(r *reader, within shape) shape {
	nodes := read(r, "nodes", func(text string) (int, error) {
		least, _, _ := strings.Cut(text, "-")
		return parseCount(least)
	})
	tasks, perNode := read(r, "ntasks", parseCount), read(r, r.last("ntasks-per-node", "tasks-per-node").name, parseCount)
	total, each := read(r, "gpus", parseGPUs), read(r, "gpus-per-task", parseGPUs)
	if nodes == 0 && tasks > 0 && perNode > 0 {
		nodes = ceil(tasks, perNode)
	}
	s := shape{nodes: cmp.Or(nodes, within.nodes, 1), tasks: tasks, gpusPerTask: each.count}
	switch {
	case tasks > 0:
	case perNode > 0:
		s.tasks = s.nodes * perNode
	case within.counted:
		s.tasks = ceil(within.tasks*s.nodes, within.nodes)
	case each.count > 0:
		s.tasks = total.count / each.count
	}
	s.counted, s.tasks = s.tasks > 0, cmp.Or(s.tasks, s.nodes)
	if s.nodes = min(s.nodes, s.tasks); s.tasks > maxCount {
		r.refuse("nodes", "that makes %d tasks, and the limit is %d", s.tasks, maxCount)
	}
	if perNode > 0 && s.tasksOn(0) > perNode {
		r.refuse("ntasks", "that is more than --nodes and --ntasks-per-node have room for")
	}
	if total.count%s.nodes != 0 {
		r.refuse("gpus", "berth gives each node as many GPUs; use --gpus-per-node")
	}
	total.count, each.count = total.count/s.nodes, each.count*s.tasksOn(0)
	for _, way := range []gpus{total, each, read(r, "gpus-per-node", parseGPUs), read(r, "gres", parseGres)} {
		s.gpus = gpus{cmp.Or(way.kind, s.gpus.kind), max(way.count, s.gpus.count)}
	}
	if !r.has(gpuOptions...) {
		s.gpusPerTask = within.gpusPerTask
	}
	if read(r, "gpu-bind", oneOf("none", "closest")) == "none" {
		s.gpusPerTask = 0
	}
	read(r, "mpi", oneOf("none"))
	read(r, "distribution", func(text string) (string, error) { return oneOf("block", "*")(strings.Split(text, ":")[0]) })
	return s
}

func ceil(a, b int) int { return (a + b - 1) / b }

func (s shape) tasksOn(node int) int { return s.firstOn(node+1) - s.firstOn(node) }

// firstOn returns the rank of a node's first task.
func (s shape) firstOn(node int) int { return node*(s.tasks/s.nodes) + min(node, s.tasks%s.nodes) }

// layout is Slurm's list of the tasks on each node, as in 3,2(x2).
func (s shape) layout() string {
	var runs []string
	for node, next := 0, 1; node < s.nodes; next++ {
		if next < s.nodes && s.tasksOn(next) == s.tasksOn(node) {
			continue
		}
		run := strconv.Itoa(s.tasksOn(node))
		if next-node > 1 {
			run += fmt.Sprintf("(x%d)", next-node)
		}
		runs, node = append(runs, run), next
	}
	return strings.Join(runs, ",")
}

// describe sets the variables that shapeOf reads. Lightning takes NTASKS as a sign that srun starts its workers.
func (s shape) describe(env environment) {
	env.set(s.nodes, "NNODES")
	env.set(s.layout(), "TASKS_PER_NODE")
	if s.counted {
		env.set(s.tasks, "NTASKS", "NPROCS")
	}
	if s.gpusPerTask > 0 {
		env.set(s.gpusPerTask, "GPUS_PER_TASK")
	}
}

// shapeOf returns that of the job which has these variables.
func shapeOf(env environment) shape {
	tasks := min(max(env.number("SLURM_NTASKS"), 0), maxCount)
	return shape{nodes: len(env.nodes()), tasks: tasks, counted: tasks > 0, gpusPerTask: env.number("SLURM_GPUS_PER_TASK")}
}

func (env environment) nodes() []string { return strings.Split(env["SLURM_JOB_NODELIST"], ",") }
