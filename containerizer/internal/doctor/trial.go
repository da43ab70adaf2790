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

	"github.com/berth/berth/executor"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/isolator"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

const (
	probePath = "/" + ProbeName

	trialLimit   = 5 * time.Minute
	cleanUpLimit = time.Minute
)

// A trial runs one container as the daemon would, with the same isolator and
// executor, under an instance and a work folder that last only as long as it does.
type trial struct {
	config           Config
	instance, folder string
	attempt          messages.AttemptID
	// Each of these is set once there may be something of it to clean up.
	runtime  *executor.Runtime
	isolator *isolator.Isolator
	image    string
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
		attempt:  messages.AttemptID{Task: messages.NewTaskID(), Number: 1},
	}, nil
}

func (t *trial) connect(ctx context.Context) (err error) {
	t.runtime, err = executor.Open(ctx, executor.Config{WorkDir: t.folder, DockerHost: t.config.DockerHost, Instance: t.instance})
	return err
}

// A subject is the machine as the trial's isolator sees it.
type subject struct {
	inventory gpu.Inventory
	control   []gpu.Node
}

func (s *subject) Inventory() gpu.Inventory                         { return s.inventory }
func (s *subject) ControlNodes(context.Context) ([]gpu.Node, error) { return s.control, nil }

// run reports on cgroups, injection and isolation.
func (t *trial) run(ctx context.Context, inventory gpu.Inventory, report func(Check)) {
	ctx, cancel := context.WithTimeoutCause(ctx, trialLimit, fmt.Errorf("the trial container did not finish within %s", trialLimit))
	defer cancel()
	machine := &subject{inventory: inventory}
	granted, chooseErr := t.chooseGPU(ctx, machine)

	if err := t.isolate(ctx, machine); err != nil {
		if strings.HasPrefix(err.Error(), "--") { // the isolator checks its flags too
			report(Check{"flags", Failed, err.Error(), flagRemedy})
			skip(report, "needs sound flags", "cgroups", "injection", "isolation")
		} else {
			report(Check{"cgroups", Failed, err.Error(), "run berth on the host itself, or wherever /sys/fs/cgroup is writable and is the engine's own"})
			skip(report, "needs cgroups", "injection", "isolation")
		}
		return
	}
	cgroups, way := t.isolator.Describe()
	report(Check{Name: "cgroups", Status: OK, Detail: cgroups})
	if chooseErr != nil {
		skip(report, chooseErr.Error(), "injection", "isolation")
		return
	}

	b, err := t.brief(ctx, machine, granted)
	var equipment messages.Equipment
	if err == nil {
		equipment, err = t.isolator.Prepare(ctx, isolator.Request{Attempt: t.attempt, GPUs: []gpu.GPU{granted}})
	}
	var sightings []sighting
	if err == nil {
		sightings, err = t.launch(ctx, b, equipment)
	}
	if err != nil {
		report(Check{"injection", Failed, fmt.Sprintf("%s: %v", way, err), injectionRemedy(way)})
		skip(report, "no container ran", "isolation")
		return
	}
	report(judgeInjection(way, b, sightings[0]))
	report(judgeIsolation(granted, b, sightings[0], sightings[1]))
}

// chooseGPU picks the GPU that the container is granted. It need not be free.
// Where there are none to isolate, simulated ones still show what the kernel does.
func (t *trial) chooseGPU(ctx context.Context, machine *subject) (gpu.GPU, error) {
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
		simulated, err := gpu.Survey(ctx, t.config.GPU)
		if err != nil {
			return gpu.GPU{}, errors.New("needs a GPU that berth manages")
		}
		machine.inventory = simulated
	}
	usable := slices.IndexFunc(machine.inventory.GPUs, func(g gpu.GPU) bool { return len(g.Nodes) > 0 })
	if usable < 0 {
		return gpu.GPU{}, errors.New("needs a GPU that is not lost")
	}
	return machine.inventory.GPUs[usable], nil
}

