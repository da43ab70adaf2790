package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// importing keeps two tests from unpacking Debian into one engine.
var importing sync.Mutex

// debian returns the name of a real Debian image.
func (o *office) debian() string {
	o.t.Helper()
	const name = "berth-test/debian"
	importing.Lock()
	defer importing.Unlock()
	if o.docker("images", "--quiet", name) == "" {
		o.docker("import", "--change", "ENV PATH=/usr/sbin:/usr/bin", cached(o.t, "debian.tar"), name)
	}
	return name
}

// mirror serves the package berth-hello on the engine's loopback, and returns shell that points apt there alone.
func (o *office) mirror() string {
	o.t.Helper()
	pack := exec.Command("sh", "-ec", `umask 022; mkdir -p p/DEBIAN p/usr/bin
printf 'Package: berth-hello\nVersion: 1\nArchitecture: all\nMaintainer: test\nDescription: says hello\n' >p/DEBIAN/control
printf '#!/bin/sh\necho hello\n' >p/usr/bin/berth-hello
printf '#!/bin/sh -e\nuseradd --system --create-home greeter\n' >p/DEBIAN/postinst
chmod +x p/usr/bin/* p/DEBIAN/postinst
dpkg-deb -Zgzip --build p hello.deb
{ cat p/DEBIAN/control; echo Filename: hello.deb; echo Size: $(wc -c <hello.deb); echo SHA256: $(sha256sum hello.deb | cut -c-64); } >Packages`)
	pack.Dir = o.t.TempDir()
	startProcess(o.t, pack).wait().wantCode(0)
	listener, err := o.engine.Listen()
	check(o.t, err)
	o.t.Cleanup(func() { _ = listener.Close() })
	go func() { _ = http.Serve(listener, http.FileServer(http.Dir(pack.Dir))) }()
	return fmt.Sprintf("rm -f /etc/apt/sources.list.d/* && echo 'deb [trusted=yes] http://%s ./' >/etc/apt/sources.list", listener.Addr())
}

func (o *office) stat(path string) (stat syscall.Stat_t) {
	o.t.Helper()
	check(o.t, syscall.Lstat(path, &stat))
	return stat
}

// storedRanges has the owner of each range of subordinate ids, by its first.
func storedRanges(t testing.TB, workDir string) (owners map[uint32]uint32) {
	t.Helper()
	text, err := os.ReadFile(workDir + "/ranges.json")
	check(t, err)
	check(t, json.Unmarshal(text, &owners))
	return owners
}

func (p person) firstID() uint32 {
	p.office.t.Helper()
	owners := storedRanges(p.office.t, p.office.workDir)
	for first, uid := range owners {
		if uid == p.uid {
			return first
		}
	}
	p.office.t.Fatalf("uid %d has no range in %v", p.uid, owners)
	return 0
}

func usersAreRootInside(t *testing.T, o *office) {
	alice := o.alice()
	home := alice.home + ":/h"
	launch := o.command("run", "-d", "-v", home, image, "sh", "-ec", steps(
		"mkdir /output; touch /h/mine /bin/more; echo ::1 mine >>/etc/hosts; echo 1 >/note; ip -o link | grep -q 'lo:.*UP'; test -e /sys/class/net/eth0",
		"echo ready >/dev/stdout", forever))
	launch.Path, launch.Args = "/bin/sh", append([]string{"sh", "-c", `umask 027; exec "$0" "$@"`}, launch.Args...)
	id := strings.TrimSpace(alice.start(launch).wait().wantCode(0).stdout)
	o.awaitStdout(id, "ready")
	mine := o.stat(alice.home + "/mine")
	wantEqual(t, "the file", fmt.Sprintf("%d:%d %o", mine.Uid, mine.Gid, mine.Mode&0o777), "61101:61101 640")
	alice.berth("exec", id, "sh", "-c", "id; umask; grep -E '^(CapEff|NoNewPrivs)' /proc/self/status >/dev/stdout").wantStdout(
		"uid=0(root) gid=0(root) groups=61000(berth),61002(lab),0(root)", "0027", "CapEff:\t00000000a80425fb", "NoNewPrivs:\t0")

	// The engine reads through a mount of its own, which has seen the first file.
	alice.must("cp", id+":/note", "first")
	alice.must("exec", id, "sh", "-c", "echo 2 >/next; mv /next /note")
	alice.must("cp", id+":/note", "second")
	alice.shell("cat first second").wantStdout("1", "2")
	alice.berth("run", "--parent", id, "-u", "7", image, "sh", "-c", "id -un; ls /sys/class/net").wantStdout("user7", "eth0", "lo")
	alice.must("kill", id)

	alice.run("id; touch /h/chosen", "-v", home, "-u", "100000:200000", "--group-add=300000", "--network=host", "--ipc=host").wantStdout(
		"uid=100000(user100000) gid=200000(group200000) groups=61000(berth),61002(lab),200000(group200000),300000(group300000)")
	o.wantOwner(alice.home+"/chosen", alice.uid)
	alice.run("touch /h/shared", "-v", home, "-u", "0:lab").wantCode(0)
	wantEqual(t, "the file's group", o.stat(alice.home+"/shared").Gid, labGID)
	alice.run("touch /h/roots; su user1000 -c 'touch /h/workers'", "-v", home, "--work-user=1000:1000").wantCode(0)
	o.wantOwner(alice.home+"/workers", alice.uid)
	o.wantOwner(alice.home+"/roots", alice.firstID())
	alice.run("true", "-u", "ghost").wantFailure("no user", "ghost")
}

