package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/executor/enginetest"
	"github.com/berth/berth/messages/berthv1"
)

// plantRDMA gives a namespace a /dev of its own, with stand-ins for a device that anyone may open and one of root's.
const plantRDMA = `mount -t tmpfs -o mode=755 tmpfs "$0"; cp -ax /dev/. "$0"
	for inner in pts shm; do mount --rbind /dev/$inner "$0/$inner"; done
	mkdir "$0/infiniband"; mknod -m 666 "$0/infiniband/uverbs0" c 231 192; mknod -m 600 "$0/infiniband/umad0" c 231 0
	mount --move "$0" /dev`

// newGangFleet is newFleet with one image on every node.
func newGangFleet(t testing.TB, roles []string, gpus ...string) *fleet {
	t.Helper()
	f := newFleetWith(t, enginetest.Options{}, roles, gpus...)
	f.spreadImage(image)
	return f
}

func (f *fleet) spreadImage(name string) {
	archive := filepath.Join(f.t.TempDir(), "image.tar")
	f.nodes[0].docker("save", "--output", archive, name)
	for _, m := range f.nodes[1:] {
		m.docker("load", "--input", archive)
	}
}

// gang submits a script to run on two nodes.
func (m member) gang(name, script string, flags ...string) {
	m.t.Helper()
	m.submit(script, append([]string{"--name", name, "--nodes=2", "--network=host"}, flags...)...)
}

// The parts share two nodes of two GPUs. The second has RDMA.
func TestGangs(t *testing.T) {
	t.Parallel()
	f := newGangFleet(t, []string{"capped: {limit: {gpus: 2}}"}, twoGPUs, twoGPUs)
	startProcess(t, f.nodes[1].engine.Command("sh", "-ec", plantRDMA, t.TempDir())).wait().wantCode(0)
	for _, m := range f.nodes {
		m.flags = append(m.flags, "--shared-path", cached(t, "pytorch"), "--http", statusAddress)
		m.useNotifyCommand("")
	}
	f.start()

	f.step(t, "IsOneTaskToItsUser", aGangIsOneTask)
	f.step(t, "StartsAllOrNone", aGangStartsAllOrNone)
	f.step(t, "SharesOneFate", aGangSharesOneFate)
	f.step(t, "QueuesAgainAsOne", aGangQueuesAgainAsOne)
	f.step(t, "RefusesWhatCannotBe", aGangIsRefused)
	f.step(t, "ResumesAnAllReduce", aGangResumesAnAllReduce)
	f.step(t, "RunsASlurmJob", aGangRunsASlurmJob)
	f.step(t, "GivesStepsTheirTurns", stepsNeverWaitForEachOther)
	aStepOutlastsTheDaemons(t, f) // A daemon ends with the test that started it.
	aGangLosesANode(t, f)
}

