package executor

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/executor/enginetest"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

func TestAnAdopterRecoversTheGapAndGoesLiveAgain(t *testing.T) {
	j := newRig(t, sharedEngine(t)).start(`reach ran; seq 1 100; echo e1 >&2; printf half
		await gap; echo ' a line'; printf '\377\376\n'; seq 101 200; echo e2 >&2
		for n in 16383 16384 40000; do head -c $n /dev/zero; echo; done; printf unfinished; reach gap-over
		await adopted; sleep 2; echo; echo whole; sleep 0.5; printf 'at once'; await end; exit 5`)
	j.printed("half")
	j.kill(j.running().ExecutorPID)
	j.cue("gap")
	j.reached("gap-over")

	j.running()
	j.printed("\x00\n")
	j.cue("adopted")
	j.printed("at once")
	j.cue("end")
	j.wantExit(5, "")
	j.wantRuns(1)
	zeros := func(n int) string { return strings.Repeat("\x00", n) + "\n" }
	j.wantOutput(seq(1, 100)+"half a line\n\xff\xfe\n"+seq(101, 200)+zeros(16383)+zeros(16384)+zeros(40000)+"unfinished\nwhole\nat once", "e1\ne2\n")
}

func TestNoLineIsLostOrRepeatedWhileExecutorsKeepDying(t *testing.T) {
	j := newRig(t, sharedEngine(t)).start(`n=0; until [ -e $BERTH_SANDBOX/end ]; do
		seq $((n+1)) $((n+50)); echo tick >&2; n=$((n+50)); reach round; sleep 0.01; done`)
	for _, rounds := range []int{1, 5, 150, 1, 20, 150} {
		pid, goal := j.running().ExecutorPID, j.times("round")+rounds
		j.eventually("the task goes on", func() bool { return j.times("round") >= goal })
		j.kill(pid)
	}
	j.running()
	j.cue("end")
	j.wantExit(0, "")
	j.wantOutput(seq(1, 50*j.times("round")), strings.Repeat("tick\n", j.times("round")))
}

func TestAGapIsFoundInTheTailOfALongLog(t *testing.T) {
	// Only the last lines are recent enough to be read again.
	j := newRig(t, sharedEngine(t)).start(`echo quiet >&2; seq 1 10000; sleep 6; seq 10001 10010
		await gap; seq 10011 16000; echo quiet >&2; reach gap-over; await end; seq 16001 16010`)
	j.printed("10010\n")
	j.kill(j.running().ExecutorPID)
	j.cue("gap")
	j.reached("gap-over")
	j.running()
	j.printed("16000\n")
	j.cue("end")
	j.wantExit(0, "")
	j.wantOutput(seq(1, 16010), "quiet\nquiet\n")
}

func TestARecordOfALaterVersionIsLeftAloneAndTheTaskGoesOn(t *testing.T) {
	j := newRig(t, sharedEngine(t)).start("await go; exit 4")
	j.kill(j.running().ExecutorPID)
	path := filepath.Join(string(j.root.Attempt(j.id)), "status.json")
	original, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, []byte(`{"version": 2}`), 0o600))
	if reason := j.waiting().Waiting; !strings.Contains(reason, "has format 2") {
		t.Errorf("the attempt waits for %q", reason)
	}
	must(t, os.WriteFile(path, original, 0o600))
	j.cue("go")
	j.wantExit(4, "")
}

func TestAGapBeyondTheEnginesLogIsSaidToBeOne(t *testing.T) {
	j := newRig(t, sharedEngine(t)).start(`echo first; await gap; yes $(printf %01000d 0) | head -c 40040000; echo last`)
	j.printed("first\n")
	j.kill(j.running().ExecutorPID)
	j.cue("gap")
	j.docker.MustDocker(t, "wait", j.name())
	j.wantExit(0, "")
	output := j.output()
	if !strings.Contains(output[berthv1.StreamNotice], "output may be missing") {
		t.Errorf("the notices are %q", output[berthv1.StreamNotice])
	}
	if stdout := output["stdout"]; len(stdout) < 15<<20 || !strings.HasSuffix(stdout, "0\nlast\n") {
		t.Errorf("only %d bytes were recovered, or not the last", len(stdout))
	}
}

