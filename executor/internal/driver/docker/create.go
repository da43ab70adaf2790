package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/volume"
	"github.com/docker/docker/client"

	"github.com/berth/berth/executor/internal/driver"
	"github.com/berth/berth/executor/internal/driver/docker/output"
	"github.com/berth/berth/executor/internal/engine"
	"github.com/berth/berth/executor/internal/rundir"
	"github.com/berth/berth/messages"
)

const (
	instanceLabel = "berth.instance"
	attemptLabel  = "berth.attempt"

	// tokenPath must not exist on the host, or the engine would skip that
	// device for a privileged container.
	tokenPath      = "/dev/berth"
	defaultShmSize = 1 << 30
)

func containerName(attempt messages.AttemptID) string { return "berth-" + attempt.String() }

func (d *dockerDriver) Create(ctx context.Context) (string, error) {
	if err := d.attachFile(); err != nil {
		return "", driver.FatalError(err.Error())
	}
	err := d.ask(ctx, changeTimeout, d.create)
	switch {
	case errors.Is(err, errNameInUse), errors.Is(err, driver.ErrUnreachable):
		return "", d.failed(err)
	case err != nil:
		return "", driver.FatalError(err.Error())
	}
	return d.found.state.ID, nil
}

// errNameInUse means that an earlier Create got through.
var errNameInUse = errors.New("the engine is still making or removing the container")

func (d *dockerDriver) create(ctx context.Context) error {
	config, host := d.config(), d.hostConfig()
	config.ExposedPorts, host.PortBindings = d.ports()
	host.Mounts, host.Tmpfs = d.mounts()
	var capped bool
	host.Ulimits, capped = d.ulimits(d.engine.CanRaiseLimits(ctx))
	Place(host, d.Edits, d.Spec.GetPidsLimit())
	d.confine(config, host)
	d.allowNUMA(host)
	if err := d.makeBindSources(); err != nil {
		return err
	}
	return d.engine.Call(ctx, func(api *client.Client) error {
		if err := d.makeDriverVolumes(ctx, api); err != nil {
			return err
		}
		created, err := api.ContainerCreate(ctx, config, host, d.endpoints(), nil, containerName(d.ID))
		if errdefs.IsConflict(err) {
			return errNameInUse
		}
		if err != nil {
			return err
		}
		if capped {
			d.Log.Noticef("--ulimit memlock=-1 gives the Docker engine's own limit, which it cannot lift without CAP_SYS_RESOURCE")
		}
		for _, warning := range created.Warnings {
			d.Log.Noticef("the Docker engine warns: %s", warning)
		}
		d.found.state.ID = created.ID
		err = d.copyFiles(ctx, api, created.ID)
		switch refused, is := errors.AsType[engine.RefusedError](d.engine.Classify(ctx, err)); {
		case is && d.Owner == nil:
			// Some engines copy nothing past mounts that they will make: one behind a link, or a file inside a read-only one.
			d.Log.Noticef("the driver is found only through PATH and LD_LIBRARY_PATH, since the Docker engine copies nothing into a container with these mounts: %v", refused)
			return nil
		case isLinkRefusal(err):
			return fmt.Errorf("this Docker engine copies nothing into a container that has a VOLUME behind an absolute link of its image, such as /var/run (%w); give the VOLUME the path that the link leads to", refused)
		}
		return err
	})
}

// isLinkRefusal knows the words of engines that make mount points through Go's os.Root.
func isLinkRefusal(err error) bool {
	return err != nil && (strings.Contains(err.Error(), "path escapes from parent") || strings.Contains(err.Error(), "mkdirat ") && strings.Contains(err.Error(), "file exists"))
}

// makeBindSources makes the missing folders, as `docker run -v` does.
func (d *dockerDriver) makeBindSources() error {
	for _, m := range d.Spec.GetMounts() {
		if m.GetType() != "" || !filepath.IsAbs(m.GetSource()) {
			continue
		}
		if _, err := os.Stat(m.GetSource()); err != nil {
			if err := os.MkdirAll(m.GetSource(), 0o755); err != nil {
				return fmt.Errorf("make the folder to mount at %s: %w", m.GetTarget(), err)
			}
		}
	}
	return nil
}

func (d *dockerDriver) makeDriverVolumes(ctx context.Context, api *client.Client) error {
	for _, m := range d.Edits.DriverMounts {
		if m.VolumeDriver == "" {
			continue
		}
		_, err := api.VolumeInspect(ctx, m.Source)
		if errdefs.IsNotFound(err) {
			_, err = api.VolumeCreate(ctx, volume.CreateOptions{Name: m.Source, Driver: m.VolumeDriver})
		}
		if err != nil {
			return fmt.Errorf("create volume %s with driver %s: %w", m.Source, m.VolumeDriver, engine.RefusedError{Err: err})
		}
	}
	return nil
}

