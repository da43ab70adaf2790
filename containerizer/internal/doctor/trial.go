package doctor

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/berth/berth/executor"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/isolator"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

const (
	probePath = "/" + ProbeName

	// nobody is the plain user of the trial.
	nobody = 65534

	trialLimit   = 10 * time.Minute
	cleanUpLimit = time.Minute
)

// A trial runs a container as the daemon would, for an admin and then for a user, with the same
// isolator and executor, under an instance and a work folder that last only as long as it does.
type trial struct {
	config           Config
	instance, folder string
	// admins and users are the attempts of the two containers.
	admins, users messages.AttemptID
	// Each of these is set once there may be something of it to clean up.
	runtime        *executor.Runtime
	isolator       *isolator.Isolator
	image, imageID string
	prepared       []messages.AttemptID
}

func newTrial(config Config) (*trial, error) {
	folder, err := os.MkdirTemp("", "berth-doctor")
	if err != nil {
		return nil, err
	}
	return &trial{
		config:   config,
		folder:   folder,
		instance: string(messages.NewTaskID()[:12]),
		admins:   messages.AttemptID{Task: messages.NewTaskID(), Number: 1},
		users:    messages.AttemptID{Task: messages.NewTaskID(), Number: 1},
	}, nil
}

func (t *trial) connect(ctx context.Context) (err error) {
	t.runtime, err = executor.Open(ctx, executor.Config{WorkDir: t.folder, DockerHost: t.config.DockerHost, Instance: t.instance, EngineOptional: true})
	return err
}

// noImage is true on a node with no engine, where the admin's probe runs as a task with no image.
func (t *trial) noImage() bool { return t.runtime.Engine.Absent() }

// A trialMachine is the machine as the trial's isolator sees it.
type trialMachine struct {
	inventory gpu.Inventory
	control   []gpu.Node
}

func (s *trialMachine) Inventory() gpu.Inventory                         { return s.inventory }
func (s *trialMachine) ControlNodes(context.Context) ([]gpu.Node, error) { return s.control, nil }

// run reports on cgroups, injection, isolation and a user's task.
func (t *trial) run(ctx context.Context, inventory gpu.Inventory, report func(Check)) {
	ctx, cancel := context.WithTimeoutCause(ctx, trialLimit, fmt.Errorf("the trial container did not finish within %s", trialLimit))
	defer cancel()
	machine := &trialMachine{inventory: inventory}
	granted, chooseErr := t.chooseGPU(ctx, machine)

	if err := t.isolate(ctx, machine); err != nil {
		if strings.HasPrefix(err.Error(), "--") { // the isolator checks its flags too
			report(Check{"flags", Failed, err.Error(), flagRemedy})
			skip(report, "needs sound flags", "cgroups", "injection", "isolation", "user", "userns")
		} else {
			report(Check{"cgroups", Failed, err.Error(), "run berth on the host itself, or wherever /sys/fs/cgroup is writable and is the engine's own"})
			skip(report, "needs cgroups", "injection", "isolation", "user", "userns")
		}
		return
	}
	cgroups, way := t.isolator.Describe()
	report(passed("cgroups", cgroups))
	if chooseErr != nil {
		skip(report, chooseErr.Error(), "injection", "isolation", "user", "userns")
		return
	}

	asked, err := t.probeRequest(ctx, machine, granted)
	if t.noImage() {
		skip(report, "needs the engine", "injection")
		report(t.isolateOnNode(ctx, granted, asked, err))
		skip(report, "needs the engine", "user", "userns")
		return
	}
	if err == nil {
		err = t.makeImage(ctx)
	}
	var results []probeResult
	if err == nil {
		results, err = t.launch(ctx, messages.Launch{Attempt: t.admins}, granted, asked)
	}
	if err != nil {
		report(Check{"injection", Failed, fmt.Sprintf("%s: %v", way, err), injectionRemedy(way)})
		skip(report, "no container ran", "isolation", "user", "userns")
		return
	}
	report(judgeInjection(way, asked, results[0]))
	report(judgeIsolation(granted, asked, results[0], results[1]))

	asked.AsUser = true
	user, whyNot := plainUser(asked), t.runtime.Engine.Info.NoRootInside
	if whyNot == "" {
		user.Range, err = t.runtime.Ranges.Of(ctx, user.UID)
	}
	if err == nil {
		results, err = t.launch(ctx, messages.Launch{Attempt: t.users, Owner: user}, granted, asked)
	}
	if err != nil {
		report(Check{"user", Failed, "a plain user's container did not run: " + err.Error(),
			"see that every user may read and run this program, and that runc is 1.1 or later; until this passes, only admins may be able to run tasks"})
		skip(report, "no container of a user's ran", "userns")
		return
	}
	report(judgeUser(asked, results[0]))
	report(judgeNamespace(whyNot, results[0]))
}

