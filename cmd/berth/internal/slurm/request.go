package slurm

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/pflag"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/berth/berth/containerizer/runflags"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

const (
	// A job's name need not be unique, and so is not its task's.
	nameKey      = "public.slurm.name"
	noRequeueKey = "slurm.no_requeue"
	maxNameBytes = 1024
	// killWait is Slurm's time between SIGTERM and SIGKILL.
	killWait = 30 * time.Second
)

// jobGrammar has what sbatch and srun share.
var jobGrammar = grammar{
	honoured: []string{
		"job-name= J", "time= t", "signal=", "dependency= d", "chdir= D", "export=", "output= o", "error= e", "input= i", "open-mode=",
		"nodes= N", "ntasks= n", "ntasks-per-node=", "tasks-per-node=", "cpus-per-task= c", "cpus-per-gpu=", "mem=", "mem-per-cpu=", "mem-per-gpu=",
		"gres=", "gpus= G", "gpus-per-node=", "gpus-per-task=", "gpu-bind=", "distribution= m", "exclusive?", "nodelist= w", "exclude= x",
		"mail-type=", "quiet Q",
	},
	passed: []string{
		"partition= p", "qos= q", "account= A", "constraint= C", "prefer=", "reservation=", "clusters= M", "licenses= L", "tmp=", "switches=",
		"time-min=", "nice?", "hint=", "threads-per-core=", "cores-per-socket=", "sockets-per-node=", "ntasks-per-core=", "ntasks-per-socket=",
		"mem-bind=", "gres-flags=", "oversubscribe s", "mail-user=",
	},
	moot: []string{"comment=", "wckey=", "verbose v"},
}

func (g grammar) with(more grammar) grammar {
	return grammar{more.operands, true, slices.Concat(g.honoured, more.honoured), slices.Concat(g.passed, more.passed), slices.Concat(g.moot, more.moot)}
}

// request returns the task that runs a job. Its first process gets args.
func (f *front) request(ctx context.Context, r *reader, name string, args []string) (*berthv1.TaskSpec, error) {
	spec, err := f.inherit(r, args)
	if err != nil {
		return nil, err
	}
	if name = cmp.Or(r.last("job-name").value, name); len(name) > maxNameBytes {
		r.refuse("job-name", "give at most %d bytes", maxNameBytes)
	}
	spec.Annotations, spec.StopTimeout = map[string]string{nameKey: name}, durationpb.New(killWait)
	if r.last("requeue", "no-requeue").name == "no-requeue" {
		spec.Annotations[noRequeueKey] = "true"
	}
	if limit := read(r, "time", parseTime); limit > 0 {
		spec.TimeLimit = durationpb.New(limit)
	}
	spec.Array = read(r, "array", runflags.ParseArray)
	environment(spec.GetEnv()).export(r.last("export"))
	checkFiles(r)
	describeRequest(r, name, spec)
	reserve(r, spec)
	warning := read(r, "signal", parseSignal)
	if r.err != nil {
		return nil, r.err
	}
	if err := cmp.Or(f.place(ctx, r, spec), f.depend(ctx, r.last("dependency"), spec)); err != nil {
		return nil, err
	}
	if err := f.warn(ctx, r, warning, spec); err != nil {
		return nil, err
	}
	if err := f.notify(ctx, r, spec); err != nil {
		return nil, err
	}
	f.notePassed(r)
	return spec, nil
}

