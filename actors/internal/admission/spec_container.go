package admission

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

const (
	maxMounts, maxDevices, maxLabels, maxGroups = 256, 256, 256, 256
	maxHostnameBytes                            = 64
	maxPorts                                    = 1024
	maxStopTimeout                              = 24 * time.Hour
	minHealthPeriod, maxHealthPeriod            = 100 * time.Millisecond, 24 * time.Hour
	maxHealthRetries                            = 10_000
	// ownLabels begins the labels by which berth knows its containers.
	ownLabels = "berth."
)

var (
	// accountPattern is a user or a group, by name or number.
	accountPattern    = bounded{regexp.MustCompile(`^[^:\s\x00]+$`), 256}
	capabilityPattern = bounded{regexp.MustCompile(`^[A-Za-z_]{3,}$`), 40}
	cpusetPattern     = bounded{regexp.MustCompile(`^\d\d?\d?\d?([-,]\d\d?\d?\d?)*$`), 1024}
	tmpfsPattern      = bounded{regexp.MustCompile(`^[a-zA-Z0-9_=,:%.-]*$`), 256}
	// gpuNodePattern matches the NVIDIA driver's nodes, under any folder and by number.
	gpuNodePattern = regexp.MustCompile(`/(nvidia(\d+|ctl|-uvm|-uvm-tools|-modeset|-caps|-cap\d+)|char/195:\d+)$`)

	ulimitNames = strings.Fields("core cpu data fsize locks memlock msgqueue nice nofile nproc rss rtprio rttime sigpending stack")
)

// A bounded pattern has its length checked apart. A counted repeat is compiled
// once for each count, which every command and executor would pay for at its start.
type bounded struct {
	pattern  *regexp.Regexp
	maxBytes int
}

func (b bounded) MatchString(text string) bool {
	return len(text) <= b.maxBytes && b.pattern.MatchString(text)
}

// checkContainer covers the options that berth only hands to the engine.
func checkContainer(spec *berthv1.TaskSpec) error {
	switch ipc, pull, shm, hostname := spec.GetIpc(), spec.GetPull(), spec.GetShmBytes(), spec.GetHostname(); {
	case hostname != "" && !messages.IsName(hostname, maxHostnameBytes):
		return fmt.Errorf("%.80q is not a hostname; use up to 64 letters, digits, '_', '.' and '-'", hostname)
	case hostname != "" && spec.GetParent() != "":
		return errors.New("a nested task has its parent's hostname; drop its own")
	case spec.GetCpusetCpus() != "" && !cpusetPattern.MatchString(spec.GetCpusetCpus()):
		return fmt.Errorf("--cpuset-cpus %.80q is not a list of cores; write it as in 0-3,8", spec.GetCpusetCpus())
	case !slices.Contains([]string{"", "private", "shareable", "none", "host"}, ipc):
		return fmt.Errorf("--ipc %.40q is not supported; use private, shareable, none or host", ipc)
	case !slices.Contains([]string{"", "missing", "always", "never"}, pull):
		return fmt.Errorf("--pull %.40q is not a pull policy; use missing, always or never", pull)
	case max(spec.GetRows(), spec.GetColumns()) > math.MaxUint16:
		return fmt.Errorf("the terminal is too large; give at most %d rows and columns", math.MaxUint16)
	case shm < 0 || shm > maxMemoryBytes:
		return fmt.Errorf("--shm-size of %d bytes is out of range; give a size such as 8g", shm)
	}
	return cmp.Or(checkMounts(spec), checkPorts(spec), checkNames(spec), messages.CheckPlatform(spec.GetPlatform()), checkAccounts(spec), checkUlimits(spec.GetUlimits()),
		checkCapabilities(spec.GetCapAdd()), checkDevices(spec.GetDevices()), checkLabels(spec.GetLabels()),
		checkCount("annotations", len(spec.GetAnnotations()), maxLabels),
		checkHealth(spec.GetHealthCheck()), checkProbe(spec.GetHealthCheck()), checkDuration("--stop-timeout", spec.GetStopTimeout(), 0, maxStopTimeout))
}

func checkCount(what string, count, limit int) error {
	if count > limit {
		return fmt.Errorf("the task has %d %s, and the limit is %d; drop some", count, what, limit)
	}
	return nil
}

