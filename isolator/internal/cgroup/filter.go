package cgroup

import (
	"fmt"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/berth/berth/gpu"
)

// NVIDIA's GPUs have a fixed major. Its last two minors are control devices.
const (
	gpuMajor     = 195
	lastGPUMinor = 247
	modesetMinor = 254
	controlMinor = 255
)

// A Filter denies the guarded nodes, and every GPU minor that the driver could
// ever use, but for the granted ones. It leaves all other devices to Docker.
type Filter struct {
	Guarded, Granted []gpu.Node
	// CapsMajor, unless 0, is denied whole on cgroup v2, which covers the MIG
	// instances that are made later.
	CapsMajor uint32
}

// anyNumber matches every major or minor in a rule.
const anyNumber = -1

// rule leaves mknod alone: runc always allows it in the container's cgroup, and
// cgroup v1 refuses a child's rule that overlaps its parent's denial.
func rule(allow bool, major, minor int64) specs.LinuxDeviceCgroup {
	return specs.LinuxDeviceCgroup{Allow: allow, Type: "c", Major: &major, Minor: &minor, Access: "rw"}
}

func nodeRule(allow bool, node gpu.Node) specs.LinuxDeviceCgroup {
	return rule(allow, int64(node.Major), int64(node.Minor))
}

// number is how the kernel, Docker and /dev/char write a device.
func number(node gpu.Node) string {
	return fmt.Sprintf("%d:%d", node.Major, node.Minor)
}

// RuleText names a node in a rule for Docker, or for cgroup v1.
func RuleText(node gpu.Node) string {
	return "c " + number(node) + " rw"
}