func TestATaskThatEndedUnwatchedKeepsItsCodeAndOutput(t *testing.T) {
	j := newRig(t, sharedEngine(t)).start(`echo one; await go; printf two; exit 42`)
	j.printed("one\n")
	j.kill(j.running().ExecutorPID)
	j.cue("go")
	j.docker.MustDocker(t, "wait", j.name())
	if _, err := j.docker.Docker("start", j.name()); err == nil { // This overwrites the engine's exit code.
		t.Error("docker start succeeded")
	}
	j.wantExit(42, "")
	j.wantOutput("one\ntwo", "")
}

func TestAnEndingByHandIsExplained(t *testing.T) {
	docker := sharedEngine(t)
	for name, test := range map[string]struct {
		command   string
		unwatched bool
		cause     string
	}{
		"kill":            {"kill", false, "SIGKILL through the Docker engine"},
		"kill, unwatched": {"kill", true, "SIGKILL through the Docker engine"},
		"rm":              {"rm -f", false, "through the Docker engine"},
		"rm, unwatched":   {"rm -f", true, "removed through the Docker engine"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			j := newRig(t, docker).start("reach ran; echo here; await never", func(l *messages.Launch) { l.Spec.MemoryBytes = 32 << 20 })
			j.printed("here\n")
			if pid := j.running().ExecutorPID; test.unwatched {
				j.kill(pid)
			}
			docker.MustDocker(t, append(strings.Fields(test.command), j.name())...)
			if j.wantExit(137, test.cause).OutOfMemory {
				t.Error("OutOfMemory is set")
			}
			j.wantRuns(1)
		})
	}
}

func TestAPausedTaskCanBeAdopted(t *testing.T) {
	j := newRig(t, sharedEngine(t)).start("echo one; await go; echo two")
	j.printed("one\n")
	pid := j.running().ExecutorPID
	j.docker.MustDocker(t, "pause", j.name())
	j.kill(pid)
	j.running()
	j.docker.MustDocker(t, "unpause", j.name())
	j.cue("go")
	j.wantExit(0, "")
	j.wantOutput("one\ntwo\n", "")
}

func TestATaskRunsOnceWhicheverCallIsCutShort(t *testing.T) {
	docker := sharedEngine(t)
	for _, call := range []string{"create", "attach", "start", "wait"} {
		for _, fault := range []string{"request lost", "answer lost", "executor killed", "request late"} {
			if (call == "attach" || call == "wait") && fault != "request lost" {
				continue
			}
			t.Run(call+", "+fault, func(t *testing.T) {
				t.Parallel()
				trap := newTrap(t, docker, "/"+call)
				j := newRig(t, docker, trap.inFront).prepare("reach ran; echo one; await go; echo two")
				pid := j.open()
				request := <-trap.caught
				switch fault {
				case "answer lost":
					trap.deliver(request)
				case "executor killed":
					trap.deliver(request)
					j.kill(pid)
				case "request late":
					j.kill(pid)
				}
				trap.hangUp()
				j.running()
				j.cue("go")
				j.wantExit(0, "")
				if fault == "request late" && trap.deliver(request) < http.StatusBadRequest {
					t.Error("the engine accepted the late request")
				}
				j.wantRuns(1)
				j.wantOutput("one\ntwo\n", "")
			})
		}
	}
}

func TestAStartThatArrivesAfterTheFenceFails(t *testing.T) {
	docker := sharedEngine(t)
	trap := newTrap(t, docker, "/start")
	j := newRig(t, docker, trap.inFront).start("reach ran")
	request := <-trap.caught
	must(t, j.Fence(j.ctx, j.id))
	if status := trap.deliver(request); status < http.StatusBadRequest {
		t.Errorf("the engine answered %d", status)
	}
	trap.hangUp()
	if !j.wantExit(125, "stopped before it started").Progress.StartedAt.IsZero() {
		t.Error("it has a start time")
	}
	j.wantRuns(0)
}

func TestCollectKillsWhatAStartBroughtUpBeforeTheFence(t *testing.T) {
	docker := sharedEngine(t)
	trap := newTrap(t, docker, "/start")
	j := newRig(t, docker, trap.inFront).start("await never")
	trap.deliver(<-trap.caught)
	must(t, j.Fence(j.ctx, j.id))
	trap.hangUp()
	exit, err := j.Collect(j.ctx, j.id)
	if err != nil || exit.Code != 137 || exit.Cause != "" {
		t.Errorf("Collect returned %+v, %v", exit, err)
	}
}