// The kernel allows a user 200 keys, and would start no more containers than that.
func usersTasksTakeNoKeys(t *testing.T, o *office) {
	newcomer := o.person(61177, berthGID)
	id := newcomer.submit("echo ready; " + forever)
	o.awaitStdout(id, "ready")
	newcomer.must("exec", id, "true")
	keyUsers, err := os.ReadFile("/proc/key-users")
	check(t, err)
	wantNowhere(t, fmt.Sprint(newcomer.uid, ":"), string(keyUsers))
	newcomer.must("kill", id)
}

func usersRootGainsNothing(t *testing.T, o *office) {
	alice, bob := o.alice(), o.bob()
	open := o.mkdir(alice.home+"/open", alice.uid, 0o777)
	program, err := exec.LookPath("busybox")
	check(t, err)
	startProcess(t, exec.Command("install", "-m", "6755", program, open+"/id")).wait().wantCode(0)
	o.write(open+"/roots", "treasure\n", 0, 0o660)
	o.write(open+"/bobs", "treasure\n", bob.uid, 0o660)
	check(t, unix.Mknod(open+"/device", unix.S_IFCHR, int(unix.Mkdev(1, 5))))
	check(t, os.Chmod(open+"/device", 0o666))
	bobs := o.mkdir(o.dir+"/bobs", bob.uid, 0o755)
	bob.run("echo treasure >/m/closed; chown 5:5 /m/closed; chmod 660 /m/closed", "-v", bobs+":/m").wantCode(0)

	script := []string{"cp /bin/busybox /m/made; chmod 6755 /m/made; cp /m/made /m/others; chown 5:5 /m/others; chmod 6755 /m/others",
		"awk '$2 == 0 || $2 == 61102 || $2 == 61001' /proc/self/uid_map /proc/self/gid_map", "/m/id -u"}
	for _, try := range []string{
		"cat /m/roots", "cat /m/bobs", "cat /bobs/closed", "chown 0 /m/roots", "chmod 666 /m/bobs", "chown 0 /bobs/closed", "touch /bobs/new", "chown 65536 /m/made",
		"head -c1 /m/device", "mknod /zero c 1 5", "mknod /dev/more c 1 5", "mv /dev/berth /dev/renamed", "chmod 600 /dev/null",
		"mount -t tmpfs tmpfs /tmp", "mount -o remount,rw /ro", "touch /ro/new", "unshare -U true", "ip link set eth0 down", "arping -c1 -I eth0 -D 127.0.0.1",
	} {
		script = append(script, fmt.Sprintf("! %s >/dev/null 2>&1 || echo '%[1]s'", try))
	}
	alice.run(steps(script...), "-v", open+":/m", "-v", bobs+":/bobs", "-v", open+":/ro:ro", "--network=bridge", "--group-add=61001").wantStdout("0")
	made, others := o.stat(open+"/made"), o.stat(open+"/others")
	wantEqual(t, "the owners of set-id files", []uint32{made.Uid, made.Gid, others.Uid, others.Gid}, []uint32{alice.uid, alice.uid, alice.firstID() + 5, alice.firstID() + 5})

	wardens := o.mkdir(open+"/wardens", 0, 0o770)
	check(t, os.Chown(wardens, 0, adminGID))
	alice.run("ls /m/wardens", "-v", open+":/m", "-u", "61101:61001", "--group-add=0").wantFailure("Permission denied")

	_, err = o.engine.Docker("run", "--rm", "--network=none", "--runtime=io.containerd.berth.v2", image, "true")
	wantContains(t, "a start with no namespace", fmt.Sprint(err), "only for the containers that berth makes")
}

