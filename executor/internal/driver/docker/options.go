package docker

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/network"
	"github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/berth/berth/executor/internal/engine"
	"github.com/berth/berth/executor/internal/userns"
	"github.com/berth/berth/messages/berthv1"
)

// unlimited is a ulimit's "no limit".
const unlimited = -1

func (d *dockerDriver) entrypoint() []string {
	entrypoint := d.Spec.GetEntrypoint()
	if entrypoint != nil && len(entrypoint.GetArgs()) == 0 {
		return []string{""} // The engine's way to clear the image's.
	}
	return entrypoint.GetArgs()
}

// healthCheck leaves an image's own check off unless the task asks for one.
// Each probe takes three of the few events that the engine remembers.
func (d *dockerDriver) healthCheck() *container.HealthConfig {
	check := d.Spec.GetHealthCheck()
	if check == nil || check.GetUrl() != "" {
		return &container.HealthConfig{Test: []string{"NONE"}}
	}
	config := &container.HealthConfig{
		Interval:    check.GetInterval().AsDuration(),
		Timeout:     check.GetTimeout().AsDuration(),
		StartPeriod: check.GetStartPeriod().AsDuration(),
		Retries:     int(check.GetRetries()),
	}
	if command := check.GetCommand(); command != "" {
		config.Test = []string{"CMD-SHELL", command}
	} else if args := check.GetArgs(); len(args) > 0 {
		config.Test = append([]string{"CMD"}, args...)
	}
	return config
}

// stopSignal is empty for the image's.
func (d *dockerDriver) stopSignal() string {
	if d.Spec.GetStopSignal() == 0 {
		return ""
	}
	return strconv.Itoa(int(d.Spec.GetStopSignal()))
}

// stopTimeout is for a stop by the engine itself, as at its shutdown.
func (d *dockerDriver) stopTimeout() *int {
	if d.Spec.GetStopTimeout() == nil {
		return nil
	}
	return new(int(math.Ceil(d.Spec.GetStopTimeout().AsDuration().Seconds())))
}

func (d *dockerDriver) network() container.NetworkMode {
	if d.ParentDockerID != "" {
		return container.NetworkMode("container:" + d.ParentDockerID)
	}
	return container.NetworkMode(d.Spec.GetNetwork())
}

// endpoints gives the task its names, on a network that has names.
func (d *dockerDriver) endpoints() *network.NetworkingConfig {
	mode := d.network()
	if mode == "" || !mode.IsUserDefined() {
		return nil
	}
	aliases := d.Spec.GetNetworkAliases()
	if name := d.Spec.GetName(); name != "" {
		aliases = append([]string{name}, aliases...)
	}
	return &network.NetworkingConfig{EndpointsConfig: map[string]*network.EndpointSettings{string(mode): {Aliases: aliases}}}
}

func bindOptions(m *berthv1.Mount) *mount.BindOptions {
	if m.GetRslave() {
		return &mount.BindOptions{Propagation: mount.PropagationRSlave}
	}
	return nil
}

func (d *dockerDriver) processes() container.PidMode {
	if d.Spec.GetShareParent() {
		return container.PidMode("container:" + d.ParentDockerID)
	}
	return ""
}

// ulimits lifts the limit on locked memory, which NCCL and RDMA need, unless
// the task sets one. An engine that may not lift it would fail the start, so
// the task then gets the engine's own; capped says that it had asked for more.
func (d *dockerDriver) ulimits(canRaise bool) (limits []*container.Ulimit, capped bool) {
	for _, limit := range d.Spec.GetUlimits() {
		limits = append(limits, &container.Ulimit{Name: limit.GetName(), Soft: limit.GetSoft(), Hard: limit.GetHard()})
	}
	memlock := slices.IndexFunc(limits, func(limit *container.Ulimit) bool { return limit.Name == "memlock" })
	switch {
	case memlock < 0 && canRaise:
		return append(limits, &container.Ulimit{Name: "memlock", Soft: unlimited, Hard: unlimited}), false
	case memlock >= 0 && !canRaise && limits[memlock].Soft == unlimited:
		return slices.Delete(limits, memlock, memlock+1), true
	}
	return limits, false
}

// confine makes the container its owner's, and no more. The daemon has already
// put sources that can't be swapped in place of the spec's.
func (d *dockerDriver) confine(config *container.Config, host *container.HostConfig) {
	if d.Owner == nil {
		return
	}
	for i, m := range host.Mounts {
		if m.Type == mount.TypeBind && m.ReadOnly {
			// What is mounted inside a read-only mount keeps its own mode.
			host.Mounts[i].BindOptions = cmp.Or(m.BindOptions, new(mount.BindOptions))
			host.Mounts[i].BindOptions.ReadOnlyNonRecursive = true
		}
	}
	host.Privileged, host.CapAdd = false, nil
	if d.Namespace != nil {
		var ns userns.Namespace
		_ = json.Unmarshal(d.Namespace, &ns) // The runtime shim refuses an empty one.
		engine.Enclose(host, &ns)
		return
	}
	gid := d.Owner.GID
	_, group, _ := strings.Cut(d.Spec.GetUser(), ":")
	if chosen, member := d.Owner.Group(group); member {
		gid = chosen
	}
	// With a group named, the engine adds none from the image.
	config.User = fmt.Sprintf("%d:%d", d.Owner.UID, gid)
	host.GroupAdd = nil
	for _, gid := range d.Owner.Groups {
		host.GroupAdd = append(host.GroupAdd, strconv.FormatUint(uint64(gid), 10))
	}
	host.CapDrop, host.SecurityOpt = []string{"ALL"}, append(host.SecurityOpt, "no-new-privileges")
	for target, options := range host.Tmpfs {
		// It takes the mode of the folder that it covers. The task's own options win.
		host.Tmpfs[target] = strings.TrimSuffix(fmt.Sprintf("uid=%d,gid=%d,%s", d.Owner.UID, gid, options), ",")
	}
}

// numaCalls place a process's own memory, as NCCL does. Docker's profile allows
// them only with CAP_SYS_NICE, which would also let a task raise its priority.
var numaCalls = []string{"get_mempolicy", "set_mempolicy", "mbind"}

// numaProfile is Docker's default one, with numaCalls.
var numaProfile = sync.OnceValue(func() string {
	profile := seccomp.DefaultProfile()
	profile.Syscalls = append(profile.Syscalls, &seccomp.Syscall{LinuxSyscall: specs.LinuxSyscall{Names: numaCalls, Action: specs.ActAllow}})
	text, _ := json.Marshal(profile) // It is plain data.
	return string(text)
})

// allowNUMA leaves alone a privileged container, which has no filter.
func (d *dockerDriver) allowNUMA(host *container.HostConfig) {
	if d.Edits.AllowNUMA && !host.Privileged {
		host.SecurityOpt = append(host.SecurityOpt, "seccomp="+numaProfile())
	}
}