func (d *dockerDriver) config() *container.Config {
	labels := map[string]string{}
	maps.Copy(labels, d.Spec.GetLabels())
	labels[instanceLabel], labels[attemptLabel] = d.engine.Instance, d.ID.String()
	return &container.Config{
		Image:        d.ImageID,
		Hostname:     d.Spec.GetHostname(),
		Entrypoint:   d.entrypoint(),
		Cmd:          d.Spec.GetCommand(),
		Env:          messages.Pairs(driver.Environment(d.Spec.TaskSpec, rundir.SandboxPath(d.SandboxDirectory), d.TraceParent, d.Edits)),
		User:         d.Spec.GetUser(),
		WorkingDir:   d.Spec.GetWorkingDir(),
		Labels:       labels,
		Healthcheck:  d.healthCheck(),
		StopSignal:   d.stopSignal(),
		StopTimeout:  d.stopTimeout(),
		AttachStdout: true,
		AttachStderr: true,
		Tty:          d.Spec.GetTty(),
		OpenStdin:    d.Spec.GetStdin(),
		// The only way to end a pipe: the engine closes it with its first connection.
		StdinOnce: d.Spec.GetStdin() && !d.Spec.GetTty(),
	}
}

func (d *dockerDriver) hostConfig() *container.HostConfig {
	return &container.HostConfig{
		Init:            new(d.Spec.Init == nil || d.Spec.GetInit()),
		IpcMode:         container.IpcMode(cmp.Or(d.Spec.GetIpc(), "private")),
		ShmSize:         cmp.Or(d.Spec.GetShmBytes(), defaultShmSize),
		NetworkMode:     d.network(),
		ExtraHosts:      d.Spec.GetExtraHosts(),
		DNS:             d.Spec.GetDns(),
		ReadonlyRootfs:  d.Spec.GetReadOnly() && d.Namespace == nil,
		PidMode:         d.processes(),
		PublishAllPorts: d.Spec.GetPublishAll(),
		GroupAdd:        d.Spec.GetGroupAdd(),
		CapAdd:          d.Spec.GetCapAdd(),
		ConsoleSize:     [2]uint{uint(d.Spec.GetRows()), uint(d.Spec.GetColumns())},
		Privileged:      d.Spec.GetPrivileged(),
		Resources:       d.resources(),
		LogConfig: container.LogConfig{
			Type:   "local",
			Config: map[string]string{"max-size": strconv.Itoa(output.FileSize), "max-file": "2", "compress": "false"},
		},
	}
}

// mounts keeps each tmpfs apart, since the form of the others cannot carry its options.
func (d *dockerDriver) mounts() ([]mount.Mount, map[string]string) {
	sandbox := d.Dir.Task().Sandbox()
	if d.Owner != nil {
		sandbox = d.Dir.Path(rundir.SandboxLink)
	}
	mounts := []mount.Mount{{Type: mount.TypeBind, Source: sandbox, Target: rundir.SandboxPath(d.SandboxDirectory)}}
	tmpfs := map[string]string{}
	for _, m := range d.Spec.GetMounts() {
		switch kind := mount.Type(messages.MountType(m)); {
		case kind != mount.TypeTmpfs:
			mounts = append(mounts, mount.Mount{Type: kind, Source: m.GetSource(), Target: m.GetTarget(), ReadOnly: m.GetReadOnly(), BindOptions: bindOptions(m)})
		case m.GetReadOnly():
			tmpfs[m.GetTarget()] = strings.TrimPrefix(m.GetOptions()+",ro", ",")
		default:
			tmpfs[m.GetTarget()] = m.GetOptions()
		}
	}
	for _, m := range d.Edits.DriverMounts {
		next := mount.Mount{Type: mount.TypeBind, Source: m.Source, Target: m.Target, ReadOnly: true}
		if m.VolumeDriver != "" {
			next.Type = mount.TypeVolume
			next.VolumeOptions = &mount.VolumeOptions{NoCopy: true, DriverConfig: &mount.Driver{Name: m.VolumeDriver}}
		}
		mounts = append(mounts, next)
	}
	return mounts, tmpfs
}

func (d *dockerDriver) resources() container.Resources {
	resources := limits(d.Spec.GetCpus(), d.Spec.GetMemoryBytes())
	resources.MemoryReservation = d.Edits.SoftMemoryBytes
	resources.CpusetCpus = d.Spec.GetCpusetCpus()
	resources.DeviceCgroupRules = d.Edits.DeviceRules
	for _, device := range d.Spec.GetDevices() {
		resources.Devices = append(resources.Devices, container.DeviceMapping{
			PathOnHost: device.GetHostPath(), PathInContainer: cmp.Or(device.GetPath(), device.GetHostPath()), CgroupPermissions: cmp.Or(device.GetPermissions(), "rwm"),
		})
	}
	for _, device := range append([]messages.Device{{HostPath: d.Dir.Token(), Path: tokenPath}}, d.Edits.Devices...) {
		resources.Devices = append(resources.Devices, container.DeviceMapping{PathOnHost: device.HostPath, PathInContainer: device.Path, CgroupPermissions: "rwm"})
	}
	if request := d.Edits.Request; request != nil {
		devices := container.DeviceRequest{Driver: request.Driver, DeviceIDs: request.IDs}
		if request.Driver == "nvidia" {
			// As `docker run --gpus` asks; the image says which parts of the driver it wants.
			devices.Capabilities = [][]string{{"gpu"}}
		}
		resources.DeviceRequests = []container.DeviceRequest{devices}
	}
	return resources
}
