package e2e

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/berth/berth/executor/enginetest"
	"github.com/berth/berth/messages/berthv1"
)

func TestLastingTasks(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]enginetest.Options{"on a new engine": {}, "on the oldest": {Old: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := startOffice(t, options)
			t.Run("work goes on with another GPU", func(t *testing.T) { usersCarryOnTheNextDay(t, o.within(t)) })
			t.Run("files are copied in", func(t *testing.T) { usersCopyIntoTheirTasks(t, o.within(t)) })
		})
	}
}

func usersCarryOnTheNextDay(t *testing.T, o *office) {
	alice, bob := o.alice(), o.bob()
	const install = `mkdir -p ~/.ssh; [ -e ~/tool ] || { echo 'echo tool works' >~/tool; chmod +x ~/tool; chmod 700 ~/.ssh; echo kept >/data/file; }`
	id := alice.submit(steps(install, "echo ready $BERTH_ATTEMPT", forever), "--gpus=1", "--name=night", "-v", "/data", "-e", "WORD=mine")
	o.awaitStdout(id, "ready 1")
	first := o.task(id).GetGpus()[0].GetUuid()
	bob.berth("restart", id).wantRefusal(1, "belongs to alice")
	bob.berth("commit", id, "taken").wantRefusal(1, "belongs to alice")
	bob.berth("rename", id, "taken").wantRefusal(1, "belongs to alice")
	alice.must("stop", "night")

	// A stopped task holds no GPU, and a start waits its turn.
	holder := bob.submit(forever, "--gpus=2")
	o.awaitState(holder, berthv1.TaskRunning)
	alice.berth("start", "night").wantStdout("night")
	wantEqual(t, "the state", o.task(id).GetState(), berthv1.TaskQueued)
	o.must("gpus", "drain", first)
	defer o.must("gpus", "undrain", first)
	bob.must("rm", "-f", holder)
	o.awaitStdout(id, "ready 2")
	task := o.task(id)
	second := task.GetGpus()[0].GetUuid()
	if second == first || !task.GetLasting() {
		t.Errorf("after %s, the start gives %v", first, task)
	}
	const describe = `~/tool; cat /data/file; stat -c %a ~/.ssh; echo $BERTH_GPUS`
	alice.berth("exec", "night", "sh", "-ec", describe).wantStdout("tool works", "kept", "700", second)
	alice.must("rename", "night", "day")
	alice.berth("inspect", "night").wantCode(1)
	alice.berth("restart", "-t0", "day").wantStdout("day")
	alice.berth("exec", "day", "sh", "-ec", describe+" $BERTH_TASK_NAME").wantStdout("tool works", "kept", "700", second+" day")

	alice.must("commit", "-c", "ENV MORE=more", "day", "own/day")
	alice.must("rm", "-f", "day")
	alice.runIn("own/day", `~/tool; echo $WORD $MORE; [ ! -e /data/file ]`, "--rm").wantStdout("tool works", "mine more")
	wantNowhere(t, second, o.docker("image", "inspect", "--format={{json .Config}}", "berth.invalid/u61101/docker.io/own/day"))
	wantNowhere(t, "own/day", bob.must("images"))
	wantNowhere(t, id, o.docker("ps", "--all"), o.docker("images"))
	alice.must("rmi", "own/day")
}

func usersCopyIntoTheirTasks(t *testing.T, o *office) {
	alice, bob := o.alice(), o.bob()
	o.write(alice.home+"/note", "note\n", alice.uid, 0o644)
	o.write(alice.home+"/program", "", alice.uid, 0o755|os.ModeSetuid)
	own, closed := o.mkdir(alice.home+"/own", alice.uid, 0o755), o.mkdir(alice.home+"/closed", 0, 0o755)
	script := steps("cat /tmp/* /own/* /volume/*", "[ ! -u /tmp/program ]", "[ ! -e /own/stay ] || "+forever)
	id := alice.must("create", "--network=none", "--name=filled", "-v", own+":/own", "-v", closed+":/closed", "-v", "/volume", image, "sh", "-ec", script)
	wantContains(t, "the listing", alice.must("ps", "-a", "--filter", "status=created"), "filled")
	bob.berth("cp", "/etc/passwd", id+":/tmp").wantRefusal(1, "belongs to alice")

	copyAll := func(name string) {
		for _, folder := range []string{"/tmp/", "/own/", "/volume/"} {
			alice.must("cp", "note", "filled:"+folder+name)
		}
		o.wantOwner(own+"/"+name, alice.uid)
		alice.must("cp", "program", "filled:/tmp")
		alice.berth("cp", "note", "filled:/closed").wantRefusal(1, "permission denied")
		alice.berth("cp", "note", "filled:/absent/").wantRefusal(1, "no such folder")
		wantContains(t, "the copy back", alice.must("cp", "filled:/tmp/"+name, "-"), "note\n")
	}
	copyAll("created")
	wantEqual(t, "the first run", alice.must("start", "-a", "filled"), strings.TrimSpace(strings.Repeat("note\n", 3)))
	task := o.task(id)
	if task.GetAttempt() != 1 || task.GetCollectAt() != nil {
		t.Errorf("after its first run, the task is %v", task)
	}
	copyAll("stopped")
	alice.berth("cp", "own", "filled:/").wantRefusal(1, "is a mount")
	o.write(own+"/stay", "", alice.uid, 0o644)
	alice.must("start", "filled")
	copyAll("running")
	alice.berth("exec", "filled", "sh", "-ec", "cat /tmp/* /own/* /volume/* | wc -l; [ ! -u /tmp/program ]; for f in /tmp/*; do [ -O $f ]; done").wantStdout("9")
	alice.must("rm", "-f", "filled")
}

