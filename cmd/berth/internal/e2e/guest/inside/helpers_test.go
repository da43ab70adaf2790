//go:build guest

// Package inside holds the tests that run in the guest. They install units and
// rewrite Docker's settings, so they refuse to run anywhere else.
package inside

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/messages/berthv1"
)

const (
	image  = "berth-test/busybox"
	socket = "/run/berth/berth.sock"
	// shared is /shared in every task.
	shared   = "/var/lib/shared"
	patience = 10 * time.Minute

	// probe makes its own nodes, so only the cgroup can stop it. With no driver
	// loaded, an allowed device gives ENXIO and a denied one EPERM.
	probe = `for minor in 0 1 2 3 4 5 6 7 255; do
		[ -e /gpu$minor ] || mknod /gpu$minor c 195 $minor
		{ true </gpu$minor; } 2>/verdict; read -r verdict </verdict
		case $verdict in
		*"No such device"*) echo -n "$minor " ;;
		*"not permitted"*) ;;
		*) echo -n "unclear:$minor " ;;
		esac
	done; echo`
	// prober runs until it is stopped, and probes whenever wantConfined asks.
	// That is much cheaper to emulate than `docker exec`.
	prober = `[ -p /shared/$NAME.ask ] || mkfifo /shared/$NAME.ask
	until [ -e /shared/$NAME.quit ]; do
		read -r _ </shared/$NAME.ask
		{ ` + probe + `; } >/shared/$NAME.answer
	done`
	// controlOnly is what probe prints in a task without GPUs.
	controlOnly = "255"
)

var api *client.Client

func TestMain(m *testing.M) {
	var err error
	if program, _ := os.Executable(); program != "/payload/inside.test" {
		err = fmt.Errorf("%s is for the guest only; test its parent package instead", program)
	} else if err = pinRunc(); err == nil {
		api, err = client.New(client.Config{Host: "unix://" + socket})
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// pinRunc puts a sealed copy of runc first on the PATH while these tests run.
// Otherwise runc makes such a copy at every start, for qemu to translate afresh.
func pinRunc() error {
	program, err := os.ReadFile("/usr/sbin/runc")
	if err != nil {
		return err
	}
	fd, err := unix.MemfdCreate("runc", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING|unix.MFD_EXEC)
	if err != nil {
		return err
	}
	pinned := fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), fd)
	if err := os.WriteFile(pinned, program, 0); err != nil {
		return err
	}
	_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SEAL|unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_WRITE)
	// The link in /run goes at the reboot, after which the pid is another's.
	return errors.Join(err, os.Symlink(pinned, "/run/pinned-runc"), exec.Command("ln", "-sf", "/run/pinned-runc", "/usr/local/sbin/runc").Run())
}

// step runs a subtest on which the later ones build.
func step(t *testing.T, name string, test func(*testing.T)) {
	if !t.Run(name, test) {
		t.FailNow()
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// run runs a command that has to succeed, and returns its output, trimmed.
func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	var complaints strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stderr = &complaints
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, output, complaints.String())
	}
	return strings.TrimSpace(string(output))
}

func write(t *testing.T, path, text string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(text), 0o644))
}

func eventually(t *testing.T, condition func() error) {
	t.Helper()
	for began := time.Now(); ; time.Sleep(time.Second) {
		if err := condition(); err == nil {
			return
		} else if time.Since(began) > patience {
			t.Fatalf("after %v: %v", patience, err)
		}
	}
}

// configure sets the daemon's variables for its next start.
func configure(t *testing.T, variables ...string) {
	write(t, "/etc/default/berth", strings.Join(append(variables, "BERTH_SIMULATE_GPUS=dgx-a100\n"), "\n"))
}

// configureDocker leaves out networking and seccomp, which are slow to set up in the guest.
func configureDocker(t *testing.T, setting string) {
	write(t, "/etc/docker/daemon.json", `{"bridge": "none", "iptables": false, "ip6tables": false, "seccomp-profile": "unconfined", `+setting+`}`)
}

// submit launches a script. It spares the guest the start of a client.
func submit(t *testing.T, name, script string, gpus float64, options ...func(*berthv1.TaskSpec)) {
	t.Helper()
	spec := &berthv1.TaskSpec{
		Name: name, Image: image, Command: []string{"sh", "-c", script}, Network: "none",
		Gpus:   &berthv1.GpuRequest{Count: gpus},
		Env:    map[string]string{"NAME": name, "NVIDIA_VISIBLE_DEVICES": "all"},
		Mounts: []*berthv1.Mount{{Source: shared, Target: "/shared"}},
	}
	for _, option := range options {
		option(spec)
	}
	_, err := api.Launch(t.Context(), spec)
	check(t, err)
}

func privileged(spec *berthv1.TaskSpec)   { spec.Privileged = true }
func littleMemory(spec *berthv1.TaskSpec) { spec.MemoryBytes = 32 << 20 }
func nestedIn(parent string) func(*berthv1.TaskSpec) {
	return func(spec *berthv1.TaskSpec) { spec.Parent, spec.Network, spec.Gpus = parent, "", nil }
}

func restartAlways(spec *berthv1.TaskSpec) {
	spec.Restart = &berthv1.RestartPolicy{Mode: berthv1.RestartAlways}
}

