package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/berth/berth/executor/enginetest"
	"github.com/berth/berth/gpu/gputest"
	"github.com/berth/berth/messages/berthv1"
)

// cudaEnv is what NVIDIA's CUDA images set.
var cudaEnv = []string{
	"PATH=/usr/local/nvidia/bin:/usr/local/cuda/bin:/usr/bin:/bin",
	"LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64",
	"NVIDIA_VISIBLE_DEVICES=all",
}

// glibcImage makes an image that can run the stand-in nvidia-smi, and has no driver.
func glibcImage(t *testing.T, engine *enginetest.Engine, driver *gputest.Driver, name string, env ...string) string {
	t.Helper()
	archive := filepath.Join(t.TempDir(), "image.tar")
	const pack = `cd "${0%/*}"; mkdir -p root/bin root/tmp; cp --parents -L "$@" root; cp "$(command -v busybox)" root/bin
		for applet in sh ls cat seq mknod touch sleep; do ln -s busybox root/bin/$applet; done; tar -C root -cf "$0" .`
	if output, err := exec.Command("sh", append([]string{"-ec", pack, archive}, driver.LoaderFiles()...)...).CombinedOutput(); err != nil {
		t.Fatalf("packing an image: %v: %s", err, output)
	}
	reference := "berth-test/" + strings.ToLower(t.Name()) + ":" + name
	args := []string{"import"}
	for _, pair := range env {
		args = append(args, "--change", "ENV "+pair)
	}
	engine.MustDocker(t, append(args, archive, reference)...)
	return reference
}

// runImage is node.run with another image.
func (n *node) runImage(reference, script string, flags ...string) result {
	n.t.Helper()
	args := n.runArgs(script, flags...)
	args[slices.Index(args, image)] = reference
	return n.berth(args...)
}

// smiOutput is what the stand-in nvidia-smi prints when all is well.
func smiOutput(version string, minors ...int) string {
	var text strings.Builder
	fmt.Fprintf(&text, "NVIDIA-SMI %s\nNVML %[1]s\nCUDA driver %[1]s\n", version)
	for _, minor := range minors {
		fmt.Fprintf(&text, "/dev/nvidia%d: allowed\n", minor)
	}
	return text.String() + "/dev/nvidiactl: allowed\n/dev/nvidia-uvm: allowed\n/dev/nvidia-uvm-tools: allowed\n"
}

func TestNativeInjectionWorksInPlainAndCUDAImages(t *testing.T) {
	t.Parallel()
	driver := gputest.New(t, "dgx-a100")
	driver.UnloadUVM()
	n := startNode(t, "--driver-root", driver.Root())
	plain, cuda := glibcImage(t, n.engine, driver, "plain"), glibcImage(t, n.engine, driver, "cuda", cudaEnv...)

	// GPU 0 has minor 2.
	const script = "nvidia-smi; echo $NVIDIA_VISIBLE_DEVICES\n" + probe
	want := smiOutput(gputest.Version, 2) + "void\n" + opens(2)
	wantEqual(t, "a plain image", n.runImage(plain, script, "--gpus=device=0", "-e", "NVIDIA_VISIBLE_DEVICES=all").wantCode(0).stdout, want)
	wantEqual(t, "a CUDA image", n.runImage(cuda, script, "--gpus=device=0").wantCode(0).stdout, want)
	wantEqual(t, "no GPUs", n.runImage(cuda, script).wantCode(0).stdout, smiOutput(gputest.Version)+"void\n"+opens())

	refusals := n.runImage(plain, "cd /usr/local/nvidia; touch new lib64/libcuda.so.1 bin/nvidia-smi", "--gpus=1").wantCode(1).stderr
	wantEqual(t, "writes refused", strings.Count(refusals, "Read-only file system"), 3)
}

func TestNativeInjectionFollowsADriverUpgrade(t *testing.T) {
	t.Parallel()
	const upgraded = "580.95.05"
	driver := gputest.New(t, "2")
	n := startNode(t, "--driver-root", driver.Root())
	plain := glibcImage(t, n.engine, driver, "plain")
	n.runImage(plain, steps(until("upgraded"), "nvidia-smi"), "-d", "--name=old", "--gpus=device=0").wantCode(0)
	n.awaitState("old", berthv1.TaskRunning)

	driver.Install(upgraded)
	driver.Reload()
	eventually(t, func() error {
		// The daemon notices at its next look at the driver.
		if got := n.runImage(plain, "nvidia-smi", "--gpus=device=1"); got.stdout != smiOutput(upgraded, 1) {
			return fmt.Errorf("a new task: %s", got)
		}
		return nil
	})

	n.touch("upgraded")
	n.awaitEnd("old", berthv1.TaskFinished, 0)
	wantContains(t, "the task that ran throughout", n.stdout("old"), "NVIDIA-SMI "+gputest.Version, "CUDA driver "+gputest.Version)
}

