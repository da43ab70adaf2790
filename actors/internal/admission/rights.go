package admission

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

const (
	firstUnprivilegedPort = 1024
	maxUserMounts         = 64

	needsNamespace = "needs a user namespace, and this task can't have one (an admin's `berth doctor` tells of the node)"
)

// A rule decides whether someone who is not an admin may set a field as the spec does.
type rule func(caller messages.Identity, spec *berthv1.TaskSpec) error

// rules has an entry for every field of a TaskSpec and of the messages in it.
// A field that has none is refused.
var rules = map[string]rule{
	"image": anyone, "pull": anyone, "command": anyone, "name": anyone, "env": anyone, "working_dir": anyone,
	"entrypoint": anyone, "entrypoint.args": anyone, "init": anyone, "tty": anyone, "stdin": anyone, "stop_timeout": anyone,
	"stop_signal": anyone, "warn_signal": anyone, "warn_signal.signal": anyone, "warn_signal.before": anyone,
	"requeue_at_limit": anyone, "requeue_at_limit.max_times": anyone, "notify": anyone,
	"rows": anyone, "columns": anyone,
	"cpus": anyone, "memory_bytes": anyone, "shm_bytes": anyone, "no_wait": anyone, "auto_remove": anyone,
	"gpus": anyone, "gpus.count": anyone, "gpus.all": anyone, "gpus.devices": anyone, "gpus.mig_profile": anyone,
	"gpus.model": anyone, "gpus.min_memory_bytes": anyone, "gpus.share": anyone,
	"restart": anyone, "restart.mode": anyone, "restart.max_restarts": anyone,
	"array": anyone, "array.first": anyone, "array.last": anyone, "array.limit": anyone,
	"array.ranges": anyone, "array.ranges.first": anyone, "array.ranges.last": anyone, "array.ranges.step": anyone,
	"health_check": anyone, "health_check.command": anyone, "health_check.interval": anyone,
	"health_check.timeout": anyone, "health_check.start_period": anyone, "health_check.retries": anyone,
	"health_check.url": anyone, "health_check.kill": anyone, "health_check.args": anyone, "hostname": anyone,
	"cpu_limit": anyone, "memory_limit_bytes": anyone, "kill_at_limit": anyone, "env_from": anyone, "annotations": anyone,
	"sandbox_path": anyone, "start_in_sandbox": anyone, "share_parent": anyone,
	// Both act with the caller's own rights.
	"no_image": anyone, "output": anyone,
	// Each of its tasks is checked as a task.
	"group": anyone,
	// The policy, or the other task's owner, is checked at admission.
	"role": anyone, "priority": anyone, "time_limit": anyone, "preemptible": anyone, "after": anyone, "parent": anyone,
	"node": anyone, "reschedule": anyone, "nodes": anyone,

	"privileged": adminsOnly("--privileged"),
	"cap_add":    adminsOnly("--cap-add"),
	// The executor checks each as the caller.
	"devices": devicesInDev, "devices.host_path": anyone, "devices.path": anyone, "devices.permissions": anyone,
	"pids_limit": somePidsLimit,
	"user":       ownUser, "group_add": ownGroups, "work_user": onlyRootInside("--work-user"),
	// The engine copies no account into a read-only container, so the runtime shim makes it so.
	"read_only": onlyRootInside("--read-only"),
	"network":   ownNetwork, "ipc": commonIPC,
	"network_aliases": anyone, "extra_hosts": anyone, "dns": anyone, "platform": anyone, "cpuset_cpus": anyone,
	// checkSpec refuses berth's own to everyone.
	"labels": anyone,
	"ports":  highPorts, "ports.host_ip": anyone, "ports.host_port": anyone, "ports.container_port": anyone, "ports.protocol": anyone,
	"publish_all": anyone,
	"ulimits":     usualLimits, "ulimits.name": anyone, "ulimits.soft": anyone, "ulimits.hard": anyone,
	// The executor opens each source as the caller.
	"mounts": plainMounts, "mounts.source": anyone, "mounts.target": anyone, "mounts.read_only": anyone,
	"mounts.type": anyone, "mounts.options": anyone, "mounts.rslave": anyone,
	// The fetcher is a process of the caller's.
	"uris": anyone, "uris.value": anyone, "uris.extract": anyone, "uris.executable": anyone, "uris.output_file": anyone,
}

