package docker

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/berth/berth/containerizer/runflags"
	"github.com/berth/berth/messages/berthv1"
)

const (
	// flagLabels begins the labels that stand for flags. They are kept as annotations.
	flagLabels = "berth."
	// stdinStays is the annotation of a container whose stdin outlasts an attached client's.
	stdinStays = "docker.stdin-stays"
	// logDriver is the one from which docker-py will read.
	logDriver = "json-file"
)

// A createRequest has every field that berth takes.
type createRequest struct {
	Image, Hostname, User, WorkingDir, StopSignal string
	Cmd, Entrypoint                               words
	Env                                           []string
	Labels                                        map[string]string
	Tty, OpenStdin, StdinOnce, NetworkDisabled    bool
	ExposedPorts, Volumes                         map[string]struct{}
	StopTimeout                                   *int32
	Healthcheck                                   *healthConfig
	HostConfig                                    hostConfig
	NetworkingConfig                              struct {
		EndpointsConfig map[string]struct{ Aliases []string }
	}
	// These concern only the client, or Windows.
	AttachStdin, AttachStdout, AttachStderr, ArgsEscaped bool
}

type hostConfig struct {
	NetworkMode, IpcMode, CpusetCpus, Runtime               string
	AutoRemove, Privileged, PublishAllPorts, ReadonlyRootfs bool
	NanoCpus, Memory, ShmSize, PidsLimit                    int64
	Binds, CapAdd, DNS, ExtraHosts, GroupAdd                []string
	Init                                                    *bool
	ConsoleSize                                             [2]uint32
	Tmpfs                                                   map[string]string
	Mounts                                                  []mountConfig
	PortBindings                                            map[string][]portBinding
	DeviceRequests                                          []deviceRequest
	Devices                                                 []deviceConfig
	Ulimits                                                 []ulimit
	RestartPolicy                                           restartPolicy
	// berth keeps and rotates the log itself.
	LogConfig struct {
		Type   string
		Config map[string]string
	}
	// The client writes it.
	ContainerIDFile string
}

type (
	portBinding struct {
		HostIP   string `json:"HostIp"`
		HostPort string
	}
	deviceConfig struct{ PathOnHost, PathInContainer, CgroupPermissions string }
	ulimit       struct {
		Name       string
		Soft, Hard int64
	}
	restartPolicy struct {
		Name              string
		MaximumRetryCount int32
	}
	healthConfig struct {
		Test                           []string
		Interval, Timeout, StartPeriod time.Duration
		Retries                        int32
	}
)

func (c *call) create() error {
	var request createRequest
	if err := cmp.Or(c.only("name platform"), c.decode(&request)); err != nil {
		return err
	}
	found, image, err := c.image(request.Image) // The client pulls one that is missing.
	if err != nil {
		return err
	}
	spec, err := request.spec(image, c.caller.Name)
	if err != nil {
		return invalid("%v", err)
	}
	spec.Name, spec.Platform = strings.TrimPrefix(c.query.Get("name"), "/"), c.query.Get("platform")
	if spec.Network, err = c.networkName(spec.GetNetwork()); err != nil {
		return err
	}
	// A client that leaves now may yet find its container by name.
	launched, err := c.API.Launch(c.ctx, &berthv1.LaunchRequest{Spec: spec, Create: true, ImageId: found.GetImage().GetId()})
	if err != nil {
		return err
	}
	task := launched.GetTask()
	if err := c.patiently(func() (err error) { task, err = c.watch(task, nil); return err }); err != nil {
		return err
	}
	if task.GetState() != berthv1.TaskCreated {
		return errors.New(task.GetReason())
	}
	return c.reply(http.StatusCreated, object{"Id": task.GetId(), "Warnings": []string{}})
}

// spec describes the task, for the user of that name.
func (r *createRequest) spec(image imageConfig, user string) (*berthv1.TaskSpec, error) {
	flags, err := r.flags(image)
	if err != nil {
		return nil, err
	}
	spec, err := runflags.Parse(flags)
	if err != nil {
		return nil, err
	}
	host := r.HostConfig
	spec.Image, spec.Pull, spec.Command, spec.Hostname, spec.User, spec.WorkingDir = r.Image, "never", r.Cmd, r.Hostname, r.User, r.WorkingDir
	spec.Tty, spec.Stdin, spec.Rows, spec.Columns = r.Tty, r.OpenStdin, host.ConsoleSize[0], host.ConsoleSize[1]
	spec.Cpus, spec.MemoryBytes, spec.ShmBytes, spec.PidsLimit = float64(host.NanoCpus)/1e9, host.Memory, host.ShmSize, host.PidsLimit
	spec.AutoRemove, spec.Privileged, spec.PublishAll, spec.ReadOnly = host.AutoRemove, host.Privileged, host.PublishAllPorts, host.ReadonlyRootfs
	spec.Ipc, spec.CpusetCpus, spec.Init, spec.CapAdd, spec.Dns, spec.GroupAdd = host.IpcMode, host.CpusetCpus, host.Init, host.CapAdd, host.DNS, host.GroupAdd
	spec.Ulimits = each(host.Ulimits, func(u ulimit) *berthv1.Ulimit { return &berthv1.Ulimit{Name: u.Name, Soft: u.Soft, Hard: u.Hard} })
	maps.Copy(spec.Env, variables(r.Env))
	if policy := host.RestartPolicy; policy.Name != "" && policy.Name != berthv1.RestartNo {
		spec.Restart = &berthv1.RestartPolicy{Mode: policy.Name, MaxRestarts: policy.MaximumRetryCount}
	}
	if r.Entrypoint != nil {
		spec.Entrypoint = new(berthv1.Entrypoint)
		if !slices.Equal(r.Entrypoint, words{""}) {
			spec.Entrypoint.Args = r.Entrypoint
		}
	}
	r.label(spec, image)
	spec.WorkUser = r.remoteUser(spec.GetLabels(), user)
	return spec, cmp.Or(r.join(spec), r.checkHealth(spec, image), r.mount(spec, image), host.checkLogging())
}