func usersOwnTheirSubordinateIDs(t *testing.T, o *office) {
	alice := o.alice()
	data := alice.home + "/data"
	alice.run("touch /d/table; chown -R 999:999 /d; chmod 700 /d", "-v", data+":/d").wantCode(0)
	o.wantOwner(data, alice.firstID()+999)
	o.bob().run("true", "-v", data+":/d").wantRefusal(125, "permission denied")
	alice.run("chown -R 0:0 /d", "-v", data+":/d").wantCode(0)
	alice.shell("rm -r data").wantCode(0)

	subordinate := o.person(alice.firstID()+999, berthGID)
	task := o.task(subordinate.submit("id -u", "-u", strconv.Itoa(int(alice.uid))))
	wantEqual(t, "the task's user", task.GetUser(), "alice")
	wantEqual(t, "its group", o.stat(o.awaitEnd(task.GetId(), "finished", 0).GetSandbox()).Gid, alice.uid)
}

// In over 100 groups, a user has no namespace.
func usersTasksKeepTheirNamespace(_ *testing.T, o *office) {
	alice, crowded := o.alice(), o.alice()
	for gid := range uint32(100) {
		crowded.groups = append(crowded.groups, 63000+gid)
	}
	alice.run("id -u", "--name=inside").wantStdout("0")
	crowded.berth("start", "inside").wantRefusal(1, "is root inside")
	crowded.run("id -u", "--name=outside").wantStdout("61101")
	alice.berth("start", "-a", "outside").wantStdout("61101")
}

func usersCopyToTheirOtherIDs(_ *testing.T, o *office) {
	alice := o.alice()
	o.write(alice.home+"/note", "note\n", alice.uid, 0o644)
	// The volume must be filled all the same, or there is no shell.
	id := alice.must("create", "--network=none", "-u", "70", "-v", "/bin", image, "sh", "-c", forever)
	alice.must("cp", "note", id+":/bin")
	alice.must("start", id)
	alice.must("cp", "note", id+":/etc")
	alice.must("cp", "note", id+":/tmp")
	alice.berth("exec", id, "stat", "-c", "%u", "/bin/note", "/etc/note", "/tmp/note").wantStdout("0", "0", "70")
	alice.must("rm", "-f", id)
}

func usersMountAsUnderDocker(_ *testing.T, o *office) {
	alice := o.alice()
	o.docker("import", "--change", "VOLUME /bin/kept", "--change", "ENV PATH=/bin", o.busyboxTar(), "with-volume")
	for _, user := range []string{"--user=", "--user=61101"} {
		alice.run("touch x; mkdir /c/.cache/vllm; touch /bin/new; stat -c %a /bin/busybox", user, "--tmpfs=/w", "-w", "/w", "-v", "./hf:/c/.cache/hf", "-v", "/bin").wantStdout("755")
		alice.runIn("with-volume", "touch /bin/kept/x", user).wantCode(0)
	}
}

func (o *office) busyboxTar() string {
	archive, id := o.t.TempDir()+"/busybox.tar", o.docker("create", image)
	o.docker("export", "-o", archive, id)
	o.docker("rm", id)
	return archive
}

func usersInstallPackages(_ *testing.T, o *office) {
	alice := o.alice()
	const use = "su greeter -c 'berth-hello; touch ~/file; stat -c %U ~/file /usr/bin/berth-hello'"
	install := steps("if [ $BERTH_ATTEMPT = 1 ]; then", o.mirror(), "{ apt-get update && apt-get install -y berth-hello; } >&2", "fi")
	alice.runIn(o.debian(), steps(install, use), "--network=host", "--name=installed").wantStdout("hello", "greeter", "root")
	alice.berth("start", "-a", "installed").wantStdout("hello", "greeter", "root")
	alice.must("commit", "installed", "greeting")
	alice.runIn("greeting", use).wantStdout("hello", "greeter", "root")
}
