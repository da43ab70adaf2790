package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/messages/berthv1"
)

// counter prints 1, 2, 3 and so on, also to /shared/count, until /shared/end appears.
const counter = "i=0; until [ -e /shared/end ]; do i=$((i + 1)); echo $i; echo $i >>/shared/count; sleep 0.02; done"

func (n *node) counted() int { return strings.Count(n.readShared("count"), "\n") }

// awaitCounting returns once the counter has printed a few more lines.
func (n *node) awaitCounting() {
	n.t.Helper()
	n.awaitShared("count", fmt.Sprintf("\n%d\n", n.counted()+5))
}

// wantCounted checks that output has every line that the counter printed, once.
func (n *node) wantCounted(what, output string) {
	n.t.Helper()
	if want := n.readShared("count"); output != want {
		n.t.Errorf("%s is not the %d lines that the task printed: %q", what, strings.Count(want, "\n"), clip(output))
	}
}

// killExecutor returns once the task's executor is dead.
func (n *node) killExecutor(task *berthv1.Task) {
	n.t.Helper()
	pid := int(task.GetExecutorPid())
	if pid <= 0 {
		n.t.Fatalf("the task has no executor: %v", task)
	}
	check(n.t, syscall.Kill(pid, syscall.SIGKILL))
	eventually(n.t, func() error {
		if commandLine, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); len(commandLine) > 0 {
			return fmt.Errorf("executor %d still runs", pid)
		}
		return nil
	})
}

// awaitAdoption returns the task once it has another executor.
func (n *node) awaitAdoption(task *berthv1.Task) *berthv1.Task {
	n.t.Helper()
	return n.awaitTask(task.GetId(), "a new executor", func(now *berthv1.Task) bool {
		return now.GetExecutorPid() != task.GetExecutorPid() && slices.Contains(n.executors(), int(now.GetExecutorPid()))
	})
}

func (n *node) awaitContainer(task *berthv1.Task, status string) {
	n.t.Helper()
	eventually(n.t, func() error {
		if got := n.docker("inspect", "--format={{.State.Status}}", task.GetDockerId()); got != status {
			return fmt.Errorf("the container is %s, want %s", got, status)
		}
		return nil
	})
}

func TestRunningTasksOutliveTheDaemon(t *testing.T) {
	t.Parallel()
	n := startNode(t, eightGPUs)
	before := n.launch(steps("echo before", until("away"), probe, "echo probed >/shared/progress", until("end"), probe), "--gpus=3")

	n.restart()
	n.crash()
	n.touch("away")
	n.awaitShared("progress", "probed")
	n.start()

	// The very first launch must find the grant already rebuilt.
	n.run("true", "--no-wait", "--gpus=6").wantRefusal(125, "Requested 6 gpus but only 5 available")
	after := n.task(before.GetId())
	wantEqual(t, "state", after.GetState(), berthv1.TaskRunning)
	wantEqual(t, "GPUs", uuids(after.GetGpus()), uuids(before.GetGpus()))
	wantEqual(t, "executor", after.GetExecutorPid(), before.GetExecutorPid())
	wantEqual(t, "container", after.GetDockerId(), before.GetDockerId())

	n.touch("end")
	n.awaitEnd(before.GetId(), berthv1.TaskFinished, 0)
	wantEqual(t, "log", n.stdout(before.GetId()), "before\n"+opensOwn(before)+opensOwn(before))
	n.wantFree(8)
}

func TestATaskThatEndedMeanwhileHasItsTrueExitCode(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)
	task := n.launch(steps(until("end"), "echo last words", "exit 17"), "--gpus=1")

	n.crash()
	n.touch("end")
	eventually(t, func() error { return none("executors", n.executors()) })
	n.docker("rm", task.GetDockerId()) // as `docker container prune` would
	n.start()

	wantEqual(t, "exit code", n.must("wait", task.GetId()), "17\n")
	wantEqual(t, "log", n.must("logs", task.GetId()), "last words\n")
	n.wantFree(1)
}

func TestQueuedTasksKeepTheirOrder(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)
	holder := n.launch(until("end"), "--gpus=1")
	var ids []string
	for i := range 5 {
		ids = append(ids, n.submit(fmt.Sprintf("echo %d >>/shared/order", i), "--gpus=1"))
	}

	// With the GPU free from the start, the task that comes back first must not take it.
	n.crash()
	n.touch("end")
	n.awaitContainer(holder, "exited")
	n.start()
	ids = append(ids, n.submit("echo 5 >>/shared/order", "--gpus=1"))

	n.must(append([]string{"wait"}, ids...)...)
	wantEqual(t, "order", n.readShared("order"), "0\n1\n2\n3\n4\n5\n")
}

func TestClientsRideThroughRestarts(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)
	run := n.background(n.runArgs(steps(counter, "exit 4"), "--name=counter", "--gpus=1")...)
	run.awaitStdout("1\n")
	wait := n.background("wait", "counter")
	logs := n.background("logs", "-f", "counter")
	logs.awaitStdout("1\n")
	eventually(t, wait.connected)

	for _, leave := range []func(){n.crash, n.stop} {
		leave()
		n.awaitCounting()
		n.start()
		caughtUp := fmt.Sprintf("\n%d\n", n.counted()+1)
		run.awaitStdout(caughtUp)
		logs.awaitStdout(caughtUp)
	}
	n.touch("end")

	n.wantCounted("the output of run", run.wait().wantCode(4).stdout)
	n.wantCounted("the output of logs -f", logs.wait().wantCode(0).stdout)
	wantEqual(t, "the output of wait", wait.wait().wantCode(0).stdout, "4\n")
}

