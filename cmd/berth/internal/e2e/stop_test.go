package e2e

import (
	"syscall"
	"testing"

	"github.com/berth/berth/messages/berthv1"
)

// stubborn notes the stop signal in /shared/signals, and carries on.
var stubborn = steps("trap 'echo TERM >>/shared/signals' TERM", "echo ready", until("end"), "exit 6")

func TestKillingAQueuedTaskLetsTheNextOneGo(t *testing.T) {
	t.Parallel()
	n := startNode(t, twoGPUs)
	n.launch(forever, "--gpus=1")
	blocker := n.submit("echo ran >/shared/blocker", "--gpus=2")
	next := n.submit("true", "--gpus=1")

	n.must("kill", blocker)
	n.awaitEnd(blocker, berthv1.TaskKilled, 137)
	n.awaitEnd(next, berthv1.TaskFinished, 0)
	wantEqual(t, "what the killed task wrote", n.readShared("blocker"), "")
}

func TestStopSignalsThenKills(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)

	polite := n.submit(steps("trap 'echo saving; exit 0' TERM", "echo ready", until("never")), "--gpus=1")
	n.awaitStdout(polite, "ready")
	n.must("stop", "-t", "1000", polite)
	n.wantFree(1)
	n.awaitEnd(polite, berthv1.TaskKilled, 0)
	wantEqual(t, "log", n.stdout(polite), "ready\nsaving\n")

	deaf := n.submit(stubborn, "--gpus=1")
	n.awaitStdout(deaf, "ready")
	n.must("stop", "-t", "1", deaf)
	n.wantFree(1)
	n.awaitEnd(deaf, berthv1.TaskKilled, 137)
}

func TestAStoppingTaskKeepsItsGPUUntilItIsDead(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)
	id := n.submit(stubborn, "--gpus=1")
	n.awaitStdout(id, "ready")
	next := n.submit(probe, "--gpus=1")

	stops := []*process{n.background("stop", "-t", "1000", id), n.background("stop", "-t", "1000", id)}
	n.awaitShared("signals", "TERM")
	wantEqual(t, "state", n.task(id).GetState(), berthv1.TaskStopping)
	wantEqual(t, "the next task's state", n.task(next).GetState(), berthv1.TaskQueued)

	n.must("kill", id)
	for _, stop := range stops {
		stop.wait().wantCode(0)
	}
	n.awaitEnd(id, berthv1.TaskKilled, 137)
	n.awaitEnd(next, berthv1.TaskFinished, 0)
	wantEqual(t, "probe", n.stdout(next), opens(0))
}

func TestStoppingAnEndedTaskFreesNothing(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)
	n.run("exit 3", "--name=old", "--gpus=1").wantCode(3)
	holder := n.launch(steps(until("probe"), probe), "--gpus=1")

	n.must("stop", "old")
	n.must("kill", "old")
	n.awaitEnd("old", berthv1.TaskFailed, 3)
	n.must("rm", "old")
	n.wantFree(0)
	n.touch("probe")
	n.awaitStdout(holder.GetId(), opens(0))
}

func TestCtrlCStopsTheTaskQueuedOrRunning(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)
	running := n.background(n.runArgs(stubborn, "--gpus=1", "--name=running")...)
	running.awaitStdout("ready")
	queued := n.background(n.runArgs("true", "--gpus=1", "--name=queued")...)
	queued.awaitStderr("Requested 1 gpus but only 0 available")

	queued.signal(syscall.SIGINT)
	queued.wait().wantCode(143)
	n.awaitEnd("queued", berthv1.TaskKilled, 143)

	running.signal(syscall.SIGINT)
	n.awaitShared("signals", "TERM")
	running.signal(syscall.SIGINT)
	running.wait().wantCode(137)
	n.wantFree(1)
}

func TestADroppedLinkOrAKilledClientOnlyDetaches(t *testing.T) {
	t.Parallel()
	n := startNode(t, twoGPUs)

	for name, signal := range map[string]syscall.Signal{"dropped": syscall.SIGHUP, "killed": syscall.SIGKILL} {
		client := n.background(n.runArgs(steps("echo before", until(name), "echo after"), "--gpus=1", "--name", name)...)
		client.awaitStdout("before")
		client.signal(signal)
		client.wait()

		n.touch(name)
		n.awaitEnd(name, berthv1.TaskFinished, 0)
		wantEqual(t, "log", n.must("logs", name), "before\nafter\n")
	}
}