func TestWhatCanBeStarted(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU).as(root)
	n.run("true", "--rm", "--name=gone").wantCode(0)
	n.berth("start", "gone").wantRefusal(1, "--rm")
	n.berth("restart", n.launch(forever, "--rm").GetId()).wantRefusal(1, "--rm")
	n.berth("create", "--array=0-1", image).wantRefusal(1, "--array")
	n.berth("create", "--pull=never", "absent").wantRefusal(1, "absent")

	// An admin's mounts are the engine's, and a failed start loses nothing.
	n.must("create", "--network=none", "--name=late", "-v", "/volume", image, "/volume/program")
	wantNowhere(t, "FAILED", n.must("trace", "late"))
	n.run("true", "--after=late").wantRefusal(125, "only created")
	n.berth("rename", "late", "no good").wantRefusal(1, "not allowed")
	n.must("cp", "/etc/passwd", "late:/tmp/first")
	n.berth("start", "-a", "late").wantCode(127)
	check(t, os.WriteFile(n.shared+"/program", []byte("#!/bin/sh\nls /tmp/first; exit 3\n"), 0o755))
	n.must("cp", n.shared+"/program", "late:/volume")
	n.restart()
	wantEqual(t, "the output", n.berth("start", "-a", "late").wantCode(3).stdout, "/tmp/first\n")
}

// liveThroughAStart asks again for a start that the crash lost.
func liveThroughAStart(n *node) {
	spec := n.spec("echo ran >>/runs; wc -l </runs", 1)
	spec.Mounts = nil // With /shared come the probe's nodes, which no user's kept files may hold.
	id := n.finish(spec)(berthv1.TaskFinished, 0).GetId()
	eventually(n.t, func() error {
		task, err := n.api.Wait(n.context(), id)
		if err != nil || task.GetAttempt() > 1 {
			return err
		}
		_, err = n.api.Start(n.context(), id)
		return errors.Join(errors.New("it has run only once"), err)
	})
	wantEqual(n.t, "the log", n.stdout(id), "1\n2\n")
}

func startsOnItsOwnNode(t *testing.T, f *fleet) {
	here, there := f.nodes[0], f.nodes[1]
	const script = "echo ran >>/runs; wc -l </runs"
	here.must("run", "--network=none", "--gpus=1", "--name=ran", "--role=capped", "--reschedule", "--node", there.name, image, "sh", "-c", script)
	there.must("create", "--network=none", "--gpus=1", "--name=made", "--role=capped", image, "sh", "-c", script)

	// Each start passes the fleet's queue, so the role's limit holds.
	full := here.hold("full", "--role=capped", "--gpus=2", "--node", here.name)
	here.must("start", "ran", "made")
	for _, name := range []string{"ran", "made"} {
		here.awaitReason(name, "limit")
	}
	here.must("rm", "-f", full.GetId())
	for name, log := range map[string]string{"ran": "1\n2\n", "made": "1\n"} {
		there.wantRan(here.awaitEnd(name, berthv1.TaskFinished, 0))
		wantEqual(t, "the log of "+name, here.stdout(name), log)
	}

	here.run("true", "--name=taken", "--node", here.name).wantCode(0)
	here.berth("rename", "ran", "taken").wantRefusal(1, "in use")
	here.must("rename", "ran", "again")
	here.run("true", "--name=ran").wantCode(0)
	here.must("cp", "/etc/passwd", "again:/tmp")
	f.nodes[2].berth("start", "-a", "again").wantStdout("3")
}
