package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/executor"
	"github.com/berth/berth/gpu"
)

func injectionRemedy(way string) string {
	switch {
	case strings.HasPrefix(way, "toolkit"):
		return "install NVIDIA's container toolkit and restart Docker, or use --gpu-injection native, which needs no toolkit"
	case strings.HasPrefix(way, "plugin"):
		return "see that nvidia-docker-plugin answers there, or drop --nvidia-docker-plugin-endpoint to use the native way"
	}
	return "see that `docker run` and `nvidia-smi` both work on this machine, and that --driver-root is where the driver is"
}

func judgeInjection(way string, asked probeRequest, seen probeResult) Check {
	switch {
	case len(seen.Missing) > 0:
		return Check{"injection", Failed, fmt.Sprintf("%s: the container lacked %s", way, strings.Join(seen.Missing, ", ")), injectionRemedy(way)}
	case seen.SMIFailure != "":
		return Check{"injection", Failed, fmt.Sprintf("%s: nvidia-smi failed in the container: %s", way, seen.SMIFailure), injectionRemedy(way)}
	case seen.NoSMI:
		return Check{"injection", Warning, way + ": the container had its devices, but no nvidia-smi with which to try the driver",
			"install the driver's utilities, such as the nvidia-utils or nvidia-smi package"}
	case asked.Driver:
		return passed("injection", way+": nvidia-smi ran in a container")
	}
	return passed("injection", way+": a container had its devices")
}

// systemNotReady is what cuInit says on an NVSwitch machine whose fabric is not up.
const systemNotReady = 802

func judgeUser(asked probeRequest, seen probeResult) Check {
	const remedy = "see that a plain user can run `nvidia-smi` and a CUDA program on the machine itself, and that /dev/nvidia* is open to users"
	failure := "cuInit failed in a plain user's container: " + seen.CUDAFailure
	if seen.CUDACode != 0 {
		failure += fmt.Sprintf(" (%d)", seen.CUDACode)
	}
	switch {
	case len(seen.Missing) > 0:
		return Check{"user", Failed, "a plain user's container lacked " + strings.Join(seen.Missing, ", "), remedy}
	case seen.CUDACode == systemNotReady:
		return Check{"user", Failed, failure, "install the fabric manager of the driver's version, then `systemctl enable --now nvidia-fabricmanager`"}
	case seen.CUDAFailure != "":
		return Check{"user", Failed, failure, remedy}
	case seen.SMIFailure != "":
		return Check{"user", Failed, "nvidia-smi failed in a plain user's container: " + seen.SMIFailure, remedy}
	case asked.Driver:
		return passed("user", "cuInit worked in a plain user's container")
	}
	return passed("user", "a plain user's container had its devices")
}

func judgeNamespace(whyNot string, seen probeResult) Check {
	if whyNot != "" {
		cause, remedy, _ := strings.Cut(whyNot, "; ")
		return Check{"userns", Warning, "users' tasks run with their own ids, and are not root inside: " + cause, remedy}
	}
	if seen.RootIs != fmt.Sprint(nobody) {
		return Check{"userns", Failed, "a plain user's container was not root inside and that user outside",
			"see that " + executor.ShimName + " on containerd's PATH is a link to this program"}
	}
	return passed("userns", "a plain user's container was root over its own files, and that user on the node")
}

// judgeIsolation needs the revocation for its proof: Docker alone would deny the
// other GPUs, but only berth's filter can take a granted one away.
func judgeIsolation(granted gpu.GPU, asked probeRequest, before, after probeResult) Check {
	const remedy = "berth needs a kernel with the devices cgroup or CONFIG_CGROUP_BPF, and an engine whose runtime honours --cgroup-parent, as runc and crun do"
	if failure := cmp.Or(before.Error, after.Error); failure != "" {
		return Check{"isolation", Failed, "the trial task could not " + failure, "see that the engine lets containers make device nodes: userns-remap does not"}
	}
	for _, node := range slices.Concat(asked.Granted, asked.Control) {
		if !slices.Contains(before.Allowed, node.Path) {
			return Check{"isolation", Failed, "a task was denied its own " + node.Path, "see that no cgroup above --cgroups-root denies NVIDIA's devices"}
		}
	}
	for _, node := range asked.Others {
		if slices.Contains(before.Allowed, node.Path) {
			return Check{"isolation", Failed, "a task could open " + node.Path + ", which it was not granted", remedy}
		}
	}
	if len(after.Allowed) > 0 {
		return Check{"isolation", Failed, "a task could still open " + after.Allowed[0] + " after berth had revoked it", remedy}
	}

	name := fmt.Sprintf("GPU %d", granted.Index)
	if granted.Simulated {
		name = "simulated " + name
	}
	if len(asked.Others) > 0 {
		name += " and no other"
	}
	return passed("isolation", "the kernel allowed a task "+name+", and none once berth had revoked it")
}
