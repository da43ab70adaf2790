package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/messages/berthv1"
)

// wantGPUs checks what a task holds, and what each of the containers can open and finds in /dev.
func (n *node) wantGPUs(ref string, count int, containers ...string) {
	n.t.Helper()
	task := n.task(ref)
	wantEqual(n.t, "GPUs held", len(task.GetGpus()), count)
	var nodes []string
	for _, gpu := range task.GetGpus() {
		nodes = append(nodes, fmt.Sprintf("nvidia%d\n", gpu.GetMinor()))
	}
	slices.Sort(nodes)
	for _, id := range containers {
		seen := n.must("exec", id, "sh", "-c", steps(probe, "ls /dev | grep 'nvidia[0-9]' || true"))
		wantEqual(n.t, "what "+id+" has", seen, opensOwn(task)+strings.Join(nodes, ""))
	}
}

func TestARunningTaskGrowsAndShrinksWithWhatIsNestedInIt(t *testing.T) {
	t.Parallel()
	n := startNode(t, fourGPUs)
	id := n.launch(forever).GetId()
	sidecar := n.nest(id, forever)

	n.must("update", id, "--gpus=3")
	n.wantGPUs(id, 3, id, sidecar)
	n.berth("update", id, "--gpus=5").wantRefusal(1, "Requested")
	n.berth("update", id, "--gpus=1.5").wantRefusal(1, "unsigned integer")
	n.berth("update", sidecar, "--gpus=1").wantRefusal(1, "no GPUs of its own")

	// The free GPU is kept for the task at the head of the queue.
	waiter := n.submit(forever, "--gpus=2")
	n.berth("update", id, "--gpus=4").wantCode(1)
	n.must("update", id, "--cpus=0.5", "--memory=64m")
	wantEqual(t, "limits", n.docker("inspect", "-f", "{{.HostConfig.NanoCpus}} {{.HostConfig.Memory}}", n.task(id).GetDockerId()), "500000000 67108864")
	n.crash()
	n.start()
	n.wantGPUs(id, 3, id)

	n.must("update", id, "--gpus=1")
	n.wantGPUs(id, 1, id, sidecar)
	n.awaitState(waiter, berthv1.TaskRunning)
	n.must("update", id, "--gpus=0", "--cpus=0", "--memory=0")
	n.wantGPUs(id, 0, id, sidecar)
	n.wantFree(2)
}

func TestTasksShareAGPUOnlyByConsent(t *testing.T) {
	t.Parallel()
	n := startNode(t, twoGPUs)
	first, second := n.launch(forever, "--gpu-share=0.5"), n.launch(steps(probe, forever), "--gpu-share=0.25")
	n.awaitStdout(second.GetId(), opensOwn(first))

	whole := n.launch(forever, "--gpus=1")
	if slices.Equal(uuids(whole.GetGpus()), uuids(first.GetGpus())) {
		t.Error("a task that asked for a whole GPU got the shared one")
	}
	n.run("true", "--gpu-share=0.5", "--no-wait").wantCode(125)
	n.run("true", "--gpus=0.5").wantRefusal(125, "must be an unsigned integer", "--gpu-share")

	n.must("kill", first.GetId())
	n.wantFree(0)
	n.must("kill", second.GetId())
	n.wantFree(1)
}

// liveThroughAResize grows a task and shrinks it again, beside one that waits for what it gives back.
func liveThroughAResize(n *node) {
	t := n.t
	task, err := n.api.Launch(n.context(), n.spec(steps("while :; do", probe+" >/shared/next", "mv /shared/next /shared/probe; sleep 0.1; done"), 0))
	check(t, err)
	n.awaitShared("probe", opens())
	resize := func(gpus float64) {
		// An update does not ride through a restart, but is safe to repeat.
		eventually(t, func() error {
			_, err := n.api.Update(n.context(), &berthv1.UpdateTaskRequest{Task: task.GetId(), Gpus: &gpus})
			return err
		})
	}

	resize(1)
	n.awaitShared("probe", opens(0))
	heir, err := n.api.Launch(n.context(), n.spec(probe, 1))
	check(t, err)
	n.awaitState(heir.GetId(), berthv1.TaskQueued)
	resize(0)
	n.awaitShared("probe", opens())
	n.awaitEnd(heir.GetId(), berthv1.TaskFinished, 0)
	wantEqual(t, "what the heir opened", n.stdout(heir.GetId()), opens(0))
}

// liveThroughAnArray runs an array after another task, and checks that each index ran once.
func liveThroughAnArray(n *node) {
	t := n.t
	first, err := n.api.Launch(n.context(), n.spec("echo first >>/shared/ran", 1))
	check(t, err)
	spec := n.spec("echo $BERTH_ARRAY_INDEX >>/shared/ran", 1)
	spec.After, spec.Array = []string{first.GetId()}, &berthv1.ArraySpec{Last: 1, Limit: 1}
	array, err := n.api.Launch(n.context(), spec)
	check(t, err)

	array, err = n.api.Wait(n.context(), array.GetId())
	check(t, err)
	wantEqual(t, "state", array.GetState(), berthv1.TaskFinished)
	wantEqual(t, "what ran", n.readShared("ran"), "first\n0\n1\n")
}