// isolateOnNode tries the filter with a task with no image, unless its request has failed with err.
func (t *trial) isolateOnNode(ctx context.Context, granted gpu.GPU, asked probeRequest, err error) Check {
	var results []probeResult
	if asked.Driver, asked.Scratch = false, t.folder; err == nil {
		results, err = t.launch(ctx, messages.Launch{Attempt: t.admins, Caller: &messages.Identity{Name: "root", Admin: true}}, granted, asked)
	}
	if err != nil {
		return Check{"isolation", Failed, "a task with no image did not run: " + err.Error(), "see that `nvidia-smi` works, and run berth on the host itself, where /sys/fs/cgroup is writable"}
	}
	return judgeIsolation(granted, asked, results[0], results[1])
}

// plainUser is in the groups that own the devices, as whoever uses them from a shell must be.
func plainUser(asked probeRequest) *messages.Identity {
	user := &messages.Identity{UID: nobody, GID: nobody, Groups: []uint32{nobody}, Name: "nobody"}
	for _, node := range slices.Concat(asked.Granted, asked.Control) {
		var stat unix.Stat_t
		if unix.Stat(node.HostPath, &stat) == nil && stat.Gid != 0 && !slices.Contains(user.Groups, stat.Gid) {
			user.Groups = append(user.Groups, stat.Gid)
		}
	}
	return user
}

// chooseGPU picks the GPU that the container is granted. It need not be free.
// Where there are none to isolate, simulated ones still show what the kernel does.
func (t *trial) chooseGPU(ctx context.Context, machine *trialMachine) (gpu.GPU, error) {
	if machine.inventory.Broken != "" {
		return gpu.GPU{}, errors.New("needs a working driver")
	}
	simulate := t.config.GPU.Simulate
	if len(machine.inventory.GPUs) == 0 || !machine.inventory.Isolated {
		simulate = "2"
	}
	if simulate != "" {
		// Their nodes go in the trial's folder, and not the daemon's.
		t.config.GPU = gpu.Config{Simulate: simulate, Isolation: []string{gpuIsolator}, DriverRoot: t.config.GPU.DriverRoot, WorkDir: t.folder}
		simulated, err := gpu.Inspect(ctx, t.config.GPU)
		if err != nil {
			return gpu.GPU{}, errors.New("needs a GPU that berth manages")
		}
		machine.inventory = simulated
	}
	// To start CUDA on a drained one could spoil its reset.
	usable := slices.IndexFunc(machine.inventory.GPUs, func(g gpu.GPU) bool { return len(g.Nodes) > 0 && !g.Detached })
	if usable < 0 {
		return gpu.GPU{}, errors.New("needs a GPU that is neither lost nor drained")
	}
	return machine.inventory.GPUs[usable], nil
}

func (t *trial) isolate(ctx context.Context, machine *trialMachine) (err error) {
	config, engine := t.config.Isolator, t.runtime.Engine.Info
	config.Instance, config.WorkDir, config.Machine = t.instance, t.folder, machine
	config.CgroupDriver, config.EngineCDIDirs, config.EngineHasNvidiaHook = engine.CgroupDriver, engine.CDIDirs, engine.HasNvidiaHook
	if t.isolator, err = isolator.New(ctx, config); err != nil {
		return err
	}
	// This makes the cgroup and its filter, so that a failure there is not blamed on injection.
	return t.isolator.Revoke(ctx, t.admins)
}

func (t *trial) probeRequest(ctx context.Context, machine *trialMachine, granted gpu.GPU) (asked probeRequest, err error) {
	if machine.control, err = gpu.MakeNodes(ctx, t.config.GPU, granted); err != nil {
		return probeRequest{}, err
	}
	others := slices.DeleteFunc(slices.Clone(machine.inventory.Guarded), func(node gpu.Node) bool { return slices.Contains(granted.Nodes, node) })
	return probeRequest{Granted: granted.Nodes, Control: machine.control, Others: others, Driver: !granted.Simulated, Scratch: "/dev"}, nil
}

