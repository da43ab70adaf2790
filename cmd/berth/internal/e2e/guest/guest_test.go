package guest

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"
)

const (
	module = "github.com/berth/berth"
	// patience is for a loaded machine without KVM.
	patience = 25 * time.Minute

	verdict = "every test in the guest passed"
	// script runs at each boot.
	script = `#!/bin/sh
cd /payload
if [ ! -e rebooted ]; then
	./isolator.test -test.v -test.run 'OwnGPUs|Recovery.*Verdict|Paused' && ./inside.test -test.v -test.run '^TestFirstBoot$' &&
		touch rebooted && exec systemctl reboot
else
	./inside.test -test.v -test.run '^TestAfterReboot$' && echo '` + verdict + `' && exec systemctl poweroff -ff
fi
journalctl --no-pager --lines=150 --unit=berth --unit=docker --unit='berth-*'
systemctl poweroff -ff
`
)

func TestUnderSystemdAndCgroupV2(t *testing.T) {
	if testing.Short() {
		t.Skip("needs qemu and the guest's image")
	}
	image := filepath.Join(cmp.Or(os.Getenv("BERTH_TEST_CACHE"), "/var/cache/berth-test"), "guest")
	if _, err := os.Stat(image); err != nil {
		t.Fatalf("%v; `make test` builds it", err)
	}
	dir := t.TempDir()
	payload := buildPayload(t, dir)

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	// It can use only one processor, so it must not wait for that behind the other tests.
	qemu := exec.CommandContext(ctx, "nice", "-n", "-15", "qemu-system-x86_64",
		// One plain processor is cheapest to emulate: two spin on each other's locks.
		"-m", "2048", "-smp", "1", "-cpu", "Nehalem", "-nic", "none", "-display", "none", "-snapshot",
		"-serial", "file:"+dir+"/console", "-serial", "file:"+dir+"/output",
		"-kernel", image+"/kernel", "-initrd", image+"/initrd",
		"-drive", "if=virtio,format=raw,file="+image+"/disk", "-drive", "if=virtio,format=raw,file="+payload,
		// Mitigations and AppArmor are very slow to emulate, and have no part in the filter.
		"-append", "root=/dev/vda rw console=ttyS0 mitigations=off apparmor=0 systemd.mask=serial-getty@ttyS0.service")
	// The signal comes when the thread that forked qemu ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	complaints, err := qemu.CombinedOutput()

	output, _ := os.ReadFile(dir + "/output")
	t.Logf("the guest's tests:\n%s", bytes.ReplaceAll(output, []byte("\r"), nil))
	if err != nil || !strings.Contains(string(output), verdict) {
		console, _ := os.ReadFile(dir + "/console")
		t.Fatalf("the guest failed (qemu: %v %s); its console ends:\n%q", cmp.Or(ctx.Err(), err), complaints, console[max(0, len(console)-2000):])
	}
}

// buildPayload makes the disk with the programs under test.
func buildPayload(t *testing.T, dir string) string {
	files := filepath.Join(dir, "files")
	run(t, "go", "build", "-buildvcs=false", "-ldflags=-s -X main.version=guest-old", "-o", files+"/berth-old", module+"/cmd/berth")
	run(t, "go", "build", "-buildvcs=false", "-ldflags=-s -X main.version=guest-new", "-o", files+"/berth-new", module+"/cmd/berth")
	run(t, "go", "test", "-c", "-ldflags=-s", "-o", files+"/isolator.test", module+"/isolator")
	run(t, "go", "test", "-c", "-ldflags=-s", "-tags=guest", "-o", files+"/inside.test", "./inside")
	run(t, "cp", "../../../berth.service", files)
	if err := os.WriteFile(files+"/run", []byte(script), 0o755); err != nil {
		t.Fatal(err)
	}
	disk := filepath.Join(dir, "payload")
	run(t, "mke2fs", "-q", "-t", "ext4", "-d", files, disk, "512M")
	return disk
}

func run(t *testing.T, program string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	// Without cgo the programs don't depend on the host's C library. Simulated GPUs need none.
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOARCH=amd64", "GOFLAGS=")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
}
