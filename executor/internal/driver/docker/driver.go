// Package docker is the driver that runs a task in a container of the Docker engine.
// The engine may hang, restart or forget at any point, and others may use it too.
package docker

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/client"

	"github.com/berth/berth/executor/internal/driver"
	"github.com/berth/berth/executor/internal/driver/docker/output"
	"github.com/berth/berth/executor/internal/engine"
	"github.com/berth/berth/executor/internal/outfile"
	"github.com/berth/berth/executor/internal/pidfd"
	"github.com/berth/berth/executor/internal/rundir"
	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/clock"
)

const (
	// slowAfter is when a call that has no answer is reported.
	slowAfter = 3 * time.Second
	// queryTimeout and changeTimeout are when it is given up, to be made again.
	// Creating a container can copy a large image's folder into a volume.
	queryTimeout  = 30 * time.Second
	changeTimeout = 10 * time.Minute
	// heldUp is longer than the engine takes to describe a container that it is not busy with.
	heldUp = 10 * time.Millisecond
)

// A dockerDriver implements driver.Driver.
type dockerDriver struct {
	*driver.Attempt
	engine *engine.Client
	// relay is nil until there is a container to copy output from.
	relay *output.Relay

	// found is the container as it was last seen, unless it is gone.
	found dockerContainer
	gone  bool
	// first is the container's first process, while this executor has seen all since its start.
	first *pidfd.Process
	// announced is set if found has stopped, and is known only from its events and from first.
	announced *history
	// exitCode is what the engine's wait returned, if it did.
	exitCode *int
	// witnessed are the events that this executor has seen for itself.
	witnessed  history
	witnessing sync.Mutex
	// lostEngine means that the engine has, at some time, not answered.
	lostEngine bool
	// attachFile has the log copied to the file of --output, once.
	attachFile func() error
}

// WarmUp does, while a spare waits, the part of a launch that is the same for all: JSON's study of the types.
func WarmUp() {
	numaProfile()
	text, _ := json.Marshal([]any{container.CreateRequest{}, rundir.Status{}, rundir.Launch{Spec: rundir.Spec{TaskSpec: &berthv1.TaskSpec{Image: "none"}}}})
	_ = json.Unmarshal(text, &[]any{new(events.Message), new(container.CreateResponse), new(rundir.Launch)})
}

// New takes the engine's address from DOCKER_HOST, which the daemon sets for each executor.
func New(attempt *driver.Attempt) (driver.Driver, error) {
	e, err := engine.New("", attempt.Instance)
	return &dockerDriver{Attempt: attempt, engine: e, attachFile: sync.OnceValue(func() error { return outfile.Attach(attempt.Log, attempt.Launch) })}, err
}

func (d *dockerDriver) Inspect(ctx context.Context) (driver.State, error) {
	d.gone = false
	err := d.find(ctx)
	state, status := d.found.state, d.Status()
	switch {
	case err != nil:
	case state.Running && status.Progress.StartedAt.IsZero():
		err = d.checkCgroup(ctx)
	case state.StartedAt.IsZero() && status.MayHaveRun && d.found.failure == "":
		// An engine that dies in a start can leave a process that it has no
		// record of. Only one that has run all along can be believed.
		var past history
		if past, err = d.history(ctx); !past.created {
			state.Doubt = "the Docker engine stopped while it started the container, which may have run"
		}
	}
	if d.gone { // What it wrote last may still be on its way.
		return state, err
	}
	return state, d.failed(err)
}

// find sets found. The engine will not describe a container while it takes it apart,
// but some versions announce the exit before they begin, and then that is the answer.
func (d *dockerDriver) find(ctx context.Context) error {
	if d.announced != nil {
		return nil
	}
	id := d.Status().Progress.DockerID
	// A task's ports must be free by the time that it has ended.
	mayHurry := id != "" && len(d.Spec.GetPorts()) == 0 && !d.Spec.GetPublishAll()
	if mayHurry {
		if err := d.askKernel(ctx); err != nil || d.announced != nil {
			return err
		}
	}

	return d.ask(ctx, queryTimeout, func(ctx context.Context) (err error) {
		ctx, answered := context.WithCancel(ctx)
		announced := make(chan history, 1)
		go func() {
			var past history
			if mayHurry && clock.Sleep(ctx, heldUp) {
				if past = d.awaitExit(ctx, id); past.isPlainExit() {
					answered()
				}
			}
			announced <- past
		}()
		d.found, err = inspect(ctx, d.engine, d.ID, id)
		answered()
		if past := <-announced; errors.Is(err, driver.ErrUnreachable) && d.announce(past) {
			err = nil
		}
		d.gone = errors.Is(err, driver.ErrNotFound)
		return err
	})
}

// announce takes a history for the container's state, if that leaves no doubt.
func (d *dockerDriver) announce(past history) bool {
	if past.isPlainExit() {
		d.announced, d.found = &past, dockerContainer{engine: d.engine, state: driver.State{ID: d.found.state.ID, StartedAt: past.startedAt}, finishedAt: past.diedAt, exitCode: past.exitCode}
	}
	return d.announced != nil
}

func (d *dockerDriver) Output(ctx context.Context) error {
	d.relay = output.New(d.engine, d.found.state.ID, d.Attempt)
	return d.failed(d.ask(ctx, changeTimeout, d.relay.Attach))
}

// Start may go on in the engine after it has been given up on.
func (d *dockerDriver) Start(ctx context.Context) error {
	caught := d.catchFirst()
	err := d.ask(ctx, changeTimeout, func(ctx context.Context) error {
		return d.engine.Call(ctx, func(api *client.Client) error {
			return api.ContainerStart(ctx, d.found.state.ID, container.StartOptions{})
		})
	})
	d.first = caught()
	if err == nil && d.Spec.GetTty() && d.Spec.GetRows() > 0 {
		// Before Docker 23 a terminal starts with no size. This fails if the task has ended.
		_ = d.ask(ctx, queryTimeout, func(ctx context.Context) error { return d.found.Resize(ctx, d.Spec.GetRows(), d.Spec.GetColumns()) })
	}
	return d.failed(err)
}

func (d *dockerDriver) Stdin(ctx context.Context) (driver.Stdin, error) {
	stream, err := d.engine.Attach(ctx, d.Status().Progress.DockerID, d.Spec.GetTty(), container.AttachOptions{Stdin: true})
	if err != nil {
		return nil, err
	}
	return stream, nil
}

func (d *dockerDriver) Remove(ctx context.Context) error {
	return d.failed(d.ask(ctx, changeTimeout, d.found.Remove))
}

// ask makes a call, and says in the status if it is kept waiting.
func (d *dockerDriver) ask(ctx context.Context, timeout time.Duration, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reported := make(chan struct{})
	slow := time.AfterFunc(slowAfter, func() {
		d.SetWaiting("the Docker engine is slow to answer")
		close(reported)
	})
	err := call(ctx)
	if !slow.Stop() {
		<-reported
	}
	if !errors.Is(err, driver.ErrUnreachable) {
		d.SetWaiting("")
	}
	return err
}

// failed sees each error on its way to the executor. After one, output and events may have passed unseen.
func (d *dockerDriver) failed(err error) error {
	if err == nil {
		return nil
	}
	if d.relay != nil {
		d.relay.Interrupted()
	}
	d.closeFirst()
	d.announced, d.lostEngine = nil, d.lostEngine || errors.Is(err, driver.ErrUnreachable)
	return err
}
