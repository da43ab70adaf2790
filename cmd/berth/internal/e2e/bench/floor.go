package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"

	"github.com/berth/berth/messages/berthv1"
)

// A floor is the least that a program can do to run a task's container: it
// calls the engine over connections that it keeps, and records nothing.
type floor struct {
	api    *client.Client
	config *container.Config
	host   *container.HostConfig
}

// dialEngine returns a client that lasts as long as the row.
func (r *rig) dialEngine() (*client.Client, error) {
	api, err := client.NewClientWithOpts(client.WithHost(r.engine.Host()), client.WithAPIVersionNegotiation())
	if err == nil {
		r.later(api.Close)
	}
	return api, err
}

// newFloor runs a task on the node and copies its container's description, so
// that both ask the same of the engine. Only the cgroup's parent, the start token
// and the labels are left out, since they serve berth alone.
func (n *node) newFloor(ctx context.Context, spec *berthv1.TaskSpec, started func() error) (*floor, error) {
	api, err := n.rig.dialEngine()
	if err != nil {
		return nil, err
	}
	task, err := n.api.Launch(ctx, spec)
	if err != nil {
		return nil, err
	}
	if started != nil {
		if err := started(); err != nil {
			return nil, err
		}
	}
	if err := n.finish(ctx, task.GetId()); err != nil {
		return nil, err
	}
	if task, err = n.api.Task(ctx, task.GetId()); err != nil {
		return nil, err
	}
	model, err := api.ContainerInspect(ctx, task.GetDockerId())
	if err != nil {
		return nil, err
	}

	f := &floor{api: api, config: model.Config, host: model.HostConfig}
	f.config.Labels, f.config.Hostname, f.host.CgroupParent = nil, "", ""
	for i, device := range f.host.Devices {
		if device.PathInContainer == "/dev/berth" {
			f.host.Devices[i].PathOnHost = os.DevNull
		}
	}
	for i, mount := range f.host.Mounts {
		if mount.Source == task.GetSandbox() {
			if f.host.Mounts[i].Source, err = n.rig.folder(); err != nil {
				return nil, err
			}
		}
	}
	return f, n.api.Remove(ctx, task.GetId(), false)
}

// A bare is a container that the floor has started.
type bare struct {
	api *client.Client
	id  string
	// output is in the engine's framing.
	output *bufio.Reader
	hangUp func()
	// moments are those before the start.
	moments []moment
}

// launch creates a container, attaches to it and starts it. The start goes on in
// the background, because output can come before its answer, which started waits for.
func (f *floor) launch(ctx context.Context) (b *bare, started func() error, err error) {
	created, err := f.api.ContainerCreate(ctx, f.config, f.host, nil, nil, "")
	if err != nil {
		return nil, nil, err
	}
	moments := []moment{{stretchCreate, time.Now()}}
	attached, err := f.api.ContainerAttach(ctx, created.ID, container.AttachOptions{Stream: true, Stdout: true, Stderr: true})
	if err != nil {
		return nil, nil, err
	}
	moments = append(moments, moment{stretchAttach, time.Now()})
	answer := make(chan error, 1)
	go func() {
		err := f.api.ContainerStart(ctx, created.ID, container.StartOptions{})
		if err != nil {
			attached.Close()
		}
		answer <- err
	}()
	b = &bare{api: f.api, id: created.ID, output: attached.Reader, hangUp: attached.Close, moments: moments}
	return b, func() error { return <-answer }, nil
}

// run returns once a new container has started.
func (f *floor) run(ctx context.Context) (*bare, error) {
	b, started, err := f.launch(ctx)
	if err != nil {
		return nil, err
	}
	return b, started()
}

// wait returns once the engine reports that the container has succeeded.
func (b *bare) wait(ctx context.Context) error {
	results, errs := b.api.ContainerWait(ctx, b.id, container.WaitConditionNotRunning)
	select {
	case err := <-errs:
		return err
	case result := <-results:
		if result.StatusCode != 0 {
			return fmt.Errorf("the floor's container exited with %d", result.StatusCode)
		}
		return nil
	}
}

// finish is wait, after reading all the output.
func (b *bare) finish(ctx context.Context) error {
	_, err := io.Copy(io.Discard, b.output)
	return errors.Join(err, b.wait(ctx))
}

func (b *bare) remove(ctx context.Context) error {
	b.hangUp()
	return b.api.ContainerRemove(ctx, b.id, container.RemoveOptions{Force: true})
}
