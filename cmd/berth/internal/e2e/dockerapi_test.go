package e2e

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/messages/berthv1"
)

func TestTheDockerCommandWorksThroughBerth(t *testing.T) {
	t.Parallel()
	n := startNode(t, twoGPUs)
	for name, test := range map[string]func(*testing.T, dockerUser){
		"pipes": dockerRunPipes, "life": dockerContainerLives, "GPUs": dockerAsksForGPUs, "queue": dockerWaitsItsTurn,
		"images": dockerMakesImages, "refusals": dockerIsRefusedByName, "restart": dockerMeetsARestart,
		"slow reader": dockerRunFailsIfOutputIsMissed, "restart policy": dockerWaitEndsAtAnExit, "tidying": dockerTidiesOnlyWhatIsMeant,
	} {
		t.Run(name, func(t *testing.T) {
			own := *n
			own.t = t
			defer own.removeAll()
			test(t, own.dockerUser(alice))
		})
	}
}

func dockerRunPipes(t *testing.T, u dockerUser) {
	data := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	cmd := u.client("docker", dockerRun("tee /tmp/copy; sha256sum </tmp/copy >&2; exit 7", "--rm", "-i", "--name=piped")...)
	cmd.Stdin = bytes.NewReader(data)
	piped := startProcess(t, cmd).wait().wantCode(7)
	wantEqual(t, "stdout is the input", piped.stdout == string(data), true)
	wantEqual(t, "stderr", piped.stderr, fmt.Sprintf("%x  -\n", sha256.Sum256(data)))
	wantEqual(t, "the containers after --rm", u.do("ps", "-aq"), "")
	u.try("inspect", "piped").wantFailure("o such object")
	wantContains(t, "the trace", u.must("trace", "piped"), "docker.start")
	u.try("run", "--rm", "--network=none", image, "no-such-program").wantCode(127)
	u.try(dockerRun("sleep 100", "--rm", "-l", "berth.time-limit=300ms")...).wantFailure("berth: ", "time limit")
}

func dockerRunFailsIfOutputIsMissed(t *testing.T, u dockerUser) {
	pipe, stdout, err := os.Pipe()
	check(t, err)
	defer pipe.Close()
	cmd := u.client("docker", dockerRun(steps("echo", until("read"), "yes $(printf %08191d 0) | head -c 157286400"), "--rm", "--name=loud", "-v", u.shared+":/shared")...)
	cmd.Stdout = stdout
	run := startProcess(t, cmd)
	check(t, stdout.Close())
	_, err = io.ReadFull(pipe, make([]byte, 1))
	check(t, err)
	id := u.task("loud").GetId()
	u.touch("read")
	u.try("wait", id).wantStdout("0")
	_, err = io.Copy(io.Discard, pipe)
	check(t, err)
	run.wait().wantFailure("bytes of output here", "a part of the output is missing")
}

func dockerWaitEndsAtAnExit(_ *testing.T, u dockerUser) {
	u.do(dockerRun("exit 3", "-d", "--restart=always", "--name=again")...)
	u.try("wait", "again").wantStdout("3")
	u.do("rm", "-f", "again")
	u.try(dockerRun("echo try; [ -e /tried ] || { touch /tried; exit 1; }", "--restart=on-failure")...).wantStdout("try", "try")
}