// flags has what needs parsing, in the form in which `berth run` takes it.
func (r *createRequest) flags(image imageConfig) ([]string, error) {
	flags, err := r.gpuFlags(image)
	add := func(name string, values ...string) {
		for _, value := range values {
			if value != "" {
				flags = append(flags, "--"+name+"="+value)
			}
		}
	}
	for name, value := range r.Labels {
		switch flag, own := strings.CutPrefix(name, flagLabels); {
		case flag == "role" && own, flag == "time-limit" && own:
			add(flag, value)
		case own && flag != "gpus" && value != image.Labels[name]:
			return nil, fmt.Errorf("there is no label %.80q; use berth.gpus, berth.role or berth.time-limit", name)
		}
	}
	host := r.HostConfig
	add("volume", host.Binds...)
	add("add-host", host.ExtraHosts...)
	add("stop-signal", r.StopSignal)
	if r.StopTimeout != nil {
		add("stop-timeout", fmt.Sprint(*r.StopTimeout))
	}
	for _, port := range slices.Sorted(maps.Keys(host.PortBindings)) {
		for _, binding := range host.PortBindings[port] {
			add("publish", net.JoinHostPort(binding.HostIP, binding.HostPort)+":"+port)
		}
	}
	for _, port := range slices.Sorted(maps.Keys(r.ExposedPorts)) {
		if _, known := image.ExposedPorts[port]; host.PublishAllPorts && !known && len(host.PortBindings[port]) == 0 {
			add("publish", port)
		}
	}
	for _, device := range host.Devices {
		if !strings.HasPrefix(device.PathOnHost, cdiPrefix) {
			add("device", device.PathOnHost+":"+cmp.Or(device.PathInContainer, device.PathOnHost)+":"+cmp.Or(device.CgroupPermissions, "rwm"))
		}
	}
	return flags, err
}

// label gives the task its image's labels too, as the engine would.
func (r *createRequest) label(spec *berthv1.TaskSpec, image imageConfig) {
	isFlag := func(name, _ string) bool { return strings.HasPrefix(name, flagLabels) }
	maps.Copy(spec.Labels, image.Labels)
	maps.Copy(spec.Labels, r.Labels)
	maps.DeleteFunc(spec.Labels, isFlag)
	spec.Annotations = map[string]string{}
	for name, value := range r.Labels {
		if isFlag(name, value) {
			spec.Annotations[name] = value
		}
	}
	if r.OpenStdin && !r.StdinOnce {
		spec.Annotations[stdinStays] = "true"
	}
	if project := r.project(); project != "" && spec.GetGpus() != nil {
		spec.Annotations[projectAnnotation] = project
	}
}

func (r *createRequest) join(spec *berthv1.TaskSpec) error {
	endpoints := r.NetworkingConfig.EndpointsConfig
	if len(endpoints) > 1 {
		return errors.New("berth cannot honour a second network in NetworkingConfig.EndpointsConfig; put the container on one")
	}
	spec.Network = r.HostConfig.NetworkMode
	for name, endpoint := range endpoints {
		if spec.NetworkAliases = endpoint.Aliases; spec.GetNetwork() == "" || spec.GetNetwork() == "default" {
			spec.Network = name
		}
	}
	if r.NetworkDisabled {
		spec.Network = "none"
	} else if spec.GetNetwork() == "default" {
		spec.Network = ""
	}
	return nil
}

// checkHealth turns on the image's own check too, which berth otherwise leaves off.
func (r *createRequest) checkHealth(spec *berthv1.TaskSpec, image imageConfig) error {
	wanted := cmp.Or(r.Healthcheck, new(healthConfig))
	check, test := &berthv1.HealthCheck{
		Interval: durationpb.New(wanted.Interval), Timeout: durationpb.New(wanted.Timeout), StartPeriod: durationpb.New(wanted.StartPeriod), Retries: wanted.Retries,
	}, wanted.Test
	if len(test) == 0 && image.Healthcheck != nil {
		test = image.Healthcheck.Test
	}
	switch {
	case len(test) == 0 || test[0] == "NONE":
		return nil
	case test[0] == "CMD" && len(test) > 1:
		check.Args = test[1:]
	case test[0] == "CMD-SHELL" && len(test) > 1:
		check.Command = test[1]
	default:
		return errors.New(`Healthcheck.Test must be NONE, or CMD or CMD-SHELL and a command`)
	}
	spec.HealthCheck = check
	return nil
}

func (h hostConfig) checkLogging() error {
	if !slices.Contains([]string{"", logDriver, "local"}, h.LogConfig.Type) {
		return refuse("HostConfig.LogConfig.Type")
	}
	for name := range h.LogConfig.Config {
		if name != "max-size" && name != "max-file" {
			return refuse("HostConfig.LogConfig.Config." + name)
		}
	}
	return nil
}
