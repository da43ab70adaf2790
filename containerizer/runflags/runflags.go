// Package runflags turns the flags of `berth run` into a TaskSpec. It reads
// their syntax, which is Docker's. Whether the task can run is for the daemon to say.
package runflags

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/docker/cli/opts"
	"github.com/spf13/pflag"

	"github.com/berth/berth/messages/berthv1"
)

// Flags holds the flags until Spec reads them.
type Flags struct {
	set *pflag.FlagSet
	// spec takes the flags that need no parsing. The rest are read by name.
	spec     *berthv1.TaskSpec
	cautions []string
}

// Add declares the flags that describe a task.
func Add(set *pflag.FlagSet) *Flags {
	spec := new(berthv1.TaskSpec)
	set.SortFlags = false
	set.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if name == "net" || name == "net-alias" {
			return pflag.NormalizedName("network" + name[len("net"):])
		}
		return pflag.NormalizedName(name)
	})

	set.String("gpus", "", "the `GPUS` to run on: N, all, device=0,2 or mig=PROFILE[,count=N]")
	set.String("gpu-share", "", "take a `PART` of one GPU, such as 0.25, beside other sharing tasks; berth gpus says if it is enforced")
	set.String("gpu-model", "", "take only GPUs whose model contains `TEXT`, such as a100")
	set.String("gpu-memory", "", "take only GPUs with at least `SIZE` of memory, such as 40g")
	set.String("cpus", "", "limit the task to `N` CPUs, and reserve them")
	set.StringVar(&spec.CpusetCpus, "cpuset-cpus", "", "run only on these `CORES`, such as 0-3,8, which are not reserved")
	set.StringP("memory", "m", "", "limit the task to `SIZE` of memory, such as 16g, and reserve it")
	set.Int64Var(&spec.PidsLimit, "pids-limit", 0, "limit the task to `N` processes and threads; -1 is no limit (admins only)")

	set.StringVar(&spec.Role, "role", "", "count the task against `ROLE`, such as vision/interns")
	set.Int32Var(&spec.Priority, "priority", 0, "go before your own queued tasks that have a lower `N`")
	set.String("time-limit", "", "stop the task after `TIME`, such as 90m or 2d; it may then start sooner")
	set.String("warn-signal", "", "send a signal some time before the time limit: `SIGNAL@TIME`, as in USR1@5m")
	set.String("requeue-at-limit", "", "queue the task again when it reaches its time limit; with =`N`, at most N times")
	set.Lookup("requeue-at-limit").NoOptDefVal = "true"
	set.BoolVar(&spec.Preemptible, "preemptible", false, "borrow idle GPUs, and be stopped and queued again when they are needed")
	set.StringSliceVar(&spec.After, "after", nil, "wait for `TASK` to succeed first; afterany:TASK waits for any ending, and afternotok:TASK for a failure")
	set.String("array", "", "run once for each $BERTH_ARRAY_INDEX in `INDEXES[%N]`, such as 0-99, 1,3,7 or 0-15:4, at most N at a time")
	set.BoolVar(&spec.NoWait, "no-wait", false, "fail rather than queue")
	set.StringVar(&spec.Parent, "parent", "", "run inside `TASK`, on its GPUs and its network")
	set.StringVar(&spec.Node, "node", "", "in a fleet, run only on the node `NAME`")
	set.Int32Var(&spec.Nodes, "nodes", 0, "in a fleet, run as a gang: on `N` nodes at once, with these GPUs, cpus and memory on each")
	set.BoolVar(&spec.Reschedule, "reschedule", false, "in a fleet, run again elsewhere if the node goes silent, even though the first run may go on")

	set.StringVar(&spec.Name, "name", "", "give the task a `NAME`")
	set.StringSliceVar(&spec.Notify, "notify", nil, "be told of these `EVENTS`, in the way that the admin has set up: some of start,end,fail")
	set.StringArrayP("label", "l", nil, "set a label: `KEY=VALUE`")
	set.BoolVar(&spec.AutoRemove, "rm", false, "remove the container and free the name when the task ends")
	set.String("restart", "", "run again by `POLICY`: no, on-failure[:N], always or unless-stopped")
	set.String("stop-signal", "", "stop the task with `SIGNAL` (default: the image's, or TERM)")
	set.String("stop-timeout", "", "the `SECONDS` between the stop signal and SIGKILL (default 10)")
	set.BoolVar(&spec.NoImage, "no-image", false, "run the command on the node itself: as you, in your folder, with your variables")
	set.StringVar(&spec.Pull, "pull", "", "`WHEN` to pull the image: missing (the default), always or never")
	set.StringVar(&spec.Platform, "platform", "", "the node's own `PLATFORM`, such as linux/amd64")

	set.BoolVarP(&spec.Stdin, "interactive", "i", false, "pass stdin on")
	set.BoolVarP(&spec.Tty, "tty", "t", false, "give the task a terminal")
	set.StringVar(&spec.Output, "output", "", "also write the output to `FILE`, whose name may have $BERTH_TASK_ID, $BERTH_TASK_NAME, $BERTH_ATTEMPT, $BERTH_NODE_RANK or $BERTH_ARRAY_INDEX")
	set.String("entrypoint", "", "run `PROGRAM` in place of the image's entrypoint")
	set.Bool("init", true, "make the first process an init; by default, unless the entrypoint is one")
	set.StringVarP(&spec.WorkingDir, "workdir", "w", "", "start in `DIR`, inside the container if there is one")
	set.StringArrayP("env", "e", nil, "set a variable: `NAME=VALUE`, or NAME to pass yours on")
	set.StringArray("env-file", nil, "set the variables in `FILE`, one a line")

	set.StringArrayP("volume", "v", nil, "mount a path or a named volume: `SOURCE:TARGET[:MODES]`")
	set.StringArray("mount", nil, "mount by `OPTIONS`, as in type=bind,src=./data,dst=/data,readonly")
	set.StringArray("tmpfs", nil, "mount memory at `TARGET[:OPTIONS]`")
	set.BoolVar(&spec.ReadOnly, "read-only", false, "leave only the mounts writable")
	set.String("shm-size", "", "the `SIZE` of /dev/shm (default 1g)")
	set.StringVar(&spec.Ipc, "ipc", "", "the IPC `MODE`: private, shareable, none or host")
	set.StringArray("ulimit", nil, "set a limit: `NAME=SOFT[:HARD]`")

	set.StringVar(&spec.Network, "network", "", "join host, none or a network of yours, by `NAME`")
	set.StringArrayVar(&spec.NetworkAliases, "network-alias", nil, "also have this `NAME` on that network")
	set.StringVarP(&spec.Hostname, "hostname", "h", "", "the container's host `NAME`")
	set.StringArray("add-host", nil, "add `NAME:ADDRESS` to /etc/hosts; host-gateway is the node's address")
	set.StringArrayVar(&spec.Dns, "dns", nil, "use the DNS server at `ADDRESS`")
	set.StringArrayP("publish", "p", nil, "publish a port: `[[IP:]HOST:]PORT[/udp]`")
	set.BoolVarP(&spec.PublishAll, "publish-all", "P", false, "publish every port that the image exposes")

	set.StringVarP(&spec.User, "user", "u", "", "run as `USER[:GROUP]`")
	set.StringVar(&spec.WorkUser, "work-user", "", "the `USER[:GROUP]` inside who is you on the node, if not the one that it starts as")
	set.StringArrayVar(&spec.GroupAdd, "group-add", nil, "also be in `GROUP`")
	set.StringArrayVar(&spec.CapAdd, "cap-add", nil, "add a `CAPABILITY` (admins only)")
	set.StringArray("device", nil, "add a device that you can open, and that is not a GPU: `PATH[:TARGET][:rwm]`")
	set.BoolVar(&spec.Privileged, "privileged", false, "run a privileged container, which still opens only its own GPUs (admins only)")
	set.String("runtime", "", "`nvidia`, which is always in effect for the GPUs that --gpus asks for")

	set.String("health-cmd", "", "check the task's health with the shell `COMMAND`")
	set.String("health-interval", "", "the `TIME` between checks")
	set.String("health-timeout", "", "the `TIME` that a check may take")
	set.String("health-start-period", "", "the `TIME` at the start in which failed checks do not count")
	set.Int32("health-retries", 0, "be unhealthy after `N` failed checks in a row")

	keepRepeats(set)
	addRefused(set)
	return &Flags{set: set, spec: spec}
}

