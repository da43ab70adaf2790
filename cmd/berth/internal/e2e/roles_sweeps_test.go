package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/messages/berthv1"
)

func TestATaskRunsAfterAnotherOnlyIfThatSucceeds(t *testing.T) {
	t.Parallel()
	n := startNode(t, twoGPUs)
	n.run("true", "--after=nothing").wantRefusal(125, "--after", "no such task")
	first := n.launch(until("end")+"; echo first >>/shared/order", "--name=first")
	n.submit("echo second >>/shared/order; exit 3", "--gpus=2", "--after=first", "--name=second")
	n.submit("echo third >>/shared/order", "--after=first", "--after=second", "--name=third")
	wantEqual(t, "the state", n.awaitReason("second", first.GetId()).GetState(), berthv1.TaskQueued)
	// While it waits, it keeps no GPU from anyone.
	n.run("true", "--gpus=2", "--no-wait").wantCode(0)

	n.crash()
	n.start()
	n.touch("end")
	second := n.awaitEnd("second", berthv1.TaskFailed, 3)
	wantContains(t, "the reason", n.awaitState("third", berthv1.TaskFailed).GetReason(), second.GetId(), "code 3")
	wantEqual(t, "the order", n.readShared("order"), "first\nsecond\n")
}

func TestAnArrayIsOneTaskToListWaitForAndRetry(t *testing.T) {
	t.Parallel()
	n := startNode(t, fourGPUs)
	id := n.submit(steps("echo $BERTH_ARRAY_INDEX >>/shared/ran", "echo $BERTH_ARRAY_ID", until("go"),
		"[ $BERTH_ARRAY_INDEX != 7 ] || [ -e /shared/mended ]"), "--gpus=1", "--array=5-8%2", "--name=sweep")
	ran := func() []string { return slices.Sorted(slices.Values(strings.Fields(n.readShared("ran")))) }
	n.awaitTask(id, "two running", func(task *berthv1.Task) bool { return task.GetArray().GetRunning() == 2 })
	n.submit("echo report >/shared/report", "--after=sweep", "--name=report")
	wantEqual(t, "the rows of ps", len(strings.Fields(n.must("ps", "-q"))), 2)

	n.awaitStdout(id+"[5]", id)
	n.awaitStdout("sweep[6]", id)
	n.crash()
	n.start()
	n.wantFree(2)
	wantEqual(t, "the indexes under the cap", ran(), []string{"5", "6"})

	n.touch("go")
	wantEqual(t, "the exit code", n.berth("wait", id).stdout, "1\n")
	wantContains(t, "the reason", n.task(id).GetReason(), "3 of 4 finished", "index 7")
	n.awaitState("report", berthv1.TaskFailed)

	n.touch("mended")
	n.must("retry", "sweep")
	wantEqual(t, "the exit code after a retry", n.must("wait", id), "0\n")
	wantEqual(t, "the indexes", ran(), []string{"5", "6", "7", "7", "8"})
}

func TestStoppingAnArrayEndsItsRunningAndQueuedTasks(t *testing.T) {
	t.Parallel()
	n := startNode(t, twoGPUs)
	id := n.submit("echo began >>/shared/sweep; "+forever, "--gpus=1", "--array=0-9999%4")
	n.awaitShared("sweep", "began\nbegan\n")
	n.awaitPlace(id + "[3]")

	n.must("stop", id)
	wantEqual(t, "the state", n.task(id).GetState(), berthv1.TaskKilled)
	n.wantFree(2)
	wantEqual(t, "what ran", n.readShared("sweep"), "began\nbegan\n")
}
