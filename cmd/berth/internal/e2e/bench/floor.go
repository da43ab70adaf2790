package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"

	"github.com/berth/berth/cmd/berth/internal/e2e/rig"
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
func (b *bench) dialEngine() *client.Client {
	api := rig.Must(client.NewClientWithOpts(client.WithHost(b.DockerHost), client.WithAPIVersionNegotiation()))
	b.CloseLater(api)
	return api
}

// newFloor runs a task on the node and copies its container's description, so
// that both ask the same of the engine. Only the cgroup's parent, the start token
// and the labels are left out, since they serve berth alone. A user's container keeps berth's
// runtime shim, without which it has no user namespace.
func (n node) newFloor(ctx context.Context, spec *berthv1.TaskSpec, launched func()) *floor {
	api, id := n.bench.dialEngine(), n.launch(ctx, spec)
	launched()
	n.Finish(ctx, id)
	task := rig.Must(n.API.Task(ctx, id))
	model := rig.Must(api.ContainerInspect(ctx, task.GetDockerId()))

	f := &floor{api: api, config: model.Config, host: model.HostConfig}
	f.config.Labels, f.config.Hostname, f.host.CgroupParent = nil, "", ""
	for i, device := range f.host.Devices {
		if device.PathInContainer == "/dev/berth" {
			f.host.Devices[i].PathOnHost = os.DevNull
		}
	}
	for i, mount := range f.host.Mounts {
		if strings.HasPrefix(mount.Source, filepath.Dir(task.GetSandbox())) { // These go with the task.
			f.host.Mounts[i].Source = n.bench.Folder()
		}
		for _, wanted := range spec.GetMounts() {
			if mount.Target == wanted.GetTarget() {
				f.host.Mounts[i].Source = wanted.GetSource()
			}
		}
	}
	rig.Check(n.API.Remove(ctx, id, false))
	return f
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
func (f *floor) launch(ctx context.Context) (b *bare, started func()) {
	created := rig.Must(f.api.ContainerCreate(ctx, f.config, f.host, nil, nil, ""))
	moments := []moment{{stretchCreate, time.Now()}}
	attached := rig.Must(f.api.ContainerAttach(ctx, created.ID, container.AttachOptions{Stream: true, Stdout: true, Stderr: true}))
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
	return b, func() { rig.Check(<-answer) }
}

// run returns once a new container has started.
func (f *floor) run(ctx context.Context) *bare {
	b, started := f.launch(ctx)
	started()
	return b
}

// wait returns once the engine reports that the container has succeeded.
func (b *bare) wait(ctx context.Context) {
	results, errs := b.api.ContainerWait(ctx, b.id, container.WaitConditionNotRunning)
	select {
	case err := <-errs:
		rig.Check(err)
	case result := <-results:
		if result.StatusCode != 0 {
			rig.Check(fmt.Errorf("the floor's container exited with %d", result.StatusCode))
		}
	}
}

// finish is wait, after reading all the output.
func (b *bare) finish(ctx context.Context) {
	rig.Must(io.Copy(io.Discard, b.output))
	b.wait(ctx)
}

func (b *bare) remove(ctx context.Context) error {
	b.hangUp()
	return b.api.ContainerRemove(ctx, b.id, container.RemoveOptions{Force: true})
}