func TestALaunchIsNotFinishedAfterAReboot(t *testing.T) {
	j := newRig(t, sharedEngine(t)).prepare("reach ran")
	dir := j.root.Attempt(j.id)
	launch, err := dir.Launch()
	must(t, err)
	launch.Boot = "an earlier boot"
	must(t, dir.Prepare(launch))
	j.wantExit(125, "the machine restarted")
	j.wantRuns(0)
}

func TestATaskRidesThroughTheEnginesRestarts(t *testing.T) {
	docker := ownEngine(t, enginetest.Options{})
	r := newRig(t, docker)
	j := r.start(`reach ran; seq 1 10; printf 'cut '
		await stopped; echo short; seq 11 20; reach 20; await up; seq 21 30
		await killed; seq 31 40; reach 40; await down; reach end; exit 6`)
	j.printed("cut ")
	late := r.prepare("reach ran")

	must(t, docker.Stop())
	j.cue("stopped")
	j.reached("20")
	j.waiting()
	if reason := late.waiting().Waiting; !strings.Contains(reason, "Docker engine") {
		t.Errorf("a launch waits for %q", reason)
	}
	must(t, docker.Resume())
	late.wantExit(0, "")
	late.wantRuns(1)
	j.cue("up")
	j.printed("30\n")

	must(t, docker.Kill())
	j.cue("killed")
	j.reached("40")
	must(t, docker.Resume())
	j.printed("40\n")
	j.wantOutput(seq(1, 10)+"cut short\n"+seq(11, 40), "")

	must(t, docker.Stop())
	j.cue("down")
	j.reached("end")
	must(t, docker.Resume())
	j.wantExit(6, "")
	j.wantRuns(1)
	if notice := j.output()[berthv1.StreamNotice]; !strings.Contains(notice, "while the Docker engine was down") {
		t.Errorf("the notice is %q", notice)
	}
}

func TestAnEngineWithoutLiveRestoreEndsItsTasks(t *testing.T) {
	docker := ownEngine(t, enginetest.Options{NoLiveRestore: true})
	j := newRig(t, docker).start("reach ran; echo here; await never")
	j.printed("here\n")
	j.running()
	must(t, docker.Restart())
	j.wantExit(143, "Docker engine")
	j.wantRuns(1)
	if stdout := j.output()["stdout"]; stdout != "here\n" {
		t.Errorf("stdout is %q", stdout)
	}
}

func TestAnEngineThatHangsOrDiesInALaunch(t *testing.T) {
	docker := ownEngine(t, enginetest.Options{})

	t.Log("A hung engine holds a launch up, but no call outlasts its context.")
	j := newRig(t, docker).prepare("reach ran")
	must(t, docker.Freeze())
	j.waiting()
	must(t, j.Fence(j.ctx, j.id))
	short, cancel := context.WithTimeout(j.ctx, 100*time.Millisecond)
	defer cancel()
	if err := j.RemoveContainer(short, j.id); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("RemoveContainer returned %v", err)
	}
	wantError(t, j.Terminate(short, j.id), "does not answer")
	must(t, docker.Thaw())
	j.wantExit(125, "stopped before it started")
	j.wantRuns(0)

	t.Log("An engine that died in a start cannot say whether the task ran.")
	trap := newTrap(t, docker, "/start")
	j = newRig(t, docker, trap.inFront).start("reach ran")
	<-trap.caught
	must(t, docker.Kill())
	trap.hangUp()
	must(t, docker.Resume())
	j.wantExit(125, "may have run")
}

// The task answers the engine's stop signal with 0, and no call of its executor's is refused.
func TestARestartBehindSystemdsSocketIsNoSuccess(t *testing.T) {
	docker := ownEngine(t, enginetest.Options{NoLiveRestore: true})
	host, down, up := heldSocket(t, docker)
	j := newRig(t, docker, func(c *Config) { c.DockerHost = host }).start(`trap "exit 0" TERM; echo here; await never`)
	j.printed("here\n")
	j.running()
	down()
	must(t, docker.Restart())
	up()
	j.wantExit(0, "restarted without live-restore")
}