// launch runs the probe, revokes its GPU after the first result, and returns them all.
func (t *trial) launch(ctx context.Context, launch messages.Launch, granted gpu.GPU, asked probeRequest) ([]probeResult, error) {
	if err := t.start(ctx, launch, granted, asked); err != nil {
		return nil, err
	}
	var stdout, stderr bytes.Buffer
	var exit messages.Exit
	exited := make(chan struct{})
	work, workCtx := errgroup.WithContext(ctx)
	work.Go(func() (err error) {
		defer close(exited)
		exit, err = t.runtime.Watch(workCtx, launch.Attempt, func(messages.Progress) {})
		return err
	})
	work.Go(func() error {
		return t.runtime.ReadLogs(workCtx, launch.Attempt.Task, 0, exited, func(chunk *berthv1.ReadLogsResponse) error {
			if chunk.GetStream() != berthv1.StreamStdout {
				stderr.Write(chunk.GetData())
				return nil
			}
			stdout.Write(chunk.GetData())
			return t.isolator.Revoke(workCtx, launch.Attempt)
		})
	})
	switch err := work.Wait(); {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err != nil:
		return nil, err
	case exit.Cause != "":
		return nil, errors.New(exit.Cause)
	}

	results := make([]probeResult, 2)
	lines := json.NewDecoder(&stdout)
	if lines.Decode(&results[0]) != nil || !asked.AsUser && lines.Decode(&results[1]) != nil {
		return nil, fmt.Errorf("the trial container exited with %d: %.300s", exit.Code, strings.TrimSpace(stderr.String()))
	}
	return results, nil
}

func (t *trial) makeImage(ctx context.Context) error {
	archive, writer := io.Pipe()
	defer archive.Close()
	go func() { writer.CloseWithError(writeImage(writer)) }()
	t.image = "berth-doctor:" + t.instance
	// An import that an interrupt cut off could still finish, after the clean-up.
	uninterrupted, cancel := context.WithTimeout(context.WithoutCancel(ctx), trialLimit)
	defer cancel()
	image, err := t.runtime.Images.Import(uninterrupted, t.image, archive)
	if err != nil {
		return fmt.Errorf("make the trial's image: %w", err)
	}
	t.imageID = image.ID
	return nil
}

func (t *trial) start(ctx context.Context, launch messages.Launch, granted gpu.GPU, asked probeRequest) error {
	argument, err := json.Marshal(asked)
	if err != nil {
		return err
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	launch.Edits, err = t.isolator.Prepare(ctx, isolator.Request{
		Attempt: launch.Attempt, GPUs: []gpu.GPU{granted}, Confined: asked.AsUser, RootInside: asked.AsUser && launch.Owner.Range != 0, NoImage: t.noImage(),
	})
	if err != nil {
		return err
	}
	if t.noImage() {
		link := t.folder + probePath
		if err := os.Symlink(program, link); err != nil {
			return err
		}
		launch.Spec = &berthv1.TaskSpec{NoImage: true, Command: []string{link, string(argument)}}
	} else {
		// As one of berth's own mounts, it may come from a folder that the user can't enter.
		launch.Edits.DriverMounts = append(launch.Edits.DriverMounts, messages.DriverMount{Source: program, Target: probePath})
		launch.ImageID, launch.Spec = t.imageID, &berthv1.TaskSpec{Image: t.image, Command: []string{probePath, string(argument)}, Network: "none"}
	}
	t.prepared = append(t.prepared, launch.Attempt)
	if err := t.runtime.PrepareLogs(ctx, launch); err != nil {
		return err
	}
	gate, err := t.runtime.Fork(ctx, launch.Attempt)
	if err != nil {
		return err
	}
	return gate.Open()
}

// close removes all that the trial made, even after an interrupt.
func (t *trial) close(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpLimit)
	defer cancel()
	var err error
	for _, attempt := range t.prepared {
		err = errors.Join(err, t.runtime.Fence(ctx, attempt), t.isolator.Drain(ctx, attempt), t.runtime.RemoveContainer(ctx, attempt))
	}
	if t.image != "" {
		err = errors.Join(err, t.runtime.Images.Remove(ctx, t.image))
	}
	if t.isolator != nil && err == nil { // the filter must outlast the container
		err = errors.Join(t.isolator.Destroy(ctx, t.admins), t.isolator.Destroy(ctx, t.users), t.isolator.Close())
	}
	if t.runtime != nil {
		err = errors.Join(err, t.runtime.Close())
	}
	return errors.Join(err, os.RemoveAll(t.folder))
}
