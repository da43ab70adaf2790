package e2e

import (
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/berth/berth/messages/berthv1"
)

func TestTheDaemonMayBeKilledAtEveryCrashPoint(t *testing.T) {
	t.Parallel()
	list := exec.Command(crashableProgram(t), "version")
	list.Env = []string{"BERTH_CRASH_POINT=list"}
	points := strings.Fields(startProcess(t, list).wait().wantCode(0).stdout)
	wantContains(t, "the list of crash points", strings.Join(points, " "), "before-admitting", "after-at-gate", "before-deallocating", "after-forgetting")

	for _, point := range points {
		t.Run(point, func(t *testing.T) {
			t.Parallel()
			n := startFragileNode(t, "BERTH_CRASH_POINT="+point)
			doomed := n.daemon

			var supervisor sync.WaitGroup
			defer supervisor.Wait()
			defer doomed.kill()
			supervisor.Go(func() {
				<-doomed.exited
				n.env = nil
				n.start()
			})
			switch _, step, _ := strings.Cut(point, "-"); step {
			case "reserving", "widening", "refitting", "narrowing", "returning":
				liveThroughAResize(n)
			case "awaiting", "sweeping":
				liveThroughAnArray(n)
			default:
				liveThroughEveryStep(n, step == "backing-off")
			}
			doomed.wait().wantCode(-int(syscall.SIGKILL))
		})
	}
}

func TestAnActorMayPanicAnywhere(t *testing.T) {
	t.Parallel()
	for _, point := range []string{"after-admitting", "after-allocating", "after-forking", "after-starting", "after-draining", "after-deallocating"} {
		t.Run(point, func(t *testing.T) {
			t.Parallel()
			n := startFragileNode(t, "BERTH_PANIC_POINT="+point)

			liveThroughEveryStep(n, false)

			wantContains(t, "the daemon's log", n.daemon.stderr.String(), "panic", point)
			if !n.daemon.running() {
				t.Errorf("the panic ended the daemon: %s", n.daemon.wait())
			}
		})
	}
}

func TestAnOrdinaryBuildHasNoCrashPoints(t *testing.T) {
	t.Parallel()
	n := newNode(t, sharedEngine(t), oneGPU)
	n.env = []string{"BERTH_CRASH_POINT=before-admitting"}
	n.start()

	n.run("true").wantCode(0)
}

func startFragileNode(t *testing.T, setting string) *node {
	t.Helper()
	n := newNode(t, sharedEngine(t), oneGPU)
	n.program, n.env = crashableProgram(t), []string{setting}
	n.start()
	return n
}

// liveThroughEveryStep launches a task, stops it with a grace period and removes
// it, while another waits for its GPU. It makes only calls that ride through a
// restart of the daemon, and checks that the outcome is as if there were none.
func liveThroughEveryStep(n *node, failFirst bool) {
	t := n.t
	script := steps("trap 'stopped=yes' TERM", "echo began >>/shared/first", probe, heartbeat("first", `[ -z "$stopped" ]`),
		heartbeat("first", "[ $beats -lt 3 ]"), "echo goodbye", "exit 7")
	spec := n.spec(script, 1)
	if failFirst {
		spec = n.spec(steps(nthRun, "[ $run = 1 ] && exit 1", script), 1)
		spec.Restart = &berthv1.RestartPolicy{Mode: berthv1.RestartOnFailure}
	}
	first, err := n.api.Launch(n.context(), spec)
	check(t, err)
	n.awaitShared("gpu0", "first")
	heir := job{name: "heir", gpus: 1, beats: 2}
	second, err := n.api.Launch(n.context(), n.spec(heir.script(), 1))
	check(t, err)

	first, err = n.api.Stop(n.context(), first.GetId(), patience)
	check(t, err)
	wantEqual(t, "state", first.GetState(), berthv1.TaskKilled)
	wantEqual(t, "exit code", first.GetExitCode(), 7)
	wantEqual(t, "log", n.stdout(first.GetId()), opens(0)+"goodbye\n")
	wantEqual(t, "runs", n.readShared("first"), "began\n")

	second, err = n.see(n.context(), heir, second.GetId())
	check(t, err)
	wantEqual(t, "the heir's state", second.GetState(), berthv1.TaskFinished)
	_, err = n.judge(heir, second)
	check(t, err)
	n.wantNoOverlap()

	for _, task := range []*berthv1.Task{first, second} {
		check(t, n.api.Remove(n.context(), task.GetId(), false))
	}
	n.wantNothingLeft()
}
