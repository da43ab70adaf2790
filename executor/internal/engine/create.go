package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/volume"
	"github.com/docker/docker/client"

	"github.com/berth/berth/messages"
)

const (
	instanceLabel = "berth.instance"
	attemptLabel  = "berth.attempt"

	sandboxPath = "/berth/sandbox"
	// tokenPath must not exist on the host, or the engine would skip that
	// device for a privileged container.
	tokenPath = "/dev/berth"
	shmSize   = 1 << 30
)

// ErrNameInUse means that an earlier Create of the attempt got through.
var ErrNameInUse = errors.New("the engine is still making or removing the container")

// A Plan is all that decides what a container is like.
type Plan struct {
	messages.Launch
	// Sandbox and Token are paths on the host.
	Sandbox, Token string
}

func containerName(attempt messages.AttemptID) string { return "berth-" + attempt.String() }

// Create makes an attempt's container and returns its id.
func (c *Client) Create(ctx context.Context, plan Plan) (id string, err error) {
	config, host := plan.config(c.instance), plan.hostConfig()
	if c.canRaiseLimits(ctx) {
		// NCCL and RDMA pin memory.
		host.Ulimits = []*container.Ulimit{{Name: "memlock", Soft: -1, Hard: -1}}
	}
	if err := plan.makeBindSources(); err != nil {
		return "", err
	}
	err = c.call(ctx, func(api *client.Client) error {
		if err := plan.makeDriverVolumes(ctx, api); err != nil {
			return err
		}
		created, err := api.ContainerCreate(ctx, config, host, nil, nil, containerName(plan.Attempt))
		if id = created.ID; errdefs.IsConflict(err) {
			return ErrNameInUse
		}
		return err
	})
	return id, err
}

// makeBindSources makes the missing folders, as `docker run -v` does.
func (p Plan) makeBindSources() error {
	for _, m := range p.Spec.GetMounts() {
		if _, err := os.Stat(m.GetSource()); filepath.IsAbs(m.GetSource()) && err != nil {
			if err := os.MkdirAll(m.GetSource(), 0o755); err != nil {
				return fmt.Errorf("make the folder to mount at %s: %w", m.GetTarget(), err)
			}
		}
	}
	return nil
}

func (p Plan) makeDriverVolumes(ctx context.Context, api *client.Client) error {
	for _, m := range p.Equipment.DriverMounts {
		if m.VolumeDriver == "" {
			continue
		}
		_, err := api.VolumeInspect(ctx, m.Source)
		if errdefs.IsNotFound(err) {
			_, err = api.VolumeCreate(ctx, volume.CreateOptions{Name: m.Source, Driver: m.VolumeDriver})
		}
		if err != nil {
			return fmt.Errorf("create volume %s with driver %s: %w", m.Source, m.VolumeDriver, refusal{err})
		}
	}
	return nil
}

func (p Plan) config(instance string) *container.Config {
	return &container.Config{
		Image:        p.ImageID,
		Cmd:          p.Spec.GetCommand(),
		Env:          p.env(),
		WorkingDir:   p.Spec.GetWorkingDir(),
		Labels:       map[string]string{instanceLabel: instance, attemptLabel: p.Attempt.String()},
		AttachStdout: true,
		AttachStderr: true,
		// Nothing reads an image's health check, and its events would push out
		// those that History needs.
		Healthcheck: &container.HealthConfig{Test: []string{"NONE"}},
	}
}

// env names each variable once. Later sources win.
func (p Plan) env() []string {
	values := map[string]string{}
	maps.Copy(values, p.Spec.GetEnv())
	values["BERTH_SANDBOX"] = sandboxPath
	if p.TraceParent != "" {
		values["TRACEPARENT"] = p.TraceParent
	}
	for _, pair := range p.Equipment.Env {
		name, value, _ := strings.Cut(pair, "=")
		values[name] = value
	}
	var env []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		env = append(env, name+"="+values[name])
	}
	return env
}

func (p Plan) hostConfig() *container.HostConfig {
	return &container.HostConfig{
		Init:        new(true),
		ShmSize:     shmSize,
		NetworkMode: container.NetworkMode(p.Spec.GetNetwork()),
		Privileged:  p.Spec.GetPrivileged(),
		Mounts:      p.mounts(),
		Resources:   p.resources(),
		LogConfig: container.LogConfig{
			Type:   "local",
			Config: map[string]string{"max-size": strconv.Itoa(logFileSize), "max-file": "2", "compress": "false"},
		},
	}
}

func (p Plan) mounts() []mount.Mount {
	mounts := []mount.Mount{{Type: mount.TypeBind, Source: p.Sandbox, Target: sandboxPath}}
	for _, m := range p.Spec.GetMounts() {
		kind := mount.TypeVolume
		if filepath.IsAbs(m.GetSource()) {
			kind = mount.TypeBind
		}
		mounts = append(mounts, mount.Mount{Type: kind, Source: m.GetSource(), Target: m.GetTarget(), ReadOnly: m.GetReadOnly()})
	}
	for _, m := range p.Equipment.DriverMounts {
		driver := mount.Mount{Type: mount.TypeBind, Source: m.Source, Target: m.Target, ReadOnly: true}
		if m.VolumeDriver != "" {
			driver.Type = mount.TypeVolume
			driver.VolumeOptions = &mount.VolumeOptions{NoCopy: true, DriverConfig: &mount.Driver{Name: m.VolumeDriver}}
		}
		mounts = append(mounts, driver)
	}
	return mounts
}

func (p Plan) resources() container.Resources {
	resources := container.Resources{
		CgroupParent:      p.Equipment.CgroupParent,
		NanoCPUs:          int64(math.Round(p.Spec.GetCpus() * 1e9)),
		Memory:            p.Spec.GetMemoryBytes(),
		MemorySwap:        p.Spec.GetMemoryBytes(), // The sum of memory and swap.
		DeviceCgroupRules: p.Equipment.DeviceRules,
	}
	for _, d := range append([]messages.Device{{HostPath: p.Token, Path: tokenPath}}, p.Equipment.Devices...) {
		resources.Devices = append(resources.Devices, container.DeviceMapping{PathOnHost: d.HostPath, PathInContainer: d.Path, CgroupPermissions: "rwm"})
	}
	if request := p.Equipment.Request; request != nil {
		devices := container.DeviceRequest{Driver: request.Driver, DeviceIDs: request.IDs}
		if request.Driver == "nvidia" {
			// As `docker run --gpus` asks; the image says which parts of the driver it wants.
			devices.Capabilities = [][]string{{"gpu"}}
		}
		resources.DeviceRequests = []container.DeviceRequest{devices}
	}
	return resources
}
