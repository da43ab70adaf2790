package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/berth/berth/executor/enginetest"
	"github.com/berth/berth/messages/berthv1"
)

func TestUsers(t *testing.T) {
	t.Parallel()
	o := startOffice(t, enginetest.Options{})
	for name, test := range map[string]func(*testing.T, *office){
		"the socket admits only its groups":               usersAreAdmittedByGroup,
		"a task runs as its owner and no more":            usersTasksRunAsThem,
		"a task takes none of its owner's keys":           usersTasksTakeNoKeys,
		"a task is root inside, and its owner outside":    usersAreRootInside,
		"root inside is nobody else on the node":          usersRootGainsNothing,
		"a subordinate id counts as its owner":            usersOwnTheirSubordinateIDs,
		"mounts work with and without a namespace":        usersMountAsUnderDocker,
		"each start has the first one's kind of ids":      usersTasksKeepTheirNamespace,
		"a copy reaches what the task's other ids own":    usersCopyToTheirOtherIDs,
		"Debian's packages install":                       usersInstallPackages,
		"what amounts to root is refused by name":         usersAreRefusedRoot,
		"a request past the limit is refused":             usersAreRefusedHugeRequests,
		"images made for root work":                       usersRunREADMELines,
		"a stranger sees little and touches nothing":      usersAreStrangers,
		"a mount needs the caller's own access":           usersMountOnlyWhatTheyReach,
		"a link swapped in later is not followed":         usersCannotSwapALink,
		"root never walks into a mount":                   usersGainNothingFromTheEngine,
		"copies are made with the caller's rights":        usersCopyAsThemselves,
		"files are fetched with the caller's rights":      usersFetchWithTheirOwnRights,
		"Mesos's API gives no more rights":                usersHaveTheirOwnRightsAtTheAgent,
		"a hung mount stalls only its own task":           usersHungMountStallsOneTask,
		"a build makes a tag of the caller's own":         usersBuildTheirOwnImages,
		"a build installs Debian's packages":              usersBuildOnDebian,
		"a build has no privileges":                       usersBuildWithoutPrivileges,
		"a build is out of its caller's reach":            usersCannotReachTheirBuilds,
		"a load replaces nobody else's tag":               usersLoadTheirOwnImages,
		"a registry gets the caller's login and no other": usersPullWithTheirOwnLogins,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, o.within(t))
		})
	}
}

func usersAreAdmittedByGroup(t *testing.T, o *office) {
	o.person(61103).berth("ps").wantRefusal(1, "no permission")
	o.person(61104, adminGID).run("id -u", "--cap-add=NET_ADMIN").wantStdout("0")
	o.person(61105, berthGID).run("id -un", "-u", "61105").wantStdout("user61105")
	o.bob().berth("gpus", "drain", "0").wantRefusal(1, "admin")
	wantContains(t, "the error", o.tryStart("--admin-group=0", "--socket-group=no-such-group", "--work-dir", o.dir+"/other", "--socket", o.dir+"/other.sock",
		"--cgroups-root", o.cgroupsRoot+"x").wantCode(1).stderr, "--socket-group", "no-such-group")
}