func dockerContainerLives(t *testing.T, u dockerUser) {
	events := u.begin("events", "--filter", "label=kind=web", "--format", "{{.Action}} {{.Actor.Attributes.name}}")
	id := u.do(dockerRun("echo run >>/runs; cat /runs; echo complaint >&2; "+forever, "-d", "--name=web", "-l", "kind=web", "-m", "64m", "-e", "A=1")...)
	wantEqual(t, "the task", u.task("web").GetId(), id)
	u.do("create", "--name=idle", image)
	wantEqual(t, "by label", u.do("ps", "-a", "--filter", "label=kind=web", "--format", "{{.Names}} {{.State}}"), "web running")
	wantEqual(t, "by status", u.do("ps", "--filter", "status=created", "--format", "{{.Names}}"), "idle")
	u.try("create", "--name=idle", image).wantFailure("idle")

	other := u.dockerUser(bob)
	wantEqual(t, "another's list", other.do("ps", "-aq"), "")
	for _, command := range [][]string{{"logs", id}, {"container", "inspect", id}, {"stop", id}, {"exec", id, "true"}} {
		other.try(command...).wantFailure("No such container")
	}
	other.do("create", "--name=web", "-l", "kind=web", image)
	u.dockerUser(root).try("container", "inspect", "web").wantFailure("No such container")

	u.awaitStdout(id, "run")
	u.shell(`echo typed | docker exec -i -e B=2 -w /tmp web sh -c 'cat; echo $A$B $PWD; exit 3' || echo $?`).wantStdout("typed", "12 /tmp", "3")
	logs := u.try("logs", "web").wantCode(0)
	wantEqual(t, "the log", logs.stdout+"|"+logs.stderr, "run\n|complaint\n")
	u.shell("docker logs -f --until $(date +%s.%N -d '0.3 seconds') web").wantStdout("run")
	wantContains(t, "the stats", u.do("stats", "--no-stream", "--format", "{{.Name}} {{.MemUsage}}"), "web ", "iB / 64MiB")

	u.write("folder/in", "inward")
	u.shell("docker cp folder web:/tmp", "docker cp folder/in web:/renamed", "docker exec web cat /tmp/folder/in /renamed", "echo",
		"docker cp web:/runs out", "cat out").wantStdout("inwardinward", "run")
	u.try("cp", "web:/missing", ".").wantFailure("Could not find the file /missing")

	u.shell("docker stop web", "docker inspect -f '{{.State.Status}} {{.State.ExitCode}}' web", "docker cp folder/in web:/while-stopped", "docker start web").
		wantStdout("web", "exited 143", "web")
	wantEqual(t, "the restarts, of which a start is none", u.do("inspect", "-f", "{{.RestartCount}}", "web"), "0")
	u.awaitStdout(id, "run\nrun\nrun\n")
	u.do("commit", "-m", "a note", "-c", "ENV C=3", "web", "kept:1")
	u.try("run", "--rm", "--network=none", "-l", "kind=copy", "kept:1", "sh", "-c", "cat /runs /while-stopped; echo $A$C").wantStdout("run", "run", "inward13")
	other.try("image", "inspect", "kept:1").wantFailure("No such image")
	u.try("rm", "web").wantFailure("running")
	u.do("rm", "-f", "web")
	u.do("rmi", "kept:1")
	events.awaitStdout("stop web\ndie web\nstart web\nstop web\ndie web\ndestroy web\n")
	if count := strings.Count(events.stdout.String(), "create"); count > 1 {
		t.Errorf("another's events show:\n%s", events.stdout.String())
	}
}

func dockerAsksForGPUs(_ *testing.T, u dockerUser) {
	for want, spellings := range map[string][]string{
		opens():     {"-e NVIDIA_VISIBLE_DEVICES=all"},
		opens(1):    {"--gpus device=1", "--device nvidia.com/gpu=1", "--runtime nvidia -e NVIDIA_VISIBLE_DEVICES=1", "--gpus all -l berth.gpus=device=1"},
		opens(0, 1): {"--gpus all"},
	} {
		for _, flags := range spellings {
			wantEqual(u.t, flags, u.try(dockerRun(probe, append(strings.Fields(flags), "--rm")...)...).wantCode(0).stdout, want)
		}
	}
	u.try(dockerRun("true", "--gpus=3")...).wantFailure("only 2 available")
}

func dockerWaitsItsTurn(t *testing.T, u dockerUser) {
	other := u.dockerUser(bob)
	other.do(dockerRun(forever, "-d", "--gpus=2", "--name=holder")...)
	queue := func(name string, flags ...string) *process {
		p := u.begin(dockerRun("echo ran", append(flags, "--gpus=1", "--name="+name)...)...)
		eventually(t, func() error {
			if status := u.do("ps", "--filter", "name="+name, "--format", "{{.Status}}"); !strings.Contains(status, "in the queue") {
				return fmt.Errorf("the status of %s is %q", name, status)
			}
			return nil
		})
		return p
	}
	interrupted := queue("interrupted", "--rm")
	interrupted.awaitStderr("number 1 in the queue")
	interrupted.signal(syscall.SIGINT)
	interrupted.wait().wantFailure("before it ran")
	queue("dropped", "-d").kill()
	u.awaitState("dropped", berthv1.TaskKilled)

	typed := u.onTerminal(u.client("docker", dockerRun(terminalScript, "-it", "--gpus=1")...))
	typed.sees("number 1 in the queue\r\n")
	typed.press("\x03")
	typed.leaves(125)

	shell := u.onTerminal(u.client("docker", dockerRun(terminalScript, "-it", "--gpus=1", "--name=shell")...))
	shell.sees("in the queue")
	patient := queue("patient")
	other.do("stop", "holder")
	patient.wait().wantStdout("ran")
	shell.sees("size 24 91\r\n")
	shell.resize(50, 120)
	shell.press("resized\r")
	shell.sees("size 50 120")
	shell.press("\x03")
	shell.sees("interrupted")

	inside := u.onTerminal(u.client("docker", "exec", "-it", "shell", "sh", "-c", terminalScript))
	inside.sees("size 24 91\r\n")
	inside.press("exit 4\r")
	inside.leaves(4)
	shell.press("exit 5\r")
	shell.leaves(5)
}

