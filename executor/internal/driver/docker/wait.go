package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/docker/docker/api/types/events"

	"github.com/berth/berth/executor/internal/driver"
	"github.com/berth/berth/executor/internal/driver/docker/output"
	"github.com/berth/berth/executor/internal/rundir"
	"github.com/berth/berth/messages/clock"
)

// A stream's end is the usual sign of an exit. If it fails to come within
// streamGrace, what is left can be had from the engine's log.
const streamGrace = 5 * time.Second

func (d *dockerDriver) Wait(ctx context.Context) (driver.Exit, error) {
	if d.relay == nil {
		if err := d.attachFile(); err != nil {
			d.Log.Noticef("%v", err) // The task has run, and goes on without.
		}
		d.relay = output.New(d.engine, d.found.state.ID, d.Attempt)
	}
	for d.found.state.Running {
		if err := d.follow(ctx); err != nil {
			return driver.Exit{}, d.failed(err)
		}
		if err := d.find(ctx); err != nil && !d.gone {
			return driver.Exit{}, d.failed(err)
		}
	}
	explain := d.ended
	if d.gone {
		explain = d.removed
	}
	exit, err := explain(ctx)
	return exit, d.failed(err)
}

// follow copies output until the container stops or the engine goes away.
func (d *dockerDriver) follow(ctx context.Context) error {
	id := d.found.state.ID
	ctx, cancel := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer cancel()
	stopped := make(chan struct{})
	helpers.Go(func() {
		defer close(stopped)
		if code, err := d.engine.Wait(ctx, id); err == nil {
			d.exitCode = &code
		}
		time.AfterFunc(streamGrace, cancel)
	})
	var hungUp atomic.Bool
	helpers.Go(func() { d.witness(ctx, id, &hungUp) })

	streamErr := d.relay.Follow(ctx, stopped)
	err := d.find(context.WithoutCancel(ctx))
	if hungUp.Load() {
		// Behind systemd's socket no call fails in a restart: the output ends as at an exit, and the next engine answers.
		return fmt.Errorf("the Docker engine %w", driver.ErrUnreachable)
	}
	if d.found.state.Running {
		return cmp.Or(err, streamErr, errors.New("the connection to the Docker engine broke"))
	}
	if d.announced == nil {
		select {
		case <-stopped:
		case <-time.After(streamGrace):
		}
	}
	if d.gone {
		return streamErr
	}
	return cmp.Or(err, streamErr)
}

// witness follows a running container's events until ctx ends, and keeps its health
// current. The engine's own memory is short, and anyone's health checks and execs fill it.
func (d *dockerDriver) witness(ctx context.Context, id string, hungUp *atomic.Bool) {
	for ctx.Err() == nil {
		d.noteHealth(ctx, id)
		err := d.events(ctx, id, "", func(event events.Message) {
			d.witnessing.Lock()
			d.witnessed.add(event)
			d.witnessing.Unlock()
			if strings.HasPrefix(string(event.Action), string(events.ActionHealthStatus)) {
				d.noteHealth(ctx, id)
			}
		})
		if ctx.Err() == nil && (err == nil || errors.Is(err, driver.ErrUnreachable)) {
			hungUp.Store(true)
		}
		clock.Sleep(ctx, time.Second)
	}
}

func (d *dockerDriver) noteHealth(ctx context.Context, id string) {
	if check := d.Spec.GetHealthCheck(); check == nil || check.GetUrl() != "" {
		return
	}
	if c, err := inspect(ctx, d.engine, d.ID, id); err == nil && c.state.Running {
		d.Update(func(status *rundir.Status) { status.Progress.Health = c.state.Health })
	}
}