func awaitTask(t *testing.T, name, wanted string, passes func(*berthv1.Task) bool) (task *berthv1.Task) {
	t.Helper()
	eventually(t, func() (err error) {
		if task, err = api.Task(t.Context(), name); err != nil || passes(task) {
			return err
		}
		err = fmt.Errorf("task %s: want %s, got %s (%d): %s", name, wanted, task.GetState(), task.GetExitCode(), task.GetReason())
		if task.Ended() {
			t.Fatal(err)
		}
		return err
	})
	return task
}

func await(t *testing.T, name, state string) *berthv1.Task {
	t.Helper()
	return awaitTask(t, name, state, func(task *berthv1.Task) bool { return task.GetState() == state })
}

func output(t *testing.T, name string) string {
	t.Helper()
	var text strings.Builder
	check(t, api.Logs(t.Context(), name, client.LogOptions{}, func(chunk *berthv1.ReadLogsResponse) error {
		text.Write(chunk.GetData())
		return nil
	}))
	return strings.TrimSpace(text.String())
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

// own is what probe prints in a task that can open just its own GPUs.
func own(task *berthv1.Task) string {
	var minors []string
	for _, gpu := range task.GetGpus() {
		minors = append(minors, fmt.Sprint(gpu.GetMinor()))
	}
	slices.Sort(minors)
	return strings.Join(append(minors, controlOnly), " ")
}

// wantConfined asks tasks that run prober what they can open.
func wantConfined(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		task := await(t, name, berthv1.TaskRunning)
		if task.GetParent() != "" {
			task = await(t, task.GetParent(), berthv1.TaskRunning)
		}
		base := filepath.Join(shared, name)
		write(t, base+".answer", "")
		eventually(t, func() error {
			// This fails until the task is reading.
			ask, err := os.OpenFile(base+".ask", os.O_WRONLY|syscall.O_NONBLOCK, 0)
			if err != nil {
				return err
			}
			return ask.Close()
		})
		eventually(t, func() error {
			answer, _ := os.ReadFile(base + ".answer")
			if !strings.HasSuffix(string(answer), "\n") {
				return fmt.Errorf("%s has answered only %q", name, answer)
			}
			wantEqual(t, name+" opens", strings.TrimSpace(string(answer)), own(task))
			return nil
		})
	}
}

// wantNoStartByHand tries `docker start` on an ended task's container.
func wantNoStartByHand(t *testing.T, task *berthv1.Task) {
	t.Helper()
	said, err := exec.CommandContext(t.Context(), "docker", "start", task.GetDockerId()).CombinedOutput()
	if err == nil || !strings.Contains(string(said), "start-token") {
		t.Errorf("docker start of %s: got %v: %s, want a refusal for the lack of a token", task.GetName(), err, said)
	}
}

// wantRevoked checks both defences of an ended task that ran probe: its
// container won't start, and one that did would find the filter still there.
func wantRevoked(t *testing.T, name string) {
	t.Helper()
	task := await(t, name, berthv1.TaskFinished)
	wantEqual(t, name+" opened", output(t, name), own(task))
	wantNoStartByHand(t, task)
	parent := run(t, "docker", "inspect", "--format={{.HostConfig.CgroupParent}}", task.GetDockerId())
	// The daemon kills whatever it finds in an ended task's cgroup.
	run(t, "systemctl", "stop", "berth")
	defer run(t, "systemctl", "start", "berth")
	wantEqual(t, "a container in the cgroup of "+name+" opens",
		run(t, "docker", "run", "--rm", "--privileged", "--network=none", "--cgroup-parent", parent, image, "sh", "-c", probe), controlOnly)
}

// executor returns the pid of a running task's executor, which must have left the daemon's unit.
func executor(t *testing.T, name string) int32 {
	t.Helper()
	pid := await(t, name, berthv1.TaskRunning).GetExecutorPid()
	cgroup, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	check(t, err)
	if !strings.HasPrefix(string(cgroup), "0::/system.slice/berth-executor-") {
		t.Errorf("the executor of %s is in %s, not in a scope of its own", name, cgroup)
	}
	return pid
}

// wantNothingLeft removes every task, stops the daemon and looks for remains.
func wantNothingLeft(t *testing.T) {
	t.Helper()
	tasks, err := api.Tasks(t.Context(), true)
	check(t, err)
	for _, task := range tasks {
		check(t, api.Remove(t.Context(), task.GetId(), true))
	}
	gpus, err := api.GPUs(t.Context())
	check(t, err)
	for _, gpu := range gpus.GetGpus() {
		wantEqual(t, gpu.GetUuid(), gpu.GetState(), berthv1.GpuFree)
	}
	run(t, "systemctl", "stop", "berth")
	wantEqual(t, "the unit's result", run(t, "systemctl", "show", "--value", "--property=Result", "berth"), "success")
	wantEqual(t, "containers", run(t, "docker", "ps", "--all", "--quiet"), "")
	eventually(t, func() error {
		// The root's own slice stays, since daemons share it.
		cgroups := run(t, "find", "/sys/fs/cgroup", "-name", "berth*", "!", "-name", "berth.slice")
		units := run(t, "systemctl", "list-units", "--all", "--no-legend", "berth-*")
		if cgroups+units != "" {
			return fmt.Errorf("left over:\n%s\n%s", cgroups, units)
		}
		return nil
	})
}