// checkRights refuses, by name, whatever would give the caller more than they have.
func checkRights(caller messages.Identity, spec *berthv1.TaskSpec) error {
	if caller.Admin {
		return nil
	}
	set := map[string]bool{}
	collectFields(spec.ProtoReflect(), "", set)
	for _, field := range slices.Sorted(maps.Keys(set)) {
		allow, decided := rules[field]
		if !decided {
			allow = adminsOnly("the field " + field)
		}
		if err := allow(caller, spec); err != nil {
			return err
		}
	}
	return nil
}

func collectFields(message protoreflect.Message, prefix string, set map[string]bool) {
	if len(message.GetUnknown()) > 0 {
		// A later berth might understand it, and would find it in the record.
		set[prefix+"(unknown to this daemon)"] = true
	}
	for field, value := range message.Range {
		name := prefix + string(field.Name())
		set[name] = true
		switch {
		case !hasOwnFields(field):
		case field.IsList():
			for i := range value.List().Len() {
				collectFields(value.List().Get(i).Message(), name+".", set)
			}
		default:
			collectFields(value.Message(), name+".", set)
		}
	}
}

func hasOwnFields(field protoreflect.FieldDescriptor) bool {
	return field.Message() != nil && !field.IsMap() && field.Message() != field.ContainingMessage() &&
		field.Message().ParentFile().Package() == field.ParentFile().Package()
}

func anyone(messages.Identity, *berthv1.TaskSpec) error { return nil }

func adminsOnly(what string) rule {
	return func(messages.Identity, *berthv1.TaskSpec) error {
		return fmt.Errorf("%s is for admins only, since it can give root on the node; drop it, or ask an admin", what)
	}
}

func somePidsLimit(_ messages.Identity, spec *berthv1.TaskSpec) error {
	if spec.GetPidsLimit() < 0 {
		return errors.New("--pids-limit -1 is for admins only, since such a task could use up the node's processes; give a number")
	}
	return nil
}

func ownUser(caller messages.Identity, spec *berthv1.TaskSpec) error {
	if spec.GetNoImage() && !caller.Is(spec.GetUser()) {
		return fmt.Errorf("--user %.80q needs a container, and a task with --no-image runs as you; drop one of the two", spec.GetUser())
	}
	if !caller.RootInside(spec) && !caller.Is(spec.GetUser()) {
		return fmt.Errorf("--user %.80q %s, so it runs as you (%d:%d); drop it", spec.GetUser(), needsNamespace, caller.UID, caller.GID)
	}
	return nil
}

func onlyRootInside(flag string) rule {
	return func(caller messages.Identity, spec *berthv1.TaskSpec) error {
		if !caller.RootInside(spec) {
			return fmt.Errorf("%s %s; drop it", flag, needsNamespace)
		}
		return nil
	}
}

func ownGroups(caller messages.Identity, spec *berthv1.TaskSpec) error {
	for _, group := range spec.GetGroupAdd() {
		if _, member := caller.Group(group); !member && spec.GetNoImage() {
			return fmt.Errorf("--group-add %.80q needs a container, and a task with --no-image has your own groups; drop one of the two", group)
		} else if !member && !caller.RootInside(spec) {
			return fmt.Errorf("--group-add %.80q, which is not a group of yours, %s; drop it", group, needsNamespace)
		}
	}
	return nil
}

// ownNetwork allows the host's, which the caller can use from a shell. Any name is looked up among their own.
func ownNetwork(_ messages.Identity, spec *berthv1.TaskSpec) error {
	if messages.CheckName(spec.GetNetwork()) != nil {
		return fmt.Errorf("--network %.80q is for admins only; use a network of yours, host or none, or --parent to join a task of yours", spec.GetNetwork())
	}
	return nil
}