func (t *trial) isolate(ctx context.Context, machine *subject) (err error) {
	config, engine := t.config.Isolator, t.runtime.Engine()
	config.Instance, config.WorkDir, config.Machine = t.instance, t.folder, machine
	config.CgroupDriver, config.EngineCDIDirs, config.EngineHasNvidiaRuntime = engine.CgroupDriver, engine.CDIDirs, engine.HasNvidiaRuntime
	if t.isolator, err = isolator.New(ctx, config); err != nil {
		return err
	}
	// This makes the cgroup and its filter, so that a failure there is not blamed on injection.
	return t.isolator.Revoke(ctx, t.attempt)
}

func (t *trial) brief(ctx context.Context, machine *subject, granted gpu.GPU) (b brief, err error) {
	if machine.control, err = gpu.MakeNodes(ctx, t.config.GPU, granted); err != nil {
		return brief{}, err
	}
	others := slices.DeleteFunc(slices.Clone(machine.inventory.Guarded), func(node gpu.Node) bool { return slices.Contains(granted.Nodes, node) })
	return brief{Granted: granted.Nodes, Control: machine.control, Others: others, Driver: !granted.Simulated}, nil
}

// launch runs the probe, revokes its GPU after the first sighting, and returns both.
func (t *trial) launch(ctx context.Context, b brief, equipment messages.Equipment) ([]sighting, error) {
	if err := t.start(ctx, b, equipment); err != nil {
		return nil, err
	}
	var stdout, stderr bytes.Buffer
	var exit messages.Exit
	exited := make(chan struct{})
	work, workCtx := errgroup.WithContext(ctx)
	work.Go(func() (err error) {
		defer close(exited)
		exit, err = t.runtime.Watch(workCtx, t.attempt, func(messages.Progress) {})
		return err
	})
	work.Go(func() error {
		return t.runtime.ReadLogs(workCtx, t.attempt.Task, 0, exited, func(chunk messages.LogChunk) error {
			if chunk.Stream != berthv1.StreamStdout {
				stderr.Write(chunk.Data)
				return nil
			}
			stdout.Write(chunk.Data)
			return t.isolator.Revoke(workCtx, t.attempt)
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

	sightings := make([]sighting, 2)
	lines := json.NewDecoder(&stdout)
	if lines.Decode(&sightings[0]) != nil || lines.Decode(&sightings[1]) != nil {
		return nil, fmt.Errorf("the trial container exited with %d: %.300s", exit.Code, strings.TrimSpace(stderr.String()))
	}
	return sightings, nil
}

func (t *trial) start(ctx context.Context, b brief, equipment messages.Equipment) error {
	argument, err := json.Marshal(b)
	if err != nil {
		return err
	}
	archive, writer := io.Pipe()
	defer archive.Close()
	go func() { writer.CloseWithError(writeImage(writer)) }()
	t.image = "berth-doctor:" + t.instance
	// An import that an interrupt cut off could still finish, after the clean-up.
	uninterrupted, cancel := context.WithTimeout(context.WithoutCancel(ctx), trialLimit)
	defer cancel()
	image, err := t.runtime.ImportImage(uninterrupted, t.image, archive)
	if err != nil {
		return fmt.Errorf("make the trial's image: %w", err)
	}

	program, err := os.Executable()
	if err != nil {
		return err
	}
	spec := &berthv1.TaskSpec{
		Image:   t.image,
		Command: []string{probePath, string(argument)},
		Mounts:  []*berthv1.Mount{{Source: program, Target: probePath, ReadOnly: true}},
		Network: "none",
	}
	if err := t.runtime.PrepareLogs(ctx, messages.Launch{Attempt: t.attempt, Spec: spec, ImageID: image.ID, Equipment: equipment}); err != nil {
		return err
	}
	gate, err := t.runtime.Fork(ctx, t.attempt)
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
	if t.image != "" {
		err = errors.Join(t.runtime.Fence(ctx, t.attempt), t.isolator.Drain(ctx, t.attempt),
			t.runtime.RemoveContainer(ctx, t.attempt), t.runtime.RemoveImage(ctx, t.image))
	}
	if t.isolator != nil && err == nil { // the filter must outlast the container
		err = errors.Join(t.isolator.Destroy(ctx, t.attempt), t.isolator.Close())
	}
	if t.runtime != nil {
		err = errors.Join(err, t.runtime.Close())
	}
	return errors.Join(err, os.RemoveAll(t.folder))
}