// inherit begins with what `berth run --no-image` would give: the caller's folder and variables.
func (f *front) inherit(r *reader, args []string) (*berthv1.TaskSpec, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags := runflags.Add(set)
	if err := set.Parse([]string{"--no-image", "--workdir", r.last("chdir").value}); err != nil {
		return nil, err
	}
	spec, err := flags.Spec(program, append([]string{jobCommand}, args...), os.LookupEnv)
	if err != nil {
		return nil, err
	}
	if caution := flags.Caution(); caution != "" {
		f.note("%s", caution)
	}
	own := ownEnvironment()
	for name, value := range own {
		// Those of another job would describe that one.
		if strings.HasPrefix(name, "SLURM_") && own["SLURM_JOB_ID"] == "" && utf8.ValidString(name+value) {
			spec.Env[name] = value
		}
	}
	if !strings.HasPrefix(own["BERTH_HOST"], "unix:") { // The job has its node's socket.
		delete(spec.Env, "BERTH_HOST")
	}
	return spec, nil
}

// describeRequest sets the variables that repeat what was asked for.
func describeRequest(r *reader, name string, spec *berthv1.TaskSpec) {
	env := environment(spec.GetEnv())
	folder, _ := os.Getwd() // The spec has one, unless --chdir named another.
	env.set(folder, "SUBMIT_DIR")
	env.set(hostName(), "SUBMIT_HOST")
	env.set(name, "JOB_NAME")
	env.set(partition, "JOB_PARTITION", "CLUSTER_NAME")
	env.set(ownName(), "JOB_USER")
	describeTasks(r, env)
	for option, variable := range map[string]string{
		"cpus-per-gpu": "CPUS_PER_GPU", "gpus": "GPUS", "gpus-per-node": "GPUS_PER_NODE", "partition": "JOB_PARTITION", "account": "JOB_ACCOUNT", "qos": "JOB_QOS",
	} {
		if r.has(option) {
			env.set(r.last(option).value, variable)
		}
	}
	if array := spec.GetArray(); array != nil {
		count, highest, ranges := 0, int32(0), messages.ArrayRanges(array)
		for _, indexes := range ranges {
			step := max(indexes.GetStep(), 1)
			steps := (indexes.GetLast() - indexes.GetFirst()) / step
			count, highest = count+int(steps)+1, max(highest, indexes.GetFirst()+steps*step)
		}
		env.set(count, "ARRAY_TASK_COUNT")
		env.set(array.GetFirst(), "ARRAY_TASK_MIN")
		env.set(highest, "ARRAY_TASK_MAX")
		env.set(max(ranges[0].GetStep(), 1), "ARRAY_TASK_STEP")
	}
}

// describeTasks sets those for the options that a step has too.
func describeTasks(r *reader, env environment) {
	if cpus := read(r, "cpus-per-task", parseCount); cpus > 0 {
		env.set(cpus, "CPUS_PER_TASK")
	}
	if perNode := r.last("ntasks-per-node", "tasks-per-node"); perNode.name != "" {
		env.set(perNode.value, "NTASKS_PER_NODE")
	}
	if mode := read(r, "open-mode", oneOf("append", "truncate")); mode != "" {
		env.set(mode, "OPEN_MODE")
	}
}

// reserve asks for each node's resources. With no option for them, cpus and memory have no limit.
func reserve(r *reader, spec *berthv1.TaskSpec) {
	env, s := environment(spec.GetEnv()), readShape(r, shape{})
	s.describe(env)
	env.set(s.nodes, "JOB_NUM_NODES")
	if s.nodes > 1 {
		spec.Nodes = int32(s.nodes)
	}
	if spec.Gpus = s.gpus.request(); r.has("exclusive") && r.last("exclusive").value == "" && !r.has(gpuOptions...) {
		spec.Gpus = &berthv1.GpuRequest{All: true}
	}
	cpus := cmp.Or(read(r, "cpus-per-task", parseCount)*s.tasksOn(0), read(r, "cpus-per-gpu", parseCount)*s.gpus.count)
	if spec.Cpus = float64(cpus); cpus > 0 {
		env.set(cpus, "CPUS_ON_NODE")
	}
	option := r.last("mem", "mem-per-cpu", "mem-per-gpu").name
	mib := read(r, option, parseMemory)
	times := map[string]int{"mem": 1, "mem-per-cpu": cmp.Or(cpus, s.tasksOn(0)), "mem-per-gpu": s.gpus.count}[option]
	if mib > 0 {
		env.set(mib, map[string]string{"mem": "MEM_PER_NODE", "mem-per-cpu": "MEM_PER_CPU", "mem-per-gpu": "MEM_PER_GPU"}[option])
	}
	spec.MemoryBytes = min(mib*int64(times), 1<<40) << 20
}