func dockerMakesImages(t *testing.T, u dockerUser) {
	u.write("app/Dockerfile", "FROM "+image, "ARG WORD", "COPY file /", `RUN echo "$WORD" >>/file`, `CMD ["cat", "/file"]`)
	u.write("app/file", "built ")
	u.do("build", "-t", "app", "--build-arg", "WORD=here", "--label", "whose=it's $mine", "app")
	u.shell("docker tag app app:2", "docker save -o saved app:2", "docker rmi app app:2 >/dev/null", "docker load -i saved", "docker run --rm --network=none app:2",
		`docker images --filter label=whose --format '{{.Repository}}:{{.Tag}}'`, `docker inspect -f '{{.Config.Labels.whose}}' app:2`, "docker rmi app:2 >/dev/null").
		wantStdout("Loaded image: app:2", "built here", "app:2", "it's $mine")
	u.write("bad/Dockerfile", "FROM "+image, "RUN exit 9")
	u.try("build", "bad").wantFailure("line 2")

	published, err := u.engine.Publish("through-docker")
	check(t, err)
	u.try("run", "--rm", "--network=none", published, "echo", "pulled").wantStdout("pulled")
	u.do("rmi", published)

	u.addPlugin("buildx")
	u.try("build", "app").wantFailure("DOCKER_BUILDKIT=0")
	u.shell("DOCKER_BUILDKIT=0 docker build -q -t again app", "docker rmi again").wantCode(0)
}

func dockerTidiesOnlyWhatIsMeant(t *testing.T, u dockerUser) {
	u.shell("docker tag "+image+" old:1", "docker tag old:1 old:2", "docker tag old:1 kept", "docker images old:1 --format '{{.Repository}}:{{.Tag}}'").wantStdout("old:1")
	id := u.do("images", "-q", "old:1")
	u.try("rmi", id).wantFailure("kept:latest", "--force")
	wantEqual(t, "a forced removal", u.do("rmi", "--force", id), steps("Untagged: kept:latest", "Untagged: old:1", "Untagged: old:2"))

	// An array is no container, but needs what it names.
	u.shell("for name in needed spare; do docker volume create $name; docker network create $name; done").wantCode(0)
	holder := u.submit(forever)
	u.submit("true", "--array=0-1", "--after="+holder, "--volume=needed:/v", "--network=needed")
	u.shell("docker volume prune -af | grep -x 'needed\\|spare'", "docker network prune -f | grep -x 'needed\\|spare'").wantStdout("spare", "spare")
}

func dockerIsRefusedByName(t *testing.T, u dockerUser) {
	for flag, text := range map[string]string{
		"--privileged": "admins only", "--pid=host": "HostConfig.PidMode", "--security-opt=seccomp=unconfined": "HostConfig.SecurityOpt",
		"--security-opt=systempaths=unconfined": "HostConfig.MaskedPaths",
		"--runtime=kata":                        "HostConfig.Runtime", "--label=berth.gpu=1": "use berth.gpus", "--volume=" + u.workDir + "/berth.db:/db": "berth.db",
	} {
		u.try(dockerRun("true", "--rm", flag)...).wantFailure(text)
	}
	u.try("push", image).wantFailure("run `berth push`")
	u.try("pull", "--all-tags", "localhost:1/none").wantFailure("--all-tags", "not supported")
	wantContains(t, "a new field", u.request("POST", "/v1.47/containers/create", `{"Image":"`+image+`","HostConfig":{"Novel":{"Deep":[1]},"Quiet":0}}`),
		"400 ", "honour HostConfig.Novel.Deep;")
	wantContains(t, "a large request", u.request("POST", "/containers/create", strings.Repeat(" ", 2<<20)), "413 ", "1 MiB")
	for _, path := range []string{"/swarm", "/v1.47/plugins", "/v1.47/services"} {
		wantContains(t, path, u.request("GET", path, ""), "501 ", "not supported by berth")
	}
	wantEqual(t, "the tasks", len(u.tasks()), 0)
}

func dockerMeetsARestart(_ *testing.T, u dockerUser) {
	shared := []string{"-v", u.shared + ":/shared", "--gpus=2"}
	running := u.begin(dockerRun(steps("echo before", until("restarted"), "echo after", "exit 3"), slices.Concat(shared, []string{"--name=running"})...)...)
	running.awaitStdout("before")
	queued := u.begin(dockerRun("echo ran", "--gpus=1", "--name=queued")...)
	queued.awaitStderr("in the queue")
	logs := u.begin("logs", "-f", "running")
	logs.awaitStdout("before")
	// This tells when the wait has begun: its status is sent at once.
	waiter := startProcess(u.t, u.client("python", "-uc", `import docker
api = docker.from_env().api
api.hooks["response"].append(lambda *_, **__: print("listening"))
print(api.wait("running"))`))
	waiter.awaitStdout("listening")
	wait := u.begin("wait", "running")
	u.do("inspect", "running") // Most often it has connected by now.
	u.stop()
	for _, client := range []*process{running, queued, logs} {
		client.wait().wantFailure("containers go on")
	}
	waiter.wait().wantFailure("JSONDecodeError")
	wantEqual(u.t, "what docker wait prints", wait.wait().wantCode(1).stdout, "")
	u.start()
	u.touch("restarted")
	u.shell("docker wait running queued", "docker logs running", "docker logs queued").wantStdout("3", "0", "before", "after", "ran")
}