func checkMounts(spec *berthv1.TaskSpec) error {
	targets := map[string]bool{}
	for _, given := range spec.GetMounts() {
		mount, err := plainMount(spec, given)
		if err != nil {
			return err
		}
		target := path.Clean(mount.GetTarget())
		switch {
		case !path.IsAbs(target) || target == "/" || hasNUL(target):
			return fmt.Errorf("cannot mount at %.300q; give an absolute path other than /", mount.GetTarget())
		case given.GetRslave() && !path.IsAbs(given.GetSource()):
			return fmt.Errorf("the mount at %.300q is not of a path on the node; drop rslave", target)
		case targets[target]:
			return fmt.Errorf("two mounts are at %.300q; drop one", target)
		}
		targets[target] = true
		if err := checkMountSource(mount); err != nil {
			return err
		}
	}
	return checkCount("mounts", len(spec.GetMounts()), maxMounts)
}

func checkMountSource(mount *berthv1.Mount) error {
	switch kind, source, options := mount.GetType(), mount.GetSource(), mount.GetOptions(); {
	case !slices.Contains([]string{"", "bind", "volume", "tmpfs"}, kind):
		return fmt.Errorf("%.40q is not a type of mount; use bind, volume or tmpfs", kind)
	case hasNUL(source) || source != "" && !path.IsAbs(source) && messages.CheckName(source) != nil:
		return fmt.Errorf("cannot mount %.300q; give an absolute path or a volume's name", source)
	case kind == "bind" && !path.IsAbs(source):
		return fmt.Errorf("cannot bind %.300q; give an absolute path as the source", source)
	case kind == "volume" && path.IsAbs(source):
		return fmt.Errorf("%.300q is a path, not a volume's name; use type=bind", source)
	case kind == "tmpfs" && source != "":
		return fmt.Errorf("the tmpfs at %.300q has a source; drop it", mount.GetTarget())
	case kind != "tmpfs" && options != "":
		return fmt.Errorf("the mount at %.300q has options, which only a tmpfs takes; drop them", mount.GetTarget())
	case !tmpfsPattern.MatchString(options):
		return fmt.Errorf("%.300q are not options for a tmpfs; write them as in size=1g,exec", options)
	}
	return nil
}

func checkPorts(spec *berthv1.TaskSpec) error {
	ports, network := spec.GetPorts(), spec.GetNetwork()
	if err := checkCount("ports", len(ports), maxPorts); err != nil {
		return err
	}
	if (len(ports) > 0 || spec.GetPublishAll()) && (network == "host" || network == "none" || strings.HasPrefix(network, "container:")) {
		return fmt.Errorf("no port can be published with --network %.80q; drop -p or --network", network)
	}
	for i, port := range ports {
		_, addressErr := netip.ParseAddr(port.GetHostIp())
		switch inside, outside := port.GetContainerPort(), port.GetHostPort(); {
		case inside == 0 || inside > math.MaxUint16 || outside > math.MaxUint16:
			return fmt.Errorf("cannot publish %d:%d; give ports from 1 to %d", outside, inside, math.MaxUint16)
		case !slices.Contains([]string{"", "tcp", "udp", "sctp"}, port.GetProtocol()):
			return fmt.Errorf("%.40q is not a port's protocol; use tcp, udp or sctp", port.GetProtocol())
		case port.GetHostIp() != "" && (addressErr != nil || strings.Contains(port.GetHostIp(), "%")):
			return fmt.Errorf("cannot publish on %.80q; give an IP address, such as 127.0.0.1", port.GetHostIp())
		case slices.ContainsFunc(ports[:i], port.Clashes):
			return fmt.Errorf("port %d of the node is published twice, on addresses that overlap; drop one", outside)
		}
	}
	return nil
}

func checkAccounts(spec *berthv1.TaskSpec) error {
	for flag, account := range map[string]string{"--user": spec.GetUser(), "--work-user": spec.GetWorkUser()} {
		user, group, hasGroup := strings.Cut(account, ":")
		if account != "" && (!accountPattern.MatchString(user) || hasGroup && !accountPattern.MatchString(group)) {
			return fmt.Errorf("%s %.300q is not a user; write it as USER or USER:GROUP, by name or number", flag, account)
		}
	}
	for _, group := range spec.GetGroupAdd() {
		if !accountPattern.MatchString(group) {
			return fmt.Errorf("--group-add %.300q is not a group; give a name or a number", group)
		}
	}
	return checkCount("added groups", len(spec.GetGroupAdd()), maxGroups)
}