// Spec describes the task that runs command in image, which with --no-image is the command's first word, if any. It asks lookupEnv for the
// value of each variable that has none.
func (f *Flags) Spec(image string, command []string, lookupEnv func(string) (string, bool)) (*berthv1.TaskSpec, error) {
	if err := cmp.Or(checkRefused(f.set), checkRepeats(f.set), f.checkText(image, command)); err != nil {
		return nil, err
	}
	r, spec := &reader{set: f.set}, f.spec
	spec.Image, spec.Command = image, command

	spec.Env, f.cautions = readEnv(r, lookupEnv)
	if spec.GetNoImage() {
		f.inherit(r, spec)
	}
	if spec.GetOutput() != "" {
		spec.Output = absolute(r, "output", spec.GetOutput())
	}
	readGPUs(r, spec)
	spec.Cpus = one(r, "cpus", parseCPUs)
	spec.MemoryBytes = one(r, "memory", parseSize)
	spec.TimeLimit = one(r, "time-limit", parseDuration)
	spec.WarnSignal = one(r, "warn-signal", parseWarnSignal)
	spec.RequeueAtLimit = one(r, "requeue-at-limit", parseRequeue)
	spec.Notify = tidyEvents(spec.GetNotify())
	spec.Array = one(r, "array", ParseArray)
	spec.Restart = one(r, "restart", parseRestart)
	spec.StopSignal = int32(one(r, "stop-signal", ParseSignal))
	spec.StopTimeout = one(r, "stop-timeout", parseSeconds)
	spec.Labels = readLabels(r)
	spec.Mounts = slices.Concat(each(r, "volume", parseVolume), each(r, "mount", parseMount), each(r, "tmpfs", parseTmpfs))
	spec.ShmBytes = one(r, "shm-size", parseSize)
	spec.Ulimits = lastOfEachName(each(r, "ulimit", parseUlimit))
	spec.Ports = slices.Concat(each(r, "publish", parsePorts)...)
	spec.ExtraHosts = each(r, "add-host", opts.ValidateExtraHost)
	spec.Devices = each(r, "device", parseDevice)
	spec.HealthCheck = readHealthCheck(r)
	if f.set.Changed("init") {
		spec.Init = new(r.text("init") == "true")
	}
	if f.set.Changed("entrypoint") {
		spec.Entrypoint = new(berthv1.Entrypoint)
		if program := r.text("entrypoint"); program != "" {
			spec.Entrypoint.Args = []string{program}
		}
	}
	if runtime := r.text("runtime"); runtime != "" && runtime != "nvidia" {
		r.refuse("runtime", runtime, errors.New("berth cannot honour any runtime but nvidia: leave the flag out"))
	}
	if r.err != nil {
		return nil, r.err
	}
	return spec, nil
}

// Caution says where the task may not be what was meant, if anywhere. Call it after Spec.
func (f *Flags) Caution() string {
	cautions := f.cautions
	if f.set.Changed("runtime") && f.spec.GetGpus() == nil && f.spec.GetParent() == "" {
		cautions = append(cautions, "the task gets no GPUs: under berth --runtime nvidia does not ask for any, so add --gpus")
	}
	return strings.Join(cautions, "; ")
}

var errNotUTF8 = errors.New("it is not UTF-8, the only text that the engine can pass on")

func (f *Flags) checkText(image string, command []string) (err error) {
	for _, text := range append([]string{image}, command...) {
		if !utf8.ValidString(text) {
			return fmt.Errorf("invalid argument %q: %w", text, errNotUTF8)
		}
	}
	f.set.Visit(func(flag *pflag.Flag) {
		// The values of --env are checked where they can be kept out of the error.
		if text := flag.Value.String(); flag.Name != "env" && flag.Name != "env-file" && !utf8.ValidString(text) {
			err = invalid(flag.Name, text, errNotUTF8)
		}
	})
	return err
}
