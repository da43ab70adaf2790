package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// scratchSystem is shell that gives its mount namespace a /etc, /usr and /var
// whose changes are thrown away, and hides the machine's systemd.
const scratchSystem = `mount -t tmpfs scratch "$0"
for top in etc usr var; do
	mkdir "$0/$top" "$0/$top.work"
	mount -t overlay -o "lowerdir=/$top,upperdir=$0/$top,workdir=$0/$top.work" scratch "/$top"
done
[ ! -d /run/systemd ] || mount -t tmpfs scratch /run/systemd
echo ready
exec sleep 100000`

func TestThePackageInstallsAndRunsATask(t *testing.T) {
	t.Parallel()
	n := newNode(t, sharedEngine(t), twoGPUs).as(root)
	out, scratch := t.TempDir(), t.TempDir()
	check(t, goBuild(out+"/write-manual", "../manual"))
	startProcess(t, exec.Command(out+"/write-manual", out+"/manual")).wait().wantCode(0)
	pack := exec.Command("../../dist/pack", strippedProgram(t, n.program), out+"/manual", "1.0", out)
	pack.Env = append(os.Environ(), "DPKG_DEB_COMPRESSOR_LEVEL=1", "GZIP=-1") // Compressing is most of the work.
	startProcess(t, pack).wait().wantCode(0)

	// It outlives the test's own processes, since the node's clean-up runs the installed berth.
	system := spawn(t, exec.Command("unshare", "--mount", "--propagation", "slave", "sh", "-euc", scratchSystem, scratch))
	defer system.kill()
	system.awaitStdout("ready")
	enter := fmt.Sprintf("nsenter --mount=/proc/%d/ns/mnt", system.cmd.Process.Pid)
	inside := func(script string) string {
		return startProcess(t, exec.Command("sh", "-c", enter+` sh -euc "$0"`, script)).wait().wantCode(0).stdout
	}
	inside("dpkg --install " + out + "/berth_1.0_*.deb")

	wantContains(t, "the group", inside("getent group berth"), "berth:")
	files := inside("dpkg --listfiles berth")
	wantContains(t, "the package", files, "/systemd/system/berth.service", "/man1/berth-run.1.gz", "/completions/berth", "/usr/bin/containerd-shim-berth-v2", "/CHANGELOG.md")
	for file := range strings.Lines(inside("tar -tf " + out + "/berth_1.0_linux_*.tar.gz")) {
		wantContains(t, "the package", files, "/"+file)
	}

	// systemd would find a bare name there first.
	inside(`printf '#!/bin/sh\nexit 1\n' >/usr/local/bin/berth; chmod +x /usr/local/bin/berth`)
	started := strings.Fields(inside("sed -n s/^ExecStart=//p /usr/lib/systemd/system/berth.service"))[0]

	own := n.program
	n.program = filepath.Join(out, "berth")
	// The harness's own group is left out, so that the package's applies.
	check(t, os.WriteFile(n.program, []byte(steps("#!/bin/sh",
		`for arg; do shift; case $arg in --socket-group=*) ;; *) set -- "$@" "$arg" ;; esac; done`,
		"exec "+enter+` sh -ac '. /etc/default/berth; PATH=/usr/local/bin:$PATH; exec `+started+` "$@"' berth "$@"`)), 0o755))
	n.start()
	wantEqual(t, "the socket's group", inside("stat -c %G "+n.socket), "berth\n")
	wantEqual(t, "what the task opens", n.run(probe, "--gpus=device=1").wantCode(0).stdout, opens(1))
	wantEqual(t, "what srun prints", inside("PATH=/usr/lib/berth/slurm:$PATH BERTH_HOST=unix://"+n.socket+" srun -D / -G1 printenv SLURM_GPUS_ON_NODE"), "1\n")
	n.removeAll()
	n.stop()

	n.program = own
	n.start()
}

// strippedProgram is quicker to pack.
func strippedProgram(t *testing.T, program string) string {
	stripped := filepath.Join(t.TempDir(), "berth")
	startProcess(t, exec.Command("strip", "-o", stripped, program)).wait().wantCode(0)
	return stripped
}