func usersTasksRunAsThem(t *testing.T, o *office) {
	alice := o.alice()
	id := alice.submit(steps(`echo mine >$BERTH_SANDBOX/file; touch /new/file ~/file; echo ready`, forever), "-v", "./made/here:/new", "-w", "/new", "--gpus=1", "-u", "alice")
	o.awaitStdout(id, "ready")
	describe := `id; echo $USER $HOME; pwd; grep -E '^(CapBnd|CapEff|NoNewPrivs)' /proc/self/status`
	alice.berth("exec", id, "sh", "-c", describe).wantStdout(
		"uid=61101(alice) gid=61101(alice) groups=61000(berth),61002(lab),61101(alice)", "alice /root", "/new",
		"CapEff:\t0000000000000000", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1")
	task := o.task(id)
	wantEqual(t, "the task's user", task.GetUser(), "alice")
	wantContains(t, "opening its GPU", alice.berth("exec", id, "cat", fmt.Sprint("/dev/nvidia", task.GetGpus()[0].GetMinor())).stderr, "No such device")
	for _, path := range []string{"/made", "/made/here", "/made/here/file"} {
		o.wantOwner(alice.home+path, alice.uid)
	}

	alice.shell("cat " + task.GetSandbox() + "/file").wantStdout("mine")
	o.bob().shell("cat " + task.GetSandbox() + "/file").wantFailure("Permission denied")
	alice.shell("ls " + task.GetSandbox() + "/../attempt-1").wantFailure("Permission denied")
	alice.berth("run", "--parent", id, "-u", "61101:lab", image, "id", "-g").wantStdout("61002")

	check(t, os.Symlink(alice.home+"/made", task.GetSandbox()+"/link"))
	alice.must("rm", "-f", id)
	o.wantOwner(alice.home+"/made/here/file", alice.uid)
}

func usersAreRefusedRoot(_ *testing.T, o *office) {
	bob := o.bob()
	for flag, name := range map[string]string{
		"--privileged": "--privileged", "--cap-add=SYS_ADMIN": "--cap-add", "--device=/dev/null:/n": "--device",
		"--network=container:other": "--network", "--publish=80:80": "port 80",
		"--ulimit=rtprio=99": "rtprio", "--tmpfs=/t:suid": "suid", "--label=berth.attempt=x": "berth.attempt", "--volume=/dev/null:/n": "device",
	} {
		bob.berth("run", flag, image, "true").wantRefusal(125, name)
	}
}

func usersAreRefusedHugeRequests(t *testing.T, o *office) {
	_, err := o.api.Launch(o.context(), &berthv1.TaskSpec{Image: image, Command: []string{strings.Repeat("x", 1<<20)}})
	wantContains(t, "the error", fmt.Sprint(err), strconv.Itoa(1<<20))
}

func usersRunREADMELines(_ *testing.T, o *office) {
	alice, bob := o.alice(), o.bob()
	alice.run("echo weights >~/.ollama/model; touch ~/.cache/huggingface/model; mkdir ~/.cache/vllm; touch /home/jovyan/work/book /t/x /anon/x; ulimit -s",
		"-v", "ollama:/root/.ollama", "-v", alice.home+"/.cache/huggingface:/root/.cache/huggingface", "-v", alice.home+":/home/jovyan/work",
		"--tmpfs=/t", "-v", "/anon", "--network=bridge", "-p", "11434:11434", "--ipc=host", "--ulimit=memlock=-1", "--ulimit=stack=67108864",
	).wantStdout("65536")
	o.wantOwner(alice.home+"/.cache/huggingface/model", alice.uid)
	o.wantOwner(alice.home+"/book", alice.uid)
	alice.run("cat /v/model", "-v", "ollama:/v").wantStdout("weights")
	bob.run("ls /v | wc -l", "-v", "ollama:/v").wantStdout("0")
}

func usersAreStrangers(t *testing.T, o *office) {
	alice, bob := o.alice(), o.bob()
	imageID := alice.build([]string{"-t", "private"}, "FROM "+image, "ENV PRIVATE=1").wantCode(0).stdout[len("sha256:"):][:12]
	events := bob.start(o.command("events", "--json"))
	// Until it has seen one task, the stream may not be connected.
	var failed string
	for failed == "" || !strings.Contains(events.stdout.String(), failed) {
		failed = alice.must("run", "-d", "--network=none", "-e", "TOKEN=variable-7731", "private", "/missing-7731")
		o.awaitState(failed, berthv1.TaskFailed)
		if !events.running() {
			t.Fatal(events.wait())
		}
	}
	const unstarted = "unstarted"
	alice.berth("run", "--name", unstarted, "--network=none", "--init=false", "-e", "TOKEN=variable-7731", "private", "/missing-7731").wantCode(127)
	wantContains(t, "the reason", o.awaitState(unstarted, berthv1.TaskFailed).GetReason(), "missing-7731")
	id := strings.TrimSpace(alice.runIn("private", steps("echo argument-7731", forever), "-d", "-e", "TOKEN=variable-7731", "-v", alice.home+":/mount-7731").wantCode(0).stdout)
	o.awaitStdout(id, "argument")
	wantContains(t, "bob's ps", bob.must("ps"), id[:8], "alice")
	wantContains(t, "alice's inspect", alice.must("inspect", id), "argument-7731", "variable-7731")
	events.awaitStdout(id)
	seen := []string{events.stdout.String(), bob.must("ps", "-a", "--json")}
	for _, task := range []string{id, failed, "alice/" + unstarted} {
		seen = append(seen, bob.must("inspect", task), bob.must("trace", "--json", task))
	}
	wantNowhere(t, "-7731", seen...)
	wantNowhere(t, imageID, seen...)
	wantNowhere(t, "variable-7731", o.daemon.stderr.String())
	wantNowhere(t, "argument-7731", o.daemon.stderr.String())
	wantNowhere(t, "variable-7731", alice.must("trace", "--json", id), bob.shell("cat /proc/[0-9]*/cmdline").stdout)
	for _, args := range [][]string{
		{"logs", id}, {"stop", id}, {"kill", id}, {"rm", "-f", id}, {"exec", id, "true"}, {"attach", id},
		{"cp", id + ":/bin/busybox", "."}, {"update", id, "--cpus=0.5"}, {"run", "--parent", id, image, "true"},
	} {
		bob.berth(args...).wantFailure("alice")
	}
	wantEqual(t, "the state", o.task(id).GetState(), berthv1.TaskRunning)
	o.person(61104, adminGID).must("stop", id)
}

// vault makes a folder that only root can enter, with one inside that anyone could read.
func (o *office) vault(in string) string {
	inner := o.mkdir(o.mkdir(in+"/vault", 0, 0o700)+"/inner", 0, 0o755)
	o.write(inner+"/secret", "treasure\n", 0, 0o644)
	return inner
}

func usersMountOnlyWhatTheyReach(_ *testing.T, o *office) {
	alice, bob := o.alice(), o.bob()
	inner := o.vault(alice.home)
	check(o.t, os.Symlink(inner, alice.home+"/link"))
	roots := o.mkdir(alice.home+"/roots", 0, 0o755)
	o.write(roots+"/notes", "read me\n", 0, 0o644)
	for _, source := range []string{inner, alice.home + "/vault", alice.home + "/link", bob.home, roots + "/missing"} {
		alice.run("true", "-v", source+":/m").wantRefusal(125, source, "permission denied")
	}
	alice.run("true", "-v", "/proc/self/cwd:/m").wantRefusal(125, "/proc/self/cwd")
	o.wantMissing(roots + "/missing")

	lab := o.mkdir(o.dir+"/lab", 0, 0o770)
	check(o.t, os.Chown(lab, 0, labGID))
	bob.run("true", "-v", lab+":/m").wantRefusal(125, "permission denied")
	alice.run("cat /notes; touch /lab/x; (echo >/notes || echo >/roots/x || echo >/ro/x || echo refused) 2>/dev/null",
		"-v", lab+":/lab", "-v", roots+":/roots", "-v", roots+"/notes:/notes", "-v", alice.home+":/ro:ro").wantStdout("read me", "refused")
}

func usersCannotSwapALink(t *testing.T, o *office) {
	alice := o.alice()
	inner := o.vault(alice.home)
	first := alice.submit("until [ -e /h/go ]; do sleep 0.1; done", "-v", alice.home+":/h")
	second := alice.submit("cat /m/secret", "-v", o.mkdir(alice.home+"/mine", alice.uid, 0o755)+":/m", "--after", first)
	alice.shell("rmdir mine && ln -s " + inner + " mine && touch go").wantCode(0)
	wantContains(t, "the reason", o.awaitEnd(second, berthv1.TaskFailed, 125).GetReason(), "permission denied")
	wantNowhere(t, alice.home, o.bob().must("inspect", second), o.bob().must("trace", "--json", second))
}

func usersGainNothingFromTheEngine(t *testing.T, o *office) {
	alice := o.alice()
	o.vault(alice.home)
	roots, home := o.mkdir(alice.home+"/roots", 0, 0o755), alice.home+":/h"
	alice.run("true", "-v", home, "-v", "volume:/h/roots/point").wantFailure("mount point", "permission denied")
	alice.run("cat secret", "-v", home, "-w", "/h/vault/inner").wantFailure("can't cd")
	o.wantMissing(roots + "/point")

	id := alice.submit(steps("touch data/x; pwd", forever), "-v", home+":ro", "-v", alice.home+"/project:/h/project", "-v", "nested:/h/project/sub/data", "-w", "/h/project/sub",
		"--health-cmd=test -e data/x", "--health-interval=200ms")
	o.awaitStdout(id, "/h/project/sub\n")
	alice.berth("exec", id, "ls", "data").wantStdout("x")
	o.awaitTask(id, "healthy", func(task *berthv1.Task) bool { return task.GetHealth() == "healthy" })
	alice.must("kill", id)
	o.wantOwner(alice.home+"/project/sub/data", alice.uid)
	o.wantMissing(alice.home + "/project/sub/data/x")

	// With no mounts, a task can still turn its working folder into a link to the sandbox.
	checked := alice.submit(steps("pwd", forever), "-w", "/root/work", "--health-cmd=true", "--label=checked")
	o.awaitStdout(checked, "/root/work\n")
	container := strings.TrimSpace(o.docker("ps", "-q", "--filter=label=checked"))
	wantEqual(t, "the folder that root enters", strings.TrimSpace(o.docker("inspect", "-f", "{{.Config.WorkingDir}}", container)), "/")
	alice.must("kill", checked)

	o.alice().build([]string{"-t", "linked"}, "FROM "+image, "RUN ln -s /h/roots /berth && echo 61002:x:0: >/etc/group").wantCode(0)
	alice.runIn("linked", "true", "-v", home).wantFailure("/berth/sandbox", "inside the mount")
	o.wantMissing(roots + "/sandbox")
	wantEqual(t, "the groups", alice.runIn("linked", "id -G", "-u", "alice").wantCode(0).stdout, "61101 61000 61002\n")
}

func usersCopyAsThemselves(_ *testing.T, o *office) {
	alice := o.alice()
	work := o.mkdir(alice.home+"/work", alice.uid, 0o755)
	o.vault(work)
	alice.run("mkdir /w/out; echo mounted >/w/out/a; echo layer >/tmp/b; ln -s /w/vault/inner /tmp/link; ln -s $BERTH_SANDBOX /tmp/sandbox", "-v", work+":/w", "--name=copied").wantCode(0)
	sandbox := o.task("copied").GetSandbox()
	o.write(alice.home+"/roots", "treasure\n", 0, 0o600)
	alice.shell("echo own >" + sandbox + "/own; mv roots " + sandbox).wantCode(0)
	alice.must("cp", "copied:/berth/sandbox/own", ".")
	alice.berth("cp", "copied:/berth/sandbox/roots", ".").wantFailure("permission denied")
	alice.berth("cp", "copied:/tmp/sandbox/roots", ".").wantFailure("/tmp/sandbox/roots")
	alice.berth("cp", "copied:/berth", "refused").wantFailure("permission denied")
	alice.shell("rm -f " + sandbox + "/roots").wantCode(0)
	alice.must("cp", "copied:/berth", ".")
	alice.shell("cat own; find berth; find refused -name roots").wantStdout("own", "berth", "berth/sandbox", "berth/sandbox/own")
	alice.must("cp", "copied:/w/out", ".")
	alice.must("cp", "copied:/tmp/b", ".")
	alice.shell("cat out/a b").wantStdout("mounted", "layer")
	alice.berth("cp", "copied:/w/vault/inner/secret", ".").wantFailure("permission denied")
	alice.berth("cp", "copied:/tmp/link/secret", ".").wantFailure("/tmp/link/secret")
}

func usersHungMountStallsOneTask(t *testing.T, o *office) {
	alice := o.alice()
	hung := o.mkdir(alice.home+"/hung", alice.uid, 0o755)
	server, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0) // It never answers.
	check(t, err)
	defer server.Close()
	mount := exec.Command("nsenter", "--mount", "--target", strconv.Itoa(o.daemon.cmd.Process.Pid),
		"mount", "-i", "-t", "fuse", "-o", "fd=3,rootmode=40000,user_id=0,group_id=0,allow_other", "hung", hung)
	mount.ExtraFiles = []*os.File{server}
	startProcess(t, mount).wait().wantCode(0)

	const stalled = "stalled"
	alice.start(o.command("run", "--name", stalled, "-v", hung+"/data:/m", image, "true"))
	o.awaitState(stalled, berthv1.TaskStarting)
	alice.run("echo fine", "-v", alice.home+"/other:/m").wantStdout("fine")
	wantEqual(t, "the state", o.task(stalled).GetState(), berthv1.TaskStarting)
	alice.must("stop", stalled)
	o.awaitState(stalled, berthv1.TaskKilled)
}