func aGangIsOneTask(t *testing.T, f *fleet) {
	here, there := f.nodes[0], f.nodes[1]
	const meeting = `echo $BERTH_NODE_RANK/$BERTH_NODE_COUNT $BERTH_NODE_ADDRESSES $MASTER_ADDR $NCCL_SOCKET_IFNAME $GLOO_SOCKET_IFNAME $PET_NPROC_PER_NODE`
	script := steps(meeting, "echo $MASTER_PORT >/tmp/port", "trap 'echo signalled' USR1", "mkfifo /tmp/end", "echo ready", "until read -r _ <>/tmp/end; do :; done")
	here.gang("pair", script, "--gpus=1")
	there.gang("other", script, "--gpus=1")
	gang := there.awaitState("pair", berthv1.TaskRunning)
	here.awaitState("other", berthv1.TaskRunning)
	for _, member := range []string{"pair[0]", "pair[1]", "other[0]"} {
		here.awaitStdout(member, "ready")
	}

	addresses := lanHost(11) + "," + lanHost(12) + " " + lanHost(11) + " =lan lan 1"
	there.berth("logs", "pair").wantStdout("[0] 0/2 "+addresses, "[0] ready", "[1] 1/2 "+addresses, "[1] ready")
	here.berth("logs", "pair[1]").wantStdout("1/2 "+addresses, "ready")
	here.as(bob).berth("logs", gang.GetId()).wantFailure("permission denied")
	wantEqual(t, "the rows of ps", strings.Count(here.must("ps"), "\n"), 3)
	wantContains(t, "ps", here.must("ps"), "gpu1,gpu2", "2 in all")
	f.awaitTotals(f.nodes, map[string]float64{"*": 4})
	here.gang("next", "true", "--gpus=2")
	here.awaitStatusPage("<b>2</b> running", "2 GPUs on each of 2 nodes", "gpu1,gpu2", "<title>pair, of 61101",
		fmt.Sprintf("GPU %d on gpu1; GPU %d on gpu2", gang.GetGpus()[0].GetIndex(), gang.GetGpus()[1].GetIndex()))
	_, page, err := here.fetch(new(http.Transport), http.MethodGet, "http://"+statusAddress, "")
	check(t, err)
	_, table, _ := strings.Cut(page, `<section id="tasks"`)
	table, _, _ = strings.Cut(table, "</section>")
	wantEqual(t, "the rows of the status page", strings.Count(table, `class="lead"`), 2)
	here.must("rm", "-f", "next")

	port := here.must("exec", "pair[1]", "cat", "/tmp/port")
	there.berth("exec", "pair", "sh", "-c", "echo $BERTH_NODE_RANK $PET_MASTER_PORT").wantStdout("0 " + strings.TrimSpace(port))
	if other := here.must("exec", "other", "cat", "/tmp/port"); other == port {
		t.Errorf("both gangs have the port %s", port)
	}
	here.must("cp", "pair[1]:/tmp/port", here.shared)
	wantEqual(t, "the copy", here.readShared("port"), port)

	// With no driver, a device that the task may open gives ENXIO.
	const rdma = "ls /dev/infiniband 2>&1; cat /dev/infiniband/uverbs0 2>&1; true"
	wantContains(t, "RDMA on the first node", here.must("exec", "pair[0]", "sh", "-c", rdma), "/dev/infiniband: No such file")
	here.berth("exec", "pair[1]", "sh", "-c", rdma).wantStdout("uverbs0", "cat: can't open '/dev/infiniband/uverbs0': No such device or address")
	most := startProcess(t, there.engine.Command("sh", "-c", "ulimit -l unlimited 2>/dev/null; ulimit -l")).wait().stdout
	wantEqual(t, "the locked memory", here.must("exec", "pair[1]", "sh", "-c", "ulimit -l"), most)

	trace, err := here.api.Trace(here.context(), "pair")
	check(t, err)
	var ranks []string
	for _, span := range trace.GetSpans() {
		if span.GetName() == "launch" && span.GetParentId() == trace.GetSpans()[0].GetId() {
			ranks = append(ranks, span.GetAttributes()["berth.gang.rank"])
		}
	}
	wantEqual(t, "the launches under the gang's", ranks, []string{"0", "1"})
	wantEqual(t, "a member's trace", here.task("pair[1]").GetTraceId(), gang.GetTraceId())
	wantEqual(t, "the starts in the waterfall", strings.Count(there.must("trace", "pair"), "docker.start"), 2)

	check(t, here.api.Signal(here.context(), "pair", syscall.SIGUSR1))
	here.awaitStdout("pair[0]", "signalled")
	here.awaitStdout("pair[1]", "signalled")
	stopped, err := there.api.Stop(there.context(), "other", client.DefaultGrace)
	check(t, err)
	wantEqual(t, "a stopped gang", []any{stopped.GetState(), stopped.GetExitCode(), stopped.GetReason()}, []any{"killed", int32(143), "stopped on request"})
	for _, member := range gang.RunningMembers() {
		here.must("exec", "-d", member, "sh", "-c", "echo >/tmp/end")
	}
	here.must("wait", "pair")
}

func aGangStartsAllOrNone(t *testing.T, f *fleet) {
	here := f.nodes[0]
	here.hold("ahead", "--node=gpu2")
	here.gang("whole", marking("whole"), "--gpus=2")
	here.awaitReason("whole", "1 of the 2 nodes that it needs have room")
	here.submit(marking("behind"), "--name=behind", "--gpus=1")
	here.awaitReason("behind", "kept for tasks that came earlier")
	wantEqual(t, "the runs so far", f.runs("whole"), 0)
	here.touch("ahead.end")
	here.awaitEnd("whole", berthv1.TaskFinished, 0)
	here.awaitEnd("behind", berthv1.TaskFinished, 0)
	wantEqual(t, "the runs", f.runs("whole"), 2)

	// The second node can't reach the registry until it has a relay.
	published, err := here.engine.Publish("slow")
	check(t, err)
	here.must("run", "-d", "--name=pulled", "--nodes=2", "-v", here.shared+":/shared", published, "/bin/sh", "-c", "echo ran >>/shared/pulled")
	here.awaitReason("pulled", "failed on node gpu2")
	wantEqual(t, "the runs with one image", f.runs("pulled"), 0)
	registry, _, _ := strings.Cut(published, "/")
	relay(t, f.nodes[1].engine, registry, dialFrom(here.engine))
	here.awaitEnd("pulled", berthv1.TaskFinished, 0)
	wantEqual(t, "the runs with both", f.runs("pulled"), 2)
}