// connected succeeds once a client that prints nothing has reached the daemon.
func (p *process) connected() error {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", p.cmd.Process.Pid))
	for _, descriptor := range descriptors {
		if target, _ := os.Readlink(descriptor); strings.HasPrefix(target, "socket:") {
			return nil
		}
	}
	return fmt.Errorf("%s has no socket open", p)
}

func TestANewExecutorAdoptsTheTaskAndRecoversTheGap(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)
	run := n.background(n.runArgs(steps(counter, "exit 4"), "--name=counter", "--gpus=1")...)
	run.awaitStdout("1\n")
	task := n.awaitState("counter", berthv1.TaskRunning)

	n.killExecutor(task)
	task = n.awaitAdoption(task)
	n.awaitCounting()

	// With no daemon either, the gap lasts as long as the test likes.
	n.crash()
	n.killExecutor(task)
	n.awaitCounting()
	n.start()
	task = n.awaitAdoption(task)
	n.wantFree(0)

	// The task may even end in one.
	n.crash()
	n.killExecutor(task)
	n.awaitCounting()
	n.touch("end")
	n.awaitContainer(task, "exited")
	n.start()

	n.wantCounted("the output of run", run.wait().wantCode(4).stdout)
}

func TestAReusedPidIsNotTakenForTheExecutor(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)
	usurper := filepath.Join(n.dir, "usurper")
	startProcess(t, exec.Command("cc", "-o", usurper, "testdata/usurper.c")).wait().wantCode(0)
	task := n.launch(forever, "--gpus=1")

	n.crash()
	n.killExecutor(task)
	bystander := startProcess(t, exec.Command(usurper, strconv.Itoa(int(task.GetExecutorPid()))))
	bystander.awaitStdout("ready")
	n.start()

	n.awaitAdoption(task)
	n.must("stop", task.GetId())
	n.awaitEnd(task.GetId(), berthv1.TaskKilled, 143)
	n.must("rm", task.GetId())
	if !bystander.running() {
		t.Errorf("the process with the executor's old pid was signalled: %s", bystander.wait())
	}
}

func TestAContainerWithNoRecordIsDestroyedAndNoOtherIsTouched(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)
	neighbour := startNode(t, oneGPU)
	neighbours := neighbour.launch(forever, "--gpus=1")
	stranger := n.docker("run", "-d", "--network=none", "--name", "berth-"+n.cgroupsRoot, image, "sleep", "100000")
	t.Cleanup(func() { n.docker("rm", "--force", stranger) })

	// A store from a backup is sound, and knows nothing of later tasks.
	n.stop()
	backup := n.readStore()
	n.start()
	orphan := n.launch(steps(probe, heartbeat("orphan", "true")), "--gpus=1")
	n.awaitShared("gpu0", "orphan")
	n.crash()
	n.writeStore(backup)
	// A user's own container has berth's labels if its image was made from a task.
	lookalike := n.docker("run", "-d", "--network=none", n.docker("commit", "--pause=false", orphan.GetDockerId()), "sleep", "100000")
	n.start()

	n.run(steps(probe, heartbeat("heir", "[ $beats -lt 10 ]")), "--gpus=1", "--rm").wantCode(0)
	n.wantNoOverlap()
	for _, id := range []string{stranger, lookalike, neighbours.GetDockerId()} {
		wantEqual(t, "another's container", n.docker("inspect", "--format={{.State.Status}}", id), "running")
	}
	n.docker("rm", "--force", lookalike)
	eventually(t, n.leftRunning)
	n.salvage(orphan)
}

// salvage checks that the sandbox of a task with no record was left for its owner, and removes it.
func (n *node) salvage(task *berthv1.Task) {
	n.t.Helper()
	_, err := os.Stat(task.GetSandbox())
	check(n.t, err)
	check(n.t, os.RemoveAll(filepath.Dir(task.GetSandbox())))
}

func TestAGPUThatIsMissingAfterARestartIsGivenToNobody(t *testing.T) {
	t.Parallel()
	n := startNode(t, twoGPUs)
	holder := n.launch(until("end"), "--gpus=device=1")
	tooLarge := n.submit("true", "--gpus=2")

	n.stop()
	n.flags = []string{oneGPU}
	n.start()

	wantEqual(t, "the holder's state", n.task(holder.GetId()).GetState(), berthv1.TaskRunning)
	wantContains(t, "reason", n.awaitEnd(tooLarge, berthv1.TaskFailed, 125).GetReason(), "Requested 2 gpus but only 1 available")
	n.touch("end")
	n.awaitEnd(holder.GetId(), berthv1.TaskFinished, 0)
	wantEqual(t, "probe", n.run(probe, "--gpus=all").wantCode(0).stdout, opens(0))
}
