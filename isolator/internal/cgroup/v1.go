package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/berth/berth/gpu"
)

// v1 has a hierarchy for each controller, and Docker makes a container's parent
// in all of them.
type v1 struct{ mounts []string }

func openV1() (v1, error) {
	devices := filepath.Join(mountPoint, "devices")
	if _, err := os.Stat(filepath.Join(devices, "devices.deny")); err != nil {
		return v1{}, fmt.Errorf("the devices controller is not mounted at %s, so GPUs can't be isolated: mount it, or boot with cgroup v2", devices)
	}
	entries, err := os.ReadDir(mountPoint)
	if err != nil {
		return v1{}, err
	}
	var mounts []string
	for _, entry := range entries {
		// Controllers that share a mount have links to it, which this skips.
		if entry.IsDir() && entry.Name() != "devices" {
			mounts = append(mounts, filepath.Join(mountPoint, entry.Name()))
		}
	}
	return v1{mounts: append(mounts, devices)}, nil
}

func (v v1) hierarchies() []string { return v.mounts }

// restrict writes one rule for each device, since v1 can't make an exception to
// a wildcard. The kernel passes each denial down to the container's cgroup.
func (v1) restrict(path string, filter Filter) error {
	controller := cgroup1.NewDevices(mountPoint)
	folder := controller.Path(path)
	open, err := takeOpenMinors(folder)
	if err != nil {
		return err
	}
	written := map[string]bool{}
	for i, node := range slices.Concat(filter.Granted, filter.Guarded) {
		if written[number(node)] {
			continue
		}
		written[number(node)] = true
		verb, granted := "deny", i < len(filter.Granted)
		if granted {
			verb = "grant"
		}
		rules := []specs.LinuxDeviceCgroup{nodeRule(granted, node)}
		if err := controller.Update(path, &specs.LinuxResources{Devices: rules}); err != nil {
			return fmt.Errorf("failed to %s access to %s (%s): %w", verb, node.Path, number(node), err)
		}
	}
	if err := denyOtherMinors(folder, open, written); err != nil {
		return err
	}
	noteOpenMinors(folder, filter.Granted)
	return nil
}

// openMinors is an attribute of a cgroup, with a byte for each GPU minor that it
// may not deny. The kernel does not list denials, and to write all 248 again takes
// 7 ms once there is a container below.
const openMinors = "trusted.berth.open"

// takeOpenMinors removes the note, so that a crash leaves none that is out of date.
// Without one, any minor may be open.
func takeOpenMinors(folder string) ([]byte, error) {
	minors := make([]byte, lastGPUMinor+1)
	if count, err := unix.Getxattr(folder, openMinors, minors); err == nil {
		return minors[:count], os.NewSyscallError("removexattr", unix.Removexattr(folder, openMinors))
	}
	for minor := range minors {
		minors[minor] = byte(minor)
	}
	return minors, nil
}

func noteOpenMinors(folder string, granted []gpu.Node) {
	var minors []byte
	for _, node := range granted {
		if node.Major == gpuMajor && node.Minor <= lastGPUMinor {
			minors = append(minors, byte(node.Minor))
		}
	}
	_ = unix.Setxattr(folder, openMinors, minors, 0) // It only saves time.
}

// denyOtherMinors covers GPUs that berth has not seen, as when the driver is
// broken. The controller would open the file anew for each rule.
func denyOtherMinors(folder string, minors []byte, written map[string]bool) error {
	denials, err := os.OpenFile(filepath.Join(folder, "devices.deny"), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer denials.Close()
	for _, minor := range minors {
		if node := (gpu.Node{Major: gpuMajor, Minor: uint32(minor)}); !written[number(node)] {
			if _, err := denials.WriteString(RuleText(node)); err != nil {
				return fmt.Errorf("failed to deny access to /dev/nvidia%d: %w", minor, err)
			}
		}
	}
	return nil
}

// passDown goes from the top, since a cgroup can be granted only what its parent has.
func (v1) passDown(path string, nodes []gpu.Node) error {
	folders, err := descend(filepath.Join(mountPoint, "devices", path))
	for _, folder := range folders {
		for _, node := range nodes {
			if failure := write(folder, "devices.allow", RuleText(node)); failure != nil && !vanished(failure) {
				return fmt.Errorf("failed to grant access to %s (%s): %w", node.Path, number(node), failure)
			}
		}
	}
	return err
}

func (v v1) populated(path string) (bool, error) {
	pids, err := processes(v, path)
	return len(pids) > 0, err
}

func (v v1) kill(path string) error {
	freezer := filepath.Join(mountPoint, "freezer", path)
	if err := write(freezer, "freezer.state", "FROZEN"); err != nil && !vanished(err) {
		return err
	}
	killed := killEach(v, path)
	// A frozen process doesn't die, and `docker pause` freezes a cgroup below ours.
	folders, err := descend(freezer)
	for _, folder := range folders {
		if failure := write(folder, "freezer.state", "THAWED"); !vanished(failure) {
			err = errors.Join(err, failure)
		}
	}
	return errors.Join(killed, err)
}
