package e2e

import (
	"fmt"
	"testing"

	"github.com/berth/berth/messages/berthv1"
)

// nthRun sets $run to 1, 2, 3 and so on, by a file that outlasts each attempt.
const nthRun = "echo >>$BERTH_SANDBOX/runs; run=$(wc -l <$BERTH_SANDBOX/runs)"

func (n *node) awaitAttempt(id string, attempt int32, state string) *berthv1.Task {
	n.t.Helper()
	return n.awaitTask(id, fmt.Sprint(state, " in attempt ", attempt), func(task *berthv1.Task) bool {
		return task.GetAttempt() >= attempt && task.GetState() == state
	})
}

func TestOnFailureRestartsWithBackOffUpToItsLimit(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)

	result := n.run(steps(nthRun, "echo run $run", "cut -d' ' -f1 /proc/uptime >>/shared/times", "exit $((10 + run))"),
		"--restart=on-failure:2", "--gpus=1", "--name=failing")
	wantEqual(t, "stdout", result.wantCode(13).stdout, "run 1\nrun 2\nrun 3\n")
	wantEqual(t, "attempts", n.task("failing").GetAttempt(), 3)
	wantEqual(t, "containers", len(n.containers()), 1)

	var first, second, third float64
	_, err := fmt.Sscan(n.readShared("times"), &first, &second, &third)
	check(t, err)
	if second-first < 1 || third-second < 2 {
		t.Errorf("the pauses were %.2f s and %.2f s, want at least 1 s and 2 s", second-first, third-second)
	}
}

func TestOnFailureEndsAtTheFirstSuccess(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)

	result := n.run(steps(nthRun, probe, "[ $run = 2 ]"), "--restart=on-failure:5", "--gpus=1")
	wantEqual(t, "stdout", result.wantCode(0).stdout, opens(0)+opens(0))
}

func TestARestartQueuesBehindTasksThatWereWaiting(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)
	id := n.launch(steps(nthRun, until("fail"), "[ $run = 2 ]"), "--restart=on-failure", "--gpus=1").GetId()
	waiter := n.submit(until("end"), "--gpus=1")

	n.touch("fail")
	n.awaitState(waiter, berthv1.TaskRunning)
	n.awaitAttempt(id, 2, berthv1.TaskQueued)
	n.crash()
	n.start()
	n.touch("end")

	wantEqual(t, "attempts", n.awaitEnd(id, berthv1.TaskFinished, 0).GetAttempt(), 2)
}

func TestAlwaysAndUnlessStoppedRestartUntilStopped(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"always", "unless-stopped"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			n := startNode(t, oneGPU)
			id := n.submit(steps(nthRun, "echo run $run", "[ $run = 1 ] || "+forever), "--restart", policy, "--gpus=1")
			n.awaitStdout(id, "run 2")

			n.must("stop", id)
			n.restart()

			wantEqual(t, "attempts", n.awaitEnd(id, berthv1.TaskKilled, 143).GetAttempt(), 2)
			n.run("true", "--gpus=1", "--no-wait").wantCode(0)
			wantEqual(t, "log", n.stdout(id), "run 1\nrun 2\n")
		})
	}
}
