package actors

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"path"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/berth/berth/messages/berthv1"
)

var hostnamePattern = bounded{regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]*$`), 64}

// checkMesos covers the fields that only Mesos's descriptions set.
func checkMesos(spec *berthv1.TaskSpec) error {
	own := spec.GetMesos()
	switch hostname := spec.GetHostname(); {
	case hostname != "" && !hostnamePattern.MatchString(hostname):
		return fmt.Errorf("%.80q is not a hostname; use up to 64 letters, digits, '_', '.' and '-'", hostname)
	case hostname != "" && spec.GetParent() != "":
		return errors.New("a nested task has its parent's hostname; drop its own")
	case own.GetSession() && spec.GetParent() == "":
		return errors.New("a debug session needs a parent; name one")
	}
	return cmp.Or(checkLimits(&berthv1.TaskSpec{Cpus: own.GetCpuLimit(), MemoryBytes: own.GetMemoryLimitBytes()}), checkProbe(spec.GetHealthCheck()))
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

// plainMount returns a Mesos task's mount in a form that any task's checks apply to.
func plainMount(spec *berthv1.TaskSpec, mount *berthv1.Mount) (*berthv1.Mount, error) {
	if spec.GetMesos() == nil {
		return mount, nil
	}
	plain := &berthv1.Mount{Type: mount.GetType(), Source: mount.GetSource(), Target: mount.GetTarget(), Options: mount.GetOptions()}
	if target := mount.GetTarget(); !path.IsAbs(target) {
		if !filepath.IsLocal(target) || path.Clean(target) == "." {
			return nil, fmt.Errorf("cannot mount at %.300q; give an absolute path, or one within the sandbox", target)
		}
		plain.Target = path.Join("/$MESOS_SANDBOX", target)
	}
	switch kind := mount.GetType(); {
	case kind != berthv1.MountSandbox && kind != berthv1.MountParentSandbox:
	case kind == berthv1.MountParentSandbox && spec.GetParent() == "":
		return nil, fmt.Errorf("cannot mount %.300q from the parent's sandbox, since the task has no parent; put it in a group", mount.GetSource())
	case !filepath.IsLocal(mount.GetSource()):
		return nil, fmt.Errorf("cannot mount %.300q; give a path within the sandbox", mount.GetSource())
	default:
		plain.Type, plain.Source = "bind", "/"+mount.GetSource()
	}
	return plain, nil
}