func TestTheToolkitsHookIsAskedForTheGrantedUUIDsOnly(t *testing.T) {
	t.Parallel()
	// The engine has a driver named nvidia if it finds the hook when it starts.
	// This one reports what the real one acts on: the container's configuration.
	hooks := t.TempDir()
	check(t, os.WriteFile(hooks+"/nvidia-container-runtime-hook", []byte(`#!/bin/sh
cp "$(sed 's/.*"bundle":"\([^"]*\)".*/\1/')/config.json" "${0%/*}"
`), 0o755))
	engine := enginetest.StartWith(t, enginetest.Options{Path: []string{hooks}})
	driver := gputest.New(t, "dgx-a100")
	n := newNode(t, engine, "--driver-root", driver.Root(), "--gpu-injection=toolkit")
	n.start()

	cuda := glibcImage(t, engine, driver, "cuda", cudaEnv...)
	got := n.runImage(cuda, "ls /dev/nvidia[0-9]\n"+probe, "--gpus=device=0,1", "-e", "NVIDIA_VISIBLE_DEVICES=4,5")
	wantEqual(t, "the task's output", got.wantCode(0).stdout, "/dev/nvidia2\n/dev/nvidia3\n"+opens(2, 3))

	var config struct{ Process struct{ Env []string } }
	text, err := os.ReadFile(hooks + "/config.json")
	check(t, err)
	check(t, json.Unmarshal(text, &config))
	asked := slices.DeleteFunc(config.Process.Env, func(pair string) bool { return !strings.HasPrefix(pair, "NVIDIA_VISIBLE_DEVICES=") })
	wantEqual(t, "what the hook was asked", slices.Compact(asked), []string{"NVIDIA_VISIBLE_DEVICES=" + driver.GPUs()[0].UUID + "," + driver.GPUs()[1].UUID})
}

func TestAMissingToolkitFailsOnlyTasksThatWantAGPU(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU, "--gpu-injection=toolkit")
	n.run("true", "--gpus=1").wantRefusal(125, "nvidia")
	n.wantFree(1)
	n.run("true").wantCode(0)
}

// serveVolumePlugin plays the plugin's other part: a volume driver that has the
// driver's files. It returns the engine's plugin folder.
func serveVolumePlugin(t *testing.T, volume string) string {
	files := t.TempDir()
	check(t, os.Mkdir(files+"/bin", 0o755))
	check(t, os.WriteFile(files+"/bin/nvidia-smi", []byte("#!/bin/sh\necho from the volume\n"), 0o755))
	// Not t.TempDir, whose path may be too long for a socket.
	dir, err := os.MkdirTemp("/tmp", "berthplugin")
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	listener, err := net.Listen("unix", dir+"/nvidia-docker.sock")
	check(t, err)

	var exists atomic.Bool
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var asked struct{ Name string }
		_ = json.NewDecoder(r.Body).Decode(&asked) // Some calls have no body.
		call := strings.TrimPrefix(r.URL.Path, "/VolumeDriver.")
		if asked.Name == volume && (call == "Create" || call == "Remove") {
			exists.Store(call == "Create")
		}
		if asked.Name != "" && (asked.Name != volume || !exists.Load()) {
			fmt.Fprint(w, `{"Err": "no such volume"}`)
			return
		}
		// One answer has the fields of every call.
		fmt.Fprintf(w, `{"Implements": ["VolumeDriver"], "Capabilities": {"Scope": "local"},
			"Mountpoint": %q, "Volume": {"Name": %q, "Mountpoint": %[1]q}}`, files, volume)
	})}
	go server.Serve(listener) //nolint:errcheck // It ends with the test.
	t.Cleanup(func() { server.Close() })
	return dir
}

func TestThePluginsVolumeAndDevicesReachTheTask(t *testing.T) {
	t.Parallel()
	const (
		volume = "nvidia_driver_550.54.15"
		start  = "--volume-driver=nvidia-docker --device=/dev/nvidiactl --device=/dev/nvidia-uvm --device=/dev/nvidia0 "
		good   = start + "--volume=" + volume + ":/usr/local/nvidia:ro --device=/dev/nvidia1 --device=/dev/nvidia2 --device=/dev/nvidia3"
		hangUp = "hang up"
	)
	var answer atomic.Value
	var asked atomic.Int32
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		asked.Add(1)
		if answer.Load() == hangUp {
			panic(http.ErrAbortHandler)
		}
		fmt.Fprint(w, answer.Load())
	}))
	defer endpoint.Close()
	engine := enginetest.StartWith(t, enginetest.Options{PluginDir: serveVolumePlugin(t, volume)})
	n := newNode(t, engine, eightGPUs, "--nvidia-docker-plugin-endpoint", endpoint.URL+"/v1.0/docker/cli")
	n.start()

	n.run("true").wantCode(0)
	wantEqual(t, "questions before any task wanted a GPU", asked.Load(), 0)

	// GPU 0 has minor 2, so start alone lacks it.
	for bad, complaint := range map[string]string{
		good + " --privileged":     "Unsupported option:--privileged",
		good + " --device":         "Failed to locate '='",
		good + " --volume=a:/b:rw": "Should not have mount other than ro",
		start:                      "Cannot get all assigned Gpu devices from docker plugin output",
		hangUp:                     "see that the plugin is running",
	} {
		answer.Store(bad)
		n.run("true", "--gpus=device=0").wantRefusal(125, complaint)
		n.wantFree(8)
	}

	answer.Store(good)
	asked.Store(0)
	script := steps("nvidia-smi; ls /dev/nvidia[0-9]; echo $NVIDIA_VISIBLE_DEVICES", "touch /usr/local/nvidia/new 2>/dev/null && echo writable", probe)
	for range 2 {
		got := n.run(script, "--rm", "--gpus=device=0", "-e", "NVIDIA_VISIBLE_DEVICES=all")
		wantEqual(t, "the task's output", got.wantCode(0).stdout, "from the volume\n/dev/nvidia2\nvoid\n"+opens(2))
	}
	wantEqual(t, "questions after a complete answer", asked.Load(), 1)
	n.removeAll()
	wantEqual(t, "the volume's driver after its tasks are gone", n.docker("volume", "inspect", "--format={{.Driver}}", volume), "nvidia-docker")
}