func aGangSharesOneFate(t *testing.T, f *fleet) {
	here := f.nodes[0]
	script := steps("if [ $BERTH_NODE_RANK = 1 ]; then", until("armed"), "exit 3; fi",
		"trap 'sleep 0.3; echo saved; exit 9' INT", "touch /shared/armed", "while :; do sleep 0.1; done")
	ended := here.run(script, "--nodes=2", "--network=host", "--gpus=1", "--stop-signal=INT", "--name=fated", "--notify=start,end").wantCode(3)
	wantEqual(t, "the output", ended.stdout, "[0] saved\n")
	wantContains(t, "the reason", ended.stderr, "the gang is on nodes gpu1,gpu2", "rank 1 on node gpu2 exited with 3")
	wantContains(t, "the notice", here.awaitNotices(here.task("fated").GetId(), "start", "fail").GetSummary(), "/fated has failed with exit code 3")
	here.run("echo $BERTH_NODE_RANK $PET_NNODES $PET_NPROC_PER_NODE", "--nodes=1", "--gpus=2").wantStdout("0 1 2")
	here.berth("start", "fated[0]").wantFailure("start only together")
	here.berth("run", "--nodes=2", "--restart=always", "--init=false", image, "/absent").wantCode(127)
}

func aGangQueuesAgainAsOne(t *testing.T, f *fleet) {
	here := f.nodes[0]
	const once = "echo attempt $BERTH_ATTEMPT; [ $BERTH_ATTEMPT = 2 ] || " + forever
	want := []string{"[0] attempt 1", "[1] attempt 1", "[0] attempt 2", "[1] attempt 2"}
	here.gang("timed", once, "--time-limit=3s", "--requeue-at-limit=1", "--output", here.shared+"/out$BERTH_NODE_RANK")
	here.gang("borrower", once, "--gpus=2", "--preemptible", "--notify=start,end")
	here.awaitState("borrower", berthv1.TaskRunning)
	here.awaitStdout("borrower[0]", "attempt")
	here.awaitStdout("borrower[1]", "attempt")
	here.run("true", "--gpus=1", "--node=gpu2").wantCode(0)
	for _, name := range []string{"timed", "borrower"} {
		here.awaitEnd(name, berthv1.TaskFinished, 0)
		here.berth("logs", name).wantStdout(want...)
	}
	here.awaitNotices(here.task("borrower").GetId(), "start", "preempt", "start", "end")
	if notices := here.readShared("notices"); strings.Contains(notices, `"arrayId":"`+here.task("borrower").GetId()) {
		t.Errorf("a member has told of itself:\n%s", notices)
	}
	wantEqual(t, "a member's file", here.readShared("out1"), "attempt 1\nattempt 2\n")
}

func aGangIsRefused(_ *testing.T, f *fleet) {
	here := f.nodes[0]
	for want, flags := range map[string][]string{
		"needs 3 nodes, and only 2":     {"--nodes=3"},
		"none of the 2 nodes":           {"--gpus=3"},
		"Requested 4 gpus but only 2":   {"--gpus=2", "--role=capped"},
		"give from 1 to 64":             {"--nodes=65"},
		"a folder that every node":      {"-v", here.dir + ":/home"},
		"drop --network, -p and -P":     {"-p", "8080"},
		"cannot be an array":            {"--array=0-1"},
		"use --restart on-failure in p": {"--reschedule"},
	} {
		if !strings.HasPrefix(flags[0], "--nodes") {
			flags = append(flags, "--nodes=2")
		}
		here.berth(slices.Concat([]string{"run"}, flags, []string{image, "true"})...).wantRefusal(125, want)
	}
}