// place honours --nodelist and --exclude where they name berth's nodes, and not another cluster's.
func (f *front) place(ctx context.Context, r *reader, spec *berthv1.TaskSpec) error {
	if !r.has("nodelist", "exclude") {
		return nil
	}
	nodes, err := f.daemon.Nodes(ctx)
	for i, s := range r.settings {
		if err != nil || s.name != "nodelist" && s.name != "exclude" || s != r.last(s.name) {
			continue
		}
		named := strings.Split(s.value, ",")
		switch ours := slices.ContainsFunc(nodes, func(node *berthv1.Node) bool { return slices.Contains(named, node.GetName()) }); {
		case !ours:
			r.settings[i].passed = true
		case s.name == "nodelist" && len(named) == 1:
			spec.Node = s.value
		default:
			return s.errorf("berth can only keep a job to one node; name that with --nodelist, or leave the choice to berth")
		}
	}
	return err
}

// depend turns job ids into tasks' ids.
func (f *front) depend(ctx context.Context, s setting, spec *berthv1.TaskSpec) error {
	if s.value == "" {
		return nil
	}
	tasks, err := f.daemon.Tasks(ctx, true)
	if err != nil {
		return err
	}
	for part := range strings.SplitSeq(s.value, ",") {
		ids := strings.Split(part, ":")
		condition := messages.AfterAny
		if _, err := parseJobID(ids[0]); err != nil {
			condition, ids = ids[0], ids[1:]
		}
		switch {
		case part == "singleton":
			for _, task := range tasks {
				if !task.Ended() && (job{task: task}).name() == spec.GetAnnotations()[nameKey] && (job{task: task}).belongsTo(ownName()) {
					spec.After = append(spec.After, messages.AfterAny+":"+task.GetId())
				}
			}
		case !slices.Contains([]string{messages.AfterOK, messages.AfterAny, messages.AfterNotOK}, condition) || strings.Contains(part, "?") || len(ids) == 0:
			return s.errorf("berth has afterok:JOB, afterany:JOB, afternotok:JOB and singleton, with commas between them")
		}
		for _, id := range ids {
			found, err := find(tasks, id)
			if err != nil {
				return s.errorf("%w", err)
			}
			for _, reference := range found.references() {
				spec.After = append(spec.After, condition+":"+reference)
			}
		}
	}
	return nil
}

// warn fits --signal to the time limit, which may be the role's.
func (f *front) warn(ctx context.Context, r *reader, warning *berthv1.WarnSignal, spec *berthv1.TaskSpec) error {
	if warning == nil {
		return nil
	}
	limit := spec.GetTimeLimit().AsDuration()
	if limit == 0 {
		settled, err := f.daemon.Check(ctx, spec)
		if limit = settled.GetSpec().GetTimeLimit().AsDuration(); err != nil || limit == 0 {
			return err
		}
	}
	if spec.WarnSignal = warning; warning.GetBefore().AsDuration() >= limit {
		warning.Before = durationpb.New(limit / 2)
		f.note("%s", r.last("signal").errorf("that would be at the start, so it comes halfway to the time limit"))
	}
	return nil
}

func (f *front) notePassed(r *reader) {
	var passed []string
	for _, s := range r.settings {
		if s.passed && !slices.Contains(passed, "--"+s.name) {
			passed = append(passed, "--"+s.name)
		}
	}
	if len(passed) > 0 && !r.has("quiet") {
		f.note("note: passed over, since berth has no such part: %s", strings.Join(passed, " "))
	}
}
