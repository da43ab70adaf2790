package admission

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/actors/internal/container"
	"github.com/berth/berth/actors/internal/node"
	"github.com/berth/berth/executor"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

const (
	maxSpecBytes = 256 << 10
	maxGPUs      = 1024
	minShare     = 0.001
	maxPids      = 1 << 22 // The kernel's.
	// The lower limits are the engine's. The upper ones only keep sums from overflowing.
	minCPUs, maxCPUs               = 0.01, 1e6
	minMemoryBytes, maxMemoryBytes = 6 << 20, node.MaxMemoryBytes
)

var imageIDPattern = regexp.MustCompile(`^(sha256:)?[0-9a-f]{64}$`)

// checkSpec refuses what no node could run.
func checkSpec(spec *berthv1.TaskSpec) error {
	if size := proto.Size(spec); size > maxSpecBytes {
		return fmt.Errorf("the task's description has %d bytes, and the limit is %d; pass large data in a mounted file", size, maxSpecBytes)
	}
	if err := messages.CheckName(spec.GetName()); spec.GetName() != "" && err != nil {
		return err
	}
	return cmp.Or(checkImage(spec), checkOutput(spec), checkNesting(spec), checkGPUs(spec.GetGpus()), container.CheckVisibleDevices(spec), checkLimits(spec), checkProcess(spec),
		checkRestart(spec), checkEnding(spec), checkNotify(spec.GetNotify()), checkQueueing(spec), checkArray(spec), checkGang(spec),
		checkContainer(spec), checkSandbox(spec), executor.CheckURIs(spec.GetUris()))
}

func checkImage(spec *berthv1.TaskSpec) error {
	image := spec.GetImage()
	if spec.GetNoImage() {
		return checkNoImage(spec)
	}
	if image == "" {
		return errors.New("the task has no image; name one, such as busybox")
	}
	if _, err := reference.ParseNormalizedNamed(image); err != nil && !imageIDPattern.MatchString(image) {
		return fmt.Errorf("%.300q is not an image's name (%.100s); write it as [REGISTRY/]NAME[:TAG]", image, err.Error())
	}
	return nil
}

func checkGPUs(want *berthv1.GpuRequest) error {
	count, share := want.GetCount(), want.GetShare()
	ways := len(slices.DeleteFunc([]bool{count != 0, want.GetAll(), len(want.GetDevices()) > 0, share != 0}, func(set bool) bool { return !set }))
	filtered := want.GetModel() != "" || want.GetMinMemoryBytes() != 0 || want.GetMigProfile() != ""
	switch {
	case count > 0 && count != math.Trunc(count):
		return fmt.Errorf("The 'gpus' resource must be an unsigned integer, not %g; for a part of one GPU, use --gpu-share", count)
	case count < 0 || count != math.Trunc(count) || math.IsInf(count, 0):
		return fmt.Errorf("The 'gpus' resource must be an unsigned integer, not %g", count)
	case count > maxGPUs || len(want.GetDevices()) > maxGPUs:
		return fmt.Errorf("a task can ask for at most %d GPUs", maxGPUs)
	case ways > 1:
		return errors.New("ask for GPUs in one way: a count, all, a list of devices, or a share")
	case share != 0 && (share < minShare || share > 1 || math.IsNaN(share)):
		return fmt.Errorf("--gpu-share %g is out of range; give from %g to 1, or use --gpus for whole GPUs", share, minShare)
	case share != 0 && want.GetMigProfile() != "":
		return errors.New("a MIG instance cannot be shared; drop --gpu-share or the profile")
	case want.GetMinMemoryBytes() < 0:
		return errors.New("the GPUs' least memory is negative; give a size such as 40g")
	case filtered && ways == 0:
		return errors.New("the task says what kind of GPU it wants but asks for none; add --gpus 1")
	case want.GetMigProfile() != "" && len(want.GetDevices()) > 0:
		return errors.New("ask for MIG instances by profile or by UUID, not both")
	}
	return nil
}

func checkLimits(spec *berthv1.TaskSpec) error {
	for _, cpus := range []float64{spec.GetCpus(), spec.GetCpuLimit()} {
		if cpus != 0 && (cpus < minCPUs || cpus > maxCPUs || math.IsNaN(cpus)) {
			return fmt.Errorf("%g cpus is out of range; give at least %g and at most what the node has", cpus, minCPUs)
		}
	}
	for _, memory := range []int64{spec.GetMemoryBytes(), spec.GetMemoryLimitBytes()} {
		if memory != 0 && (memory < minMemoryBytes || memory > maxMemoryBytes) {
			return fmt.Errorf("%d bytes of memory is out of range; give at least 6m and at most what the node has", memory)
		}
	}
	if pids := spec.GetPidsLimit(); pids < -1 || pids > maxPids {
		return fmt.Errorf("--pids-limit %d is out of range; give from 1 to %d, or -1 for no limit", pids, maxPids)
	}
	return nil
}

// CheckExec holds a further command to the rules for a task's own.
func CheckExec(request *berthv1.ExecRequest) error {
	spec := &berthv1.TaskSpec{Command: request.GetCommand(), Env: request.GetEnv(), WorkingDir: request.GetWorkingDir(), User: request.GetUser()}
	return cmp.Or(checkProcess(spec), checkAccounts(spec))
}

func checkProcess(spec *berthv1.TaskSpec) error {
	if dir := spec.GetWorkingDir(); dir != "" && !path.IsAbs(dir) {
		return fmt.Errorf("the working folder %.300q is not an absolute path; begin it with /", dir)
	}
	if slices.ContainsFunc(slices.Concat(spec.GetEntrypoint().GetArgs(), spec.GetCommand()), hasNUL) || hasNUL(spec.GetWorkingDir()) || hasNUL(spec.GetNetwork()) {
		return errors.New("the entrypoint, command, working folder or network contains a NUL byte; remove it")
	}
	for _, env := range []map[string]string{spec.GetEnv(), spec.GetEnvFrom()} {
		for name, value := range env {
			if name == "" || strings.Contains(name, "=") || hasNUL(name) || hasNUL(value) {
				return fmt.Errorf("the variable %.140q is not allowed: it needs a name without '=', and no NUL byte", name)
			}
		}
	}
	for name, source := range spec.GetEnvFrom() {
		if !slices.Contains([]string{berthv1.EnvFromSandbox, berthv1.EnvFromRole, berthv1.EnvFromContainer}, source) {
			return fmt.Errorf("the variable %.140q cannot come from %.40q; use sandbox, role or container", name, source)
		}
	}
	return nil
}

func checkRestart(spec *berthv1.TaskSpec) error {
	mode, limit := cmp.Or(spec.GetRestart().GetMode(), berthv1.RestartNo), spec.GetRestart().GetMaxRestarts()
	switch {
	case !slices.Contains([]string{berthv1.RestartNo, berthv1.RestartOnFailure, berthv1.RestartAlways, berthv1.RestartUnlessStopped}, mode):
		return fmt.Errorf("%.40q is not a restart policy; use no, on-failure[:N], always or unless-stopped", mode)
	case limit < 0 || limit > 0 && mode != berthv1.RestartOnFailure:
		return errors.New("only on-failure takes a number of restarts, and it can't be negative")
	case mode != berthv1.RestartNo && spec.GetAutoRemove():
		return errors.New("--rm and --restart conflict; drop one")
	}
	return nil
}

func hasNUL(text string) bool { return strings.ContainsRune(text, 0) }