func aGangResumesAnAllReduce(t *testing.T, f *fleet) {
	const debian = "berth-test/debian-torch"
	here, pytorch := f.nodes[0], cached(t, "pytorch")
	here.docker("import", cached(t, "debian.tar"), debian)
	f.spreadImage(debian)
	program, err := os.ReadFile("testdata/allreduce.py")
	check(t, err)
	check(t, os.WriteFile(here.shared+"/train.py", program, 0o644))

	run := here.background("run", "--nodes=2", "--gpus=1", "--name=train", "--restart=on-failure", "-v", pytorch+":"+pytorch+":ro",
		"-v", here.shared+":/shared", "-w", "/shared", debian, pytorch+"/bin/torchrun", "train.py", "state.pt", "stall")
	run.awaitStdout("[0] stalled")
	run.awaitStdout("[1] stalled")
	here.must("kill", "train[1]")
	ended := run.wait().wantCode(0)
	wantContains(t, "the output", ended.stdout, "[1] rank 1 of 2 begins at step 0", "[0] rank 0 of 2 begins at step 3", "[1] rank 1 of 2 begins at step 3",
		"[0] total 15", "[1] total 15")
	wantContains(t, "the notices", ended.stderr, "queued again: rank 1 on node gpu2: killed on request")

	// With no image, and a process for each of four GPUs.
	hosted := here.must("run", "--nodes=2", "--gpus=2", "--no-image", "-w", here.shared, pytorch+"/bin/torchrun", "train.py", "other.pt")
	wantContains(t, "the output with no image", hosted, "rank 3 of 4 begins at step 0", "total 50")
}

func aGangRunsASlurmJob(t *testing.T, f *fleet) {
	u, first, second := f.nodes[0].slurmUser(t), lanHost(11), lanHost(12)
	u.save("job.sh", steps("#!/bin/bash", "#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2 -o job.out",
		`echo script $SLURM_NNODES $(scontrol show hostnames) $(squeue -h -j $SLURM_JOB_ID -o %D) ${SLURM_RESTART_COUNT-0}`,
		`[ -n "$SLURM_RESTART_COUNT" ] || { scontrol requeue $SLURM_JOB_ID; `+forever+`; }`,
		`export MINE=yes`,
		`srun --gpus-per-task=1 sh -c 'echo $SLURM_PROCID $SLURM_NODEID $CUDA_VISIBLE_DEVICES $MINE $(ip -o -4 address show $GLOO_SOCKET_IFNAME | grep -o "192[0-9.]*")' | sort`,
		`srun -K sh -c '[ $SLURM_PROCID = 3 ] && exit 7; `+forever+`' 2>/dev/null; echo ended $?`,
		`srun -N1 -n1 -w `+second+` sh -c 'echo $BERTH_NODE_RANK $PET_NNODES; exit 5'`))
	u.shell("sbatch --wait job.sh").wantCode(5)
	script := "script 2 " + first + " " + second + " 2 "
	wantEqual(t, "the job's output", u.sh("cat job.out"), steps(script+"0", script+"1",
		"0 0 0 yes "+first, "1 0 1 yes "+first, "2 1 0 yes "+second, "3 1 1 yes "+second, "ended 143", "1 1", "srun: error: task 0: exited with code 5"))

	u.save("long.sh", steps("#!/bin/bash", "#SBATCH -N 2", `srun sh -c 'trap "echo saved >saved$SLURM_PROCID; exit" TERM; echo >up$SLURM_PROCID; sleep 100000 & wait'`))
	id := u.sh("sbatch --parsable long.sh")
	u.await("ls up*", "up0\nup1")
	u.sh("scancel " + id)
	u.await("cat saved0 saved1", "saved\nsaved")
}

// Each step needs the one GPU of both nodes, and its two tasks wait for each other. The last names a node twice.
func stepsNeverWaitForEachOther(t *testing.T, f *fleet) {
	u, a, b := f.nodes[0].slurmUser(t), lanHost(11), lanHost(12)
	u.save("meet.sh", steps(`echo >here$SLURM_STEP_ID.$SLURM_PROCID`, `until [ -e here$SLURM_STEP_ID.$((1-SLURM_PROCID)) ]; do sleep 0.05; done`, "echo met"))
	u.save("job.sh", steps("#!/bin/bash", "#SBATCH -N 2 --gres=gpu:1 -o job.out",
		"for nodes in "+strings.Repeat(a+","+b+" "+b+","+a+" ", 3)+b+","+a+","+b+"; do srun --gres=gpu:1 -w $nodes timeout 20 sh meet.sh & done", "wait"))
	u.sh("sbatch --wait job.sh")
	wantEqual(t, "the job's output", u.sh("cat job.out"), strings.TrimSpace(strings.Repeat("met\n", 14)))
}

