package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/gpu/gputest"
	"github.com/berth/berth/messages/berthv1"
)

func TestBadGPUFlagsAreRefusedBeforeTheEngineIsContacted(t *testing.T) {
	t.Parallel()
	n := nodeOnDriver(t, gputest.New(t, "2"))
	n.dockerHost = "unix://" + filepath.Join(n.dir, "no-engine.sock")
	for flags, want := range map[string]string{
		"--resources=gpus:1 --nvidia-gpu-devices=0 --isolation=filesystem/linux": "can only be specified if",
		"--resources=gpus:0 --nvidia-gpu-devices=0":                              "specifies 0 GPUs",
		"--nvidia_gpu_devices=0":                                                 "without also setting 'gpus'",
		"--resources=gpus:1":                                                     "without also setting `--nvidia_gpu_devices`",
		"--resources=gpus:1.001 --nvidia-gpu-devices=0":                          "non-negative integer",
		"--resources=gpus:2 --nvidia-gpu-devices=1,1":                            "contains duplicates",
		"--resources=gpus:2 --nvidia-gpu-devices=1":                              "different numbers of GPU devices",
		"--resources=gpus:3 --nvidia-gpu-devices=0,1,2":                          "greater than the number of GPUs available",
		"--resources=gpus:1 --nvidia-gpu-devices=2":                              "deviceGetHandleByIndex",
		"--resources=gpus(ml:1":                                                  "mismatched parentheses",
		"--default-role=a//b":                                                    "slash",
		"--simulate-gpus=2":                                                      "where an NVIDIA driver is loaded",
	} {
		n.tryStart(strings.Fields(flags)...).wantRefusal(1, want)
	}
}

func TestDeclaredGPUsAreCountedWhereThereIsNoDriver(t *testing.T) {
	t.Parallel()
	n := startNode(t, "--driver-root", t.TempDir(), "--resources", `[{"name":"gpus","type":"SCALAR","scalar":{"value":2}}]`)
	n.daemon.awaitStderr("nothing is isolated")
	holder := n.launch(steps("ls /dev", until("done")), "--gpus=2")
	waiter := n.submit("true", "--gpus=1")
	n.awaitReason(waiter, "only 0 available")

	n.restart()
	n.wantFree(0)
	n.touch("done")
	n.awaitEnd(waiter, berthv1.TaskFinished, 0)
	if listing := n.stdout(holder.GetId()); !strings.Contains(listing, "null") || strings.Contains(listing, "nvidia") {
		t.Errorf("the task's /dev holds %s", listing)
	}
}

func TestGPUsOutsideTheListAreDeniedToEveryTask(t *testing.T) {
	t.Parallel()
	driver := gputest.New(t, "dgx-a100")
	gpus := driver.GPUs()
	n := startOnDriver(t, driver, "--resources=gpus(ml):1;gpus:1", "--nvidia-gpu-devices="+gpus[4].UUID+",1")
	wantEqual(t, "the GPUs", uuids(n.gpus()), []string{gpus[1].UUID, gpus[4].UUID})
	n.wantProbed(n.submit(probe, "--role=ml", "--gpus=all", "-e", "NVIDIA_VISIBLE_DEVICES=all"), 3, 6)
	n.wantProbed(n.submit(probe))
	n.run("true", "--gpus=device=0").wantRefusal(125, "no such GPU")

	second := nodeOnDriver(t, driver)
	second.tryStart().wantRefusal(1, "managed by another berth daemon")
}

func TestZeroGPUsMeansNone(t *testing.T) {
	t.Parallel()
	n := nodeOnDriver(t, gputest.New(t, "2"), "--resources=gpus:0")
	n.start()
	n.run("true", "--gpus=1").wantRefusal(125, "gpus:0")
	n.wantProbed(n.submit(probe))
}
