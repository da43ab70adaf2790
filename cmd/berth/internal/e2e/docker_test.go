package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/executor/enginetest"
	"github.com/berth/berth/messages/berthv1"
)

// buildFrom is `berth build -t name`, in an empty folder.
func (n *node) buildFrom(name string, dockerfile ...string) result {
	n.t.Helper()
	folder, err := os.MkdirTemp(n.dir, "build")
	check(n.t, err)
	check(n.t, os.Chmod(folder, 0o755))
	check(n.t, os.WriteFile(filepath.Join(folder, "Dockerfile"), []byte(steps(dockerfile...)), 0o644))
	return n.berth("build", "-t", name, folder).wantCode(0)
}

// holds lists the containers that keep images for the node's tasks.
func (n *node) holds() []string {
	n.t.Helper()
	return strings.Fields(n.docker("ps", "--all", "--quiet", "--filter", "name=berth-hold-"+n.idle.GetInstance()))
}

func TestWaitingTasksKeepTheirImages(t *testing.T) {
	t.Parallel()
	n := newNode(t, enginetest.Start(t), oneGPU)
	n.start()
	n.launch(until("end"), "--gpus=1", "--name=first")
	submit := func(name, image string, flags ...string) {
		n.must(append(append([]string{"run", "-d", "--network=none", "--name", name}, flags...), image, "sh", "-c", "test $KEPT")...)
		n.awaitTask(name, "its image", func(task *berthv1.Task) bool { return task.GetImageId() != "" })
	}
	waiting := map[string]string{"queued": "--restart=no", "dependant": "--after=first", "array": "--array=0-1%1"}
	for name, flag := range waiting {
		n.buildFrom("app", "FROM "+image, "ENV KEPT="+name)
		submit(name, "app", flag, "--gpus=1")
	}
	n.buildFrom("app", "FROM "+image, "ENV KEPT=")
	n.must("rmi", "app")
	published, err := n.engine.Publish("gone")
	check(t, err)
	n.must("run", "-d", "--network=none", "--gpus=1", "--name=pulled", published, "true")
	n.awaitState("pulled", berthv1.TaskQueued)
	n.buildFrom("lost", "FROM "+image, "ENV KEPT=lost")
	submit("lost", "lost", "--gpus=1")

	n.crash()
	n.docker("image", "prune", "--all", "--force")
	n.start()
	n.docker("rmi", "--force", n.task("pulled").GetImageId(), n.task("lost").GetImageId())
	n.touch("end")

	for name := range waiting {
		n.awaitEnd(name, berthv1.TaskFinished, 0)
	}
	n.awaitEnd("pulled", berthv1.TaskFinished, 0)
	wantContains(t, "the reason", n.awaitEnd("lost", berthv1.TaskFailed, 125).GetReason(), "lost (sha256:", "was removed", "build or load it again")
	eventually(t, func() error { return none("holds", n.holds()) })
}

func TestATaskWhoseImageWasPrunedKeepsItsTurn(t *testing.T) {
	t.Parallel()
	n := newNode(t, enginetest.Start(t), oneGPU)
	n.start()
	n.launch(until("end"), "--gpus=1")
	published, err := n.engine.Publish("pruned")
	check(t, err)
	n.must("run", "-d", "--network=none", "--gpus=1", "--name=pruned", published, "true")
	n.awaitState("pruned", berthv1.TaskQueued)
	n.docker("system", "prune", "--all", "--force")
	n.touch("end")
	wantEqual(t, "its attempt", n.awaitEnd("pruned", berthv1.TaskFinished, 0).GetAttempt(), 1)
}

func TestATaskThatMayRestartHasItsImageHeldFromItsStart(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)
	n.launch(forever, "--restart=on-failure")
	wantEqual(t, "holds", len(n.holds()), 1)
}

// The task waits in etcd, and no node has a record of it.
func keepsAQueuedTasksImage(t *testing.T, f *fleet) {
	here := f.nodes[0]
	here.launch(forever, "--name=all", "--gpus=4", "--node", here.name)
	here.buildFrom("kept", "FROM "+image, "ENV KEPT=yes")
	here.must("run", "-d", "--network=none", "--gpus=1", "--name=kept", "--node", here.name, "kept", "sh", "-c", "test $KEPT")
	digits := strings.TrimPrefix(here.task("kept").GetImageId(), "sha256:")
	here.docker("inspect", "berth-hold-"+here.idle.GetInstance()+"-"+digits)

	here.must("rmi", "kept")
	here.must("kill", "all")
	here.awaitEnd("kept", berthv1.TaskFinished, 0)
}

