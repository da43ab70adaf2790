package e2e

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/messages/berthv1"
)

type object = map[string]any

func wantFields(t *testing.T, what string, got, want object) {
	t.Helper()
	for _, field := range slices.Sorted(maps.Keys(want)) {
		wantEqual(t, what+"."+field, got[field], want[field])
	}
}

func TestJSONHasTheFixedFields(t *testing.T) {
	t.Parallel()
	n := startNode(t, twoGPUs)
	wantEqual(t, "an empty listing", n.must("ps", "--json"), "[]\n")
	task := n.launch(forever, "--name=shown", "--gpus=device=0")

	var inspected object
	n.decode(&inspected, "inspect", "shown")
	wantFields(t, "task", inspected, object{
		"id": task.GetId(), "name": "shown", "state": "running", "reason": "", "exitCode": 0.0, "role": "*",
		"dockerId": n.containers()[0], "executorPid": float64(n.executors()[0]), "traceId": task.GetTraceId(),
	})
	wantEqual(t, "digits in the trace's id", len(task.GetTraceId()), 32)

	var listed, gpus []object
	n.decode(&listed, "ps", "--json")
	wantEqual(t, "ps", listed, []object{inspected})
	n.decode(&gpus, "gpus", "--json")
	wantFields(t, "gpus[0]", gpus[0], object{
		"index": 0.0, "minor": 0.0, "uuid": task.GetGpus()[0].GetUuid(), "model": task.GetGpus()[0].GetModel(),
		"state": "allocated", "tasks": []any{task.GetId()}, "simulated": true,
	})
	wantFields(t, "gpus[1]", gpus[1], object{"index": 1.0, "minor": 1.0, "state": "free", "tasks": []any{}})
	wantContains(t, "berth gpus", n.must("gpus"), "allocated", "free", "simulated", task.GetId())
}

func TestCommandsTakeIdsPrefixesAndNames(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)
	n.run("exit 5", "--name=done").wantCode(5)
	a, b, c := n.launch(forever).GetId(), n.launch(forever).GetId(), n.launch(forever, "--name=third").GetId()

	if listing := n.must("ps"); strings.Contains(listing, "done") {
		t.Errorf("ps lists an ended task:\n%s", listing)
	}
	wantContains(t, "ps -a", n.must("ps", "-a"), a, b, c, "done", "failed (5)")
	n.berth("rm", "third").wantRefusal(1, "running")
	n.berth("inspect", "nobody").wantRefusal(1, "nobody", "berth ps")

	n.must("stop", a, b[:8])
	n.must("kill", "third")
	wantEqual(t, "exit codes", n.must("wait", a, b[:8], "third", "done"), "143\n143\n137\n5\n")
	wantEqual(t, "containers before rm", len(n.containers()), 4)
	n.must("rm", a, b[:8], "third", "done")
	wantEqual(t, "containers after rm", len(n.containers()), 0)
	wantEqual(t, "tasks after rm", len(n.tasks()), 0)
}

func TestKillCanSendAnotherSignal(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)
	id := n.submit(steps("trap 'exit 9' USR1", "echo ready", until("never")))
	n.awaitStdout(id, "ready")

	n.must("kill", "--signal=USR1", id)
	n.awaitEnd(id, berthv1.TaskFailed, 9)
}

func TestVersionAnswersWithAndWithoutADaemon(t *testing.T) {
	t.Parallel()
	n := newNode(t, sharedEngine(t), oneGPU)

	wantContains(t, "version", n.must("version"), "client: ", "not running")
	n.start()
	wantContains(t, "version", n.must("version"), "client: "+n.idle.GetVersion(), "daemon: "+n.idle.GetVersion())
}