func checkUlimits(limits []*berthv1.Ulimit) error {
	seen := map[string]bool{}
	for _, limit := range limits {
		switch name, soft, hard := limit.GetName(), limit.GetSoft(), limit.GetHard(); {
		case !slices.Contains(ulimitNames, name):
			return fmt.Errorf("%.40q is not a ulimit; use one of %s", name, strings.Join(ulimitNames, ", "))
		case seen[name]:
			return fmt.Errorf("--ulimit %s is given twice; drop one", name)
		case soft < -1 || hard < -1 || uint64(soft) > uint64(hard): // As in the kernel, -1 is the greatest.
			return fmt.Errorf("--ulimit %s=%d:%d is out of range; give a soft limit no greater than the hard one, or -1 for none", name, soft, hard)
		}
		seen[limit.GetName()] = true
	}
	return nil
}

// checkCapabilities leaves it to the engine to know which exist.
func checkCapabilities(names []string) error {
	for _, name := range names {
		if !capabilityPattern.MatchString(name) {
			return fmt.Errorf("--cap-add %.40q is not a capability; give a name such as SYS_PTRACE", name)
		}
	}
	return nil
}

// checkDevices refuses a GPU's node by its name alone, for a clear answer. Under
// any other name it is the kernel's filter that keeps it shut.
func checkDevices(devices []*berthv1.Device) error {
	for _, device := range devices {
		switch host, inside := device.GetHostPath(), cmp.Or(device.GetPath(), "/"); {
		case !path.IsAbs(host) || !path.IsAbs(inside) || hasNUL(host+inside):
			return fmt.Errorf("--device %.300q needs absolute paths; write it as /dev/NAME[:/dev/NAME[:rwm]]", host)
		case gpuNodePattern.MatchString(path.Clean(host)):
			return fmt.Errorf("--device %.300q belongs to the GPUs, which berth hands out itself; use --gpus instead", host)
		case len(device.GetPermissions()) > len("rwm") || strings.Trim(device.GetPermissions(), "rwm") != "":
			return fmt.Errorf("%.40q are not a device's permissions; give some of r, w and m", device.GetPermissions())
		}
	}
	return checkCount("devices", len(devices), maxDevices)
}

func checkLabels(labels map[string]string) error {
	for name := range labels {
		if name == "" {
			return errors.New("a label has no name; write it as NAME=VALUE")
		}
		if strings.HasPrefix(name, ownLabels) {
			return fmt.Errorf("the label %.140q begins with %q, as only berth's own may; rename it", name, ownLabels)
		}
	}
	return checkCount("labels", len(labels), maxLabels)
}

func checkHealth(check *berthv1.HealthCheck) error {
	if len(check.GetArgs()) > 0 && check.GetCommand()+check.GetUrl() != "" {
		return errors.New("the health check has both arguments and a command or URL; drop one")
	}
	if hasNUL(check.GetCommand()) || slices.ContainsFunc(check.GetArgs(), hasNUL) {
		return errors.New("--health-cmd contains a NUL byte; remove it")
	}
	if retries := check.GetRetries(); retries < 0 || retries > maxHealthRetries {
		return fmt.Errorf("--health-retries %d is out of range; give from 1 to %d", retries, maxHealthRetries)
	}
	return cmp.Or(checkHealthPeriod("--health-interval", check.GetInterval()), checkHealthPeriod("--health-timeout", check.GetTimeout()),
		checkHealthPeriod("--health-start-period", check.GetStartPeriod()))
}

// checkHealthPeriod passes zero, which is the engine's default.
func checkHealthPeriod(flag string, period *durationpb.Duration) error {
	if period.AsDuration() == 0 {
		return nil
	}
	return checkDuration(flag, period, minHealthPeriod, maxHealthPeriod)
}

// checkProbe keeps the executor, which makes the request, to the task's own loopback.
func checkProbe(check *berthv1.HealthCheck) error {
	if check.GetUrl() == "" {
		return nil
	}
	if check.GetCommand() != "" {
		return errors.New("the health check has both a command and a URL; drop one")
	}
	if target, err := url.Parse(check.GetUrl()); err == nil && slices.Contains([]string{"tcp", "http", "https"}, target.Scheme) {
		if address, err := netip.ParseAddrPort(target.Host); err == nil && address.Addr().IsLoopback() {
			return nil
		}
	}
	return fmt.Errorf("the health check can't try %.300q; give tcp, http or https on the loopback, as in http://127.0.0.1:8080/health", check.GetUrl())
}
