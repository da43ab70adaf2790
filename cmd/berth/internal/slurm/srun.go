package slurm

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

var srunGrammar = jobGrammar.with(grammar{
	operands: "COMMAND [ARGUMENTS]",
	honoured: []string{"pty", "label l", "kill-on-bad-exit? K", "wait= W", "exact", "overlap", "jobid=", "mpi="},
	passed:   []string{"cpu-bind=", "cpu_bind="},
	moot:     []string{"unbuffered u"},
})

var errNoCommand = errors.New("there is no command to run; name one after the options")

// srun runs a step of the job that it is in, or else makes a job of one step.
func (f *front) srun(ctx context.Context, r *reader, command []string) error {
	if len(command) == 0 {
		return errNoCommand
	}
	env := ownEnvironment()
	if id := r.last("jobid"); id.name != "" && (!env.inJob() || id.value != env["SLURM_JOB_ID"]) {
		return id.errorf("srun can't enter another job; use `berth exec`, with the task's id from `scontrol show job`")
	}
	if env.inJob() {
		if s := r.last("time", "signal", "dependency", "exclude"); s.name != "" {
			return s.errorf("berth has that for a job, and not for a step; give it to sbatch")
		}
		env.export(r.last("export"))
		f.notePassed(r)
		return f.runStep(ctx, r, env, command)
	}
	readEnding(r)
	spec, err := f.request(ctx, r, filepath.Base(command[0]), append([]string{"srun"}, f.args...))
	if err != nil {
		return err
	}
	if spec.Tty = r.has("pty"); spec.GetTty() && !term.IsTerminal(0) {
		return r.last("pty").errorf("stdin is not a terminal; drop it")
	}
	// To read a terminal from the background would stop this process.
	foreground, notTerminal := unix.IoctlGetInt(0, unix.TIOCGPGRP)
	spec.Stdin = spec.GetNodes() < 2 && (notTerminal != nil || foreground == unix.Getpgrp())
	return exitError(f.run(spec))
}

// firstStep runs that of the srun which made the job, less the options that were for the job.
func (f *front) firstStep(ctx context.Context, env environment, args []string) error {
	r, command, err := f.commandLine(srunGrammar, args)
	if err != nil || len(command) == 0 {
		return cmp.Or(err, errNoCommand)
	}
	r.settings = slices.DeleteFunc(r.settings, func(s setting) bool { return s.name == "chdir" || s.name == "nodelist" })
	return f.runStep(ctx, r, env, command)
}

// An ending says when a step's other tasks are ended.
type ending struct {
	AtFailure bool
	// AfterExit is 0 for never.
	AfterExit time.Duration
}

func readEnding(r *reader) ending {
	seconds := read(r, "wait", func(text string) (uint64, error) {
		seconds, err := strconv.ParseUint(text, 10, 31)
		if err != nil {
			err = errors.New("give a whole number of seconds")
		}
		return seconds, err
	})
	return ending{r.has("kill-on-bad-exit") && r.last("kill-on-bad-exit").value != "0", time.Duration(seconds) * time.Second}
}

func (f *front) runStep(ctx context.Context, r *reader, env environment, command []string) error {
	nodes, within := env.nodes(), shapeOf(env)
	if r.has("nodelist") {
		nodes = nil
		for node := range strings.SplitSeq(r.last("nodelist").value, ",") {
			if !slices.Contains(env.nodes(), node) {
				r.refuse("nodelist", "name nodes of the job, which has %s", env["SLURM_JOB_NODELIST"])
			}
			if !slices.Contains(nodes, node) { // Two parts on one node could wait for each other.
				nodes = append(nodes, node)
			}
		}
		if !r.has("nodes") {
			r.settings = append(r.settings, setting{name: "nodes", value: strconv.Itoa(len(nodes))})
		}
	}
	s, end := readShape(r, within), readEnding(r)
	if s.nodes > len(nodes) {
		r.refuse("nodes", "the job has only %d", len(nodes))
	}
	if has := len(ownGPUs(env)); s.gpus.count > has {
		r.refuse(r.last(gpuOptions...).name, "the job has %d GPUs on a node; ask sbatch for more", has)
	}
	describeTasks(r, env)
	checkFiles(r)
	if r.err != nil {
		return r.err
	}
	if err := os.Chdir(cmp.Or(r.last("chdir").value, ".")); err != nil {
		return err
	}
	id, err := nextStep(env)
	if err != nil {
		return err
	}
	nodes, s.counted = nodes[:s.nodes], true
	s.describe(env)
	env.set(id, "STEP_ID", "STEPID")
	env.set(strings.Join(nodes, ","), "STEP_NODELIST")
	env.set(s.nodes, "STEP_NUM_NODES")
	env.set(s.tasks, "STEP_NUM_TASKS")
	env.set(s.layout(), "STEP_TASKS_PER_NODE")

	if r.has(gpuOptions...) && s.gpus.count == 0 && s.gpusPerTask == 0 {
		env["CUDA_VISIBLE_DEVICES"] = "" // Other steps may hold them all.
	}

	parts := make([]part, s.nodes)
	for i, node := range nodes {
		p := part{
			Command: command, Env: maps.Clone(env), Files: readFiles(r, r.last("output").value), Label: r.has("label"),
			First: s.firstOn(i), Count: s.tasksOn(i), GPUsPerTask: s.gpusPerTask, GPUs: max(s.gpus.count, s.gpusPerTask*s.tasksOn(i)), Overlap: r.has("overlap"),
		}
		if r.has("exclusive", "exact") && within.counted {
			p.Slots = max(ceil(within.tasks, within.nodes), p.Count)
		}
		p.Env.set(i, "NODEID")
		if p.Env["SLURMD_NODENAME"] = node; env["BERTH_GANG_ID"] != "" { // A torchrun waits only for the step's nodes.
			p.Env["PET_NNODES"], p.Env["PET_NODE_RANK"], p.Env["PET_MASTER_ADDR"] = strconv.Itoa(s.nodes), strconv.Itoa(i), nodes[0]
		}
		// All are emptied before any task writes.
		for local := range p.Count {
			if err := p.Files.prepare(p.taskEnv(local, nil)); err != nil {
				return err
			}
		}
		parts[i] = p
	}
	return f.supervise(ctx, parts, end)
}

// nextStep counts the job's steps from 0, by the length of a file.
func nextStep(env environment) (int64, error) {
	counter, err := os.OpenFile(filepath.Join(env["BERTH_SANDBOX"], "slurm_steps."+env["BERTH_ATTEMPT"]), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return 0, err
	}
	defer counter.Close()
	if _, err := counter.WriteString("."); err != nil {
		return 0, err
	}
	length, err := counter.Seek(0, io.SeekCurrent)
	return length - 1, err
}