// The first step runs through a restart of both daemons, and the second begins while they are away.
func aStepOutlastsTheDaemons(t *testing.T, f *fleet) {
	u := f.nodes[0].slurmUser(t)
	u.save("job.sh", steps("#!/bin/bash -e", "#SBATCH -N 2 -o job.out", "export A=$(printf %0100000d 0) B=$(printf %0100000d 0)",
		`srun -l sh -c 'echo >up$SLURM_PROCID; until [ -e go ]; do sleep 0.1; done; echo ${#A} ${#B}' | sort`,
		`srun sh -c 'echo >again$SLURM_PROCID'`))
	id := u.sh("sbatch --parsable job.sh")
	u.await("ls up*", "up0\nup1")
	f.nodes[1].restart()
	f.nodes[0].stop()
	u.save("go", "")
	u.await("cat job.out again0", "0: 100000 100000\n1: 100000 100000")
	f.nodes[0].start()
	u.await("sacct -nP -o State -j "+id+"; ls again*", "COMPLETED\nagain0\nagain1")
}

// The node that took the submission is the one that goes.
func aGangLosesANode(t *testing.T, f *fleet) {
	here, there := f.nodes[0], f.nodes[1]
	there.gang("cut", steps("trap 'echo stopped >>/shared/rank$BERTH_NODE_RANK; exit' TERM", "while :; do sleep 0.1; done"), "--gpus=1")
	here.awaitState("cut", berthv1.TaskRunning)
	there.restart()
	there.awaitState("cut[1]", berthv1.TaskRunning)
	following := here.background("logs", "-f", "cut")

	there.stop()
	wantContains(t, "the reason", here.awaitEnd("cut", berthv1.TaskFailed, 255).GetReason(), "rank 1 on node gpu2: the node went silent")
	wantContains(t, "the notices", following.wait().wantCode(0).stderr, "node gpu2 is unreachable")
	wantEqual(t, "what has stopped", []string{here.readShared("rank0"), here.readShared("rank1")}, []string{"stopped\n", ""})
	there.start()
	there.awaitShared("rank1", "stopped")
}

// BenchmarkGangLaunch times each from before its request until it runs. Four single tasks at once,
// one on each node, show what of the gang's time is for want of cores.
func BenchmarkGangLaunch(b *testing.B) {
	f := newGangFleet(b, nil, oneGPU, oneGPU, oneGPU, oneGPU)
	f.start()
	here := f.nodes[0]
	launch := func(tasks int, nodes int32, noImage bool) float64 {
		defer f.conclude()
		began, took := time.Now(), make(chan error)
		for range tasks {
			spec := &berthv1.TaskSpec{Image: image, Command: []string{"sleep", "1000"}, Gpus: &berthv1.GpuRequest{Count: 1}, Network: "host", Nodes: nodes}
			if spec.NoImage = noImage; noImage {
				spec.Image, spec.Command[0] = "", "/bin/sleep"
			}
			go func() {
				task, err := here.api.Launch(here.context(), spec)
				if err == nil {
					err = here.watchUntil(here.context(), task.GetId(), berthv1.TaskRunning)
				}
				took <- err
			}()
		}
		for range tasks {
			check(b, <-took)
		}
		return time.Since(began).Seconds() * 1000
	}
	samples := map[string][]float64{}
	for b.Loop() {
		for kind, noImage := range map[string]bool{"image": false, "no-image": true} {
			for what, shape := range map[string][2]int{"single": {1, 1}, "gang": {1, 4}, "singles": {4, 1}} {
				samples[kind+what] = append(samples[kind+what], launch(shape[0], int32(shape[1]), noImage))
			}
		}
	}
	median := func(key string) float64 { return slices.Sorted(slices.Values(samples[key]))[len(samples[key])/2] }
	b.ReportMetric(0, "ns/op")
	for _, kind := range []string{"image", "no-image"} {
		b.ReportMetric(median(kind+"single"), kind+"-single-ms")
		for _, other := range []string{"single", "singles"} {
			b.ReportMetric(median(kind+"gang")/median(kind+other), fmt.Sprint(kind, "-gang/", other))
		}
	}
}