func TestTheDaemonFollowsItsEnginesSettings(t *testing.T) {
	t.Parallel()
	n := newNode(t, enginetest.Start(t), twoGPUs)
	n.start()
	lasting := n.launch(steps(until("end"), probe), "--gpus=device=0").GetId()
	reconfigure := func(config map[string]any) {
		check(t, n.engine.Configure(config))
		check(t, n.engine.Restart())
	}

	reconfigure(map[string]any{"cdi-spec-dirs": []string{t.TempDir()}})
	n.daemon.awaitStderr("come back with other settings")
	eventually(t, func() error { _, err := n.api.Info(n.context()); return err })
	wantEqual(t, "probe", n.run(probe, "--gpus=1").wantCode(0).stdout, opens(1))
	n.touch("end")
	n.awaitEnd(lasting, berthv1.TaskFinished, 0)
	wantEqual(t, "the lasting task's probe", n.stdout(lasting), opens(0))
	wantEqual(t, "times that it started over", strings.Count(n.daemon.stderr.String(), "other settings"), 1)
}

func TestTheUserHearsOfTheEnginesWarnings(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)
	foreign := n.cgroupsRoot + "/foreign"
	container, archive := n.docker("create", image), filepath.Join(n.dir, "files.tar")
	n.docker("export", "-o", archive, container)
	n.docker("rm", container)
	n.docker("import", "--platform=linux/s390x", archive, foreign)

	wantContains(t, "stderr", n.berth("run", "--network=none", foreign, "/bin/true").wantCode(0).stderr, "the Docker engine warns", "linux/s390x")
}

func TestTasksAndBuildsHaveTheUsersProxies(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)
	const proxy = "http://me:secret-4711@proxy.invalid:3128"
	check(t, os.Mkdir(filepath.Join(n.dir, ".docker"), 0o755))
	check(t, os.WriteFile(filepath.Join(n.dir, ".docker", "config.json"), []byte(`{"proxies": {"default": {"httpsProxy": "`+proxy+`", "noProxy": "lab"}}}`), 0o644))

	n.run("echo $HTTPS_PROXY $https_proxy $NO_PROXY $no_proxy ${HTTP_PROXY-unset}", "-e", "no_proxy=mine").wantStdout(proxy + " " + proxy + " lab mine unset")
	built := n.buildFrom(n.cgroupsRoot, "FROM "+image, "RUN echo via-$https_proxy # "+n.cgroupsRoot, "ARG HTTPS_PROXY", "RUN echo declared-$HTTPS_PROXY", "LABEL after=both")
	wantContains(t, "the build's output", built.stderr, "via-"+proxy, "declared-"+proxy)
	job := filepath.Join(n.dir, "job.yaml")
	check(t, os.WriteFile(job, []byte("image: "+image), 0o644))
	wantNowhere(t, "secret-4711", n.must("submit", "--dry-run", job))
	wantNowhere(t, "secret-4711", n.docker("save", strings.TrimSpace(built.stdout)))
}

// Debian's images have /var/run, and Docker 28.5 takes such a link for a way out of the container.
func TestMountsMayLieBehindAnImagesAbsoluteLinks(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)
	linked := n.cgroupsRoot + "/linked"
	n.as(root).buildFrom(linked, "FROM "+image, "RUN mkdir -p /var /run /opt/local /usr && ln -s /run /var/run && ln -s /opt/local /usr/local && ln -s /opt /berth")
	n.touch("file")

	for _, c := range []caller{alice, root} {
		n.as(c).berth("run", "--network=none", "--gpus=1", "-v", n.shared+":/var/run/shared", linked,
			"sh", "-c", "ls /var/run/shared /usr/local/nvidia/bin/nvidia-smi && touch /berth/sandbox/a $BERTH_SANDBOX/b").wantCode(0)
	}
}