// devicesInDev keeps the runtime, which makes each node as root, out of every mount and away from the nodes that it uses itself.
func devicesInDev(_ messages.Identity, spec *berthv1.TaskSpec) error {
	for _, device := range spec.GetDevices() {
		inside := path.Clean(cmp.Or(device.GetPath(), device.GetHostPath()))
		name, inDev := strings.CutPrefix(inside, "/dev/")
		if top, _, _ := strings.Cut(name, "/"); !inDev || slices.Contains(strings.Fields("berth console core fd mqueue null ptmx pts shm stderr stdin stdout"), top) {
			return fmt.Errorf("--device at %.300q is for admins only; give it a name of its own in /dev", inside)
		}
	}
	return nil
}

func commonIPC(_ messages.Identity, spec *berthv1.TaskSpec) error {
	if !slices.Contains([]string{"private", "shareable", "host", "none"}, spec.GetIpc()) {
		return fmt.Errorf("--ipc %.80q is for admins only; use private, shareable, host or none", spec.GetIpc())
	}
	return nil
}

func highPorts(_ messages.Identity, spec *berthv1.TaskSpec) error {
	for _, port := range spec.GetPorts() {
		if host := port.GetHostPort(); host != 0 && host < firstUnprivilegedPort {
			return fmt.Errorf("--publish of the node's port %d is for admins only; choose one from %d up", host, firstUnprivilegedPort)
		}
	}
	return nil
}

// ulimitCeilings are what a container has anyway, but for memlock, which CUDA
// and RDMA need. Any other limit, such as rtprio or nice, can only be set to 0.
var ulimitCeilings = map[string]uint64{
	"core": math.MaxUint64, "cpu": math.MaxUint64, "data": math.MaxUint64, "fsize": math.MaxUint64,
	"locks": math.MaxUint64, "memlock": math.MaxUint64, "nproc": math.MaxUint64, "rss": math.MaxUint64,
	"rttime": math.MaxUint64, "stack": math.MaxUint64,
	"nofile": 1 << 20, "msgqueue": 819200, "sigpending": 4096,
}

func usualLimits(_ messages.Identity, spec *berthv1.TaskSpec) error {
	for _, limit := range spec.GetUlimits() {
		// As for the kernel, -1 is the largest number.
		if ceiling := ulimitCeilings[limit.GetName()]; max(uint64(limit.GetSoft()), uint64(limit.GetHard())) > ceiling {
			return fmt.Errorf("--ulimit %.40s above %d is for admins only; lower it", limit.GetName(), ceiling)
		}
	}
	return nil
}

var tmpfsOptions = []string{
	"", "size", "mode", "nr_inodes", "nr_blocks", "uid", "gid",
	"ro", "rw", "exec", "noexec", "nosuid", "nodev", "noatime", "relatime",
}

func plainMounts(_ messages.Identity, spec *berthv1.TaskSpec) error {
	if len(spec.GetMounts()) > maxUserMounts {
		return fmt.Errorf("more than %d mounts are for admins only; mount a folder that holds several", maxUserMounts)
	}
	for _, mount := range spec.GetMounts() {
		if !slices.Contains([]string{"", "bind", "volume", "tmpfs", berthv1.MountSandbox, berthv1.MountParentSandbox}, mount.GetType()) {
			return fmt.Errorf("--mount type=%.40q is for admins only; use bind, volume or tmpfs", mount.GetType())
		}
		if mount.GetType() != "tmpfs" && mount.GetOptions() != "" {
			return errors.New("options for a volume or a bind mount are for admins only; drop them")
		}
		for option := range strings.SplitSeq(mount.GetOptions(), ",") {
			if name, _, _ := strings.Cut(option, "="); !slices.Contains(tmpfsOptions, name) {
				return fmt.Errorf("the --tmpfs option %.40q is for admins only; drop it", option)
			}
		}
	}
	return nil
}
