package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/berth/berth/gpu/gputest"
	"github.com/berth/berth/messages/berthv1"
)

func TestAHardwareXidOutlastsARestartUntilUndrain(t *testing.T) {
	t.Parallel()
	driver := gputest.New(t, "1")
	uuid := driver.GPUs()[0].UUID
	n := startOnDriver(t, driver)
	holder := n.launch(until("done"), "--gpus=1").GetId()

	driver.RaiseXid(uuid, 31)
	n.awaitTask(holder, "Xid 31 among its GPUs' faults", func(task *berthv1.Task) bool {
		return strings.Contains(strings.Join(task.GetGpuFaults(), "\n"), "Xid 31")
	})
	n.awaitGPU(uuid, berthv1.GpuAllocated, "")

	driver.RaiseXid(uuid, 48)
	n.awaitGPU(uuid, berthv1.GpuUnhealthy, "Xid 48")
	n.awaitReason(holder, "Xid 48")
	n.touch("done")
	wantContains(t, "the ended task's reason", n.awaitEnd(holder, berthv1.TaskFinished, 0).GetReason(), "Xid 48")

	n.crash()
	n.start()
	waiter := n.submitWaiting("Xid 48", "--gpus=1")
	n.must("gpus", "undrain", uuid)
	n.wantProbed(waiter, 0)
}

func TestOldECCErrorsDoNotUndoAnUndrain(t *testing.T) {
	t.Parallel()
	driver := gputest.New(t, "2")
	gpus := driver.GPUs()
	driver.SetECCErrors(gpus[0].UUID, 3)
	n := startOnDriver(t, driver)
	n.awaitGPU(gpus[0].UUID, berthv1.GpuUnhealthy, "uncorrectable ECC errors: 3")
	n.must("gpus", "undrain", "0")
	n.wantProbed(n.submit(probe, "--gpus=2"), 0, 1)

	n.restart()
	n.wantProbed(n.submit(probe, "--gpus=2"), 0, 1)
}

func TestOneLostGPUDoesNotStopTheRest(t *testing.T) {
	t.Parallel()
	driver := gputest.New(t, "3")
	driver.Renumber(2, 0, 1)
	lost := driver.GPUs()[1].UUID
	n := startOnDriver(t, driver)
	holder := n.launch(forever, "--gpus=device=1").GetId()

	driver.SetLost(lost, true)
	n.awaitGPU(lost, berthv1.GpuUnhealthy, "GPU is lost")
	n.awaitReason(holder, "GPU is lost")

	n.restart()
	n.must("kill", holder)
	n.wantProbed(n.submit(probe, "--gpus=2"), 1, 2)

	waiter := n.submitWaiting("GPU is lost", "--gpus=3")
	n.berth("gpus", "undrain", "1").wantRefusal(1, "GPU is lost")
	n.awaitGPU(lost, berthv1.GpuUnhealthy, "GPU is lost")
	wantEqual(t, "the state of a task that needs the lost GPU", n.task(waiter).GetState(), berthv1.TaskQueued)
}

func TestDrainSetsAGPUAsideAndLetsItsTaskFinish(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)
	holder := n.launch(steps(until("done"), probe), "--gpus=1").GetId()
	n.must("gpus", "drain", "0")
	n.touch("done")
	n.wantProbed(holder, 0)

	waiter := n.submitWaiting("drained", "--gpus=1")
	n.must("gpus", "undrain", "0")
	n.wantProbed(waiter, 0)
	n.berth("gpus", "drain", "7").wantRefusal(1, "7")
}

func TestAGPUThatAnOutsiderUsesIsBusy(t *testing.T) {
	t.Parallel()
	driver := gputest.New(t, "2")
	busy := driver.GPUs()[0].UUID
	pid := startProcess(t, exec.Command("sleep", "100000")).cmd.Process.Pid
	driver.SetProcesses(busy, gputest.Process{PID: pid, MemoryBytes: 1 << 30})
	n := startOnDriver(t, driver)

	n.wantProbed(n.submit(probe, "--gpus=1"), 1)
	who := fmt.Sprintf("in use by pid %d (root, sleep)", pid)
	wantContains(t, "berth gpus", n.must("gpus"), berthv1.GpuBusy, who)
	waiter := n.submitWaiting(who, "--gpus=2")
	driver.SetProcesses(busy)
	n.wantProbed(waiter, 0, 1)
}

func TestAGPUWaitsForItsLastTasksMemory(t *testing.T) {
	t.Parallel()
	driver := gputest.New(t, "1")
	uuid := driver.GPUs()[0].UUID
	n := startOnDriver(t, driver)
	holder := n.launch(until("done"), "--gpus=1").GetId()
	waiter := n.submitWaiting("only 0 available", "--gpus=1")

	driver.SetLingering(uuid, 808<<20)
	n.touch("done")
	n.awaitEnd(holder, berthv1.TaskFinished, 0)
	n.awaitGPU(uuid, berthv1.GpuBusy, "812 MiB not yet given back")
	wantEqual(t, "the next task's state", n.task(waiter).GetState(), berthv1.TaskQueued)

	driver.SetLingering(uuid, 0)
	n.wantProbed(waiter, 0)
}
