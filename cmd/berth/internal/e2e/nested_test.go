package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/messages/berthv1"
)

// nestArgs is runArgs for a nested task, which has its parent's network.
func (n *node) nestArgs(parent, script string, flags ...string) []string {
	return slices.Concat([]string{"run", "--parent", parent, "-v", n.shared + ":/shared"}, flags, []string{image, "sh", "-c", script})
}

func (n *node) nest(parent, script string) string {
	n.t.Helper()
	id := strings.TrimSpace(n.must(n.nestArgs(parent, script, "-d")...))
	n.awaitState(id, berthv1.TaskRunning)
	return id
}

func TestANestedTaskHasItsParentsGPUsAndNetworkAndFreesNothing(t *testing.T) {
	t.Parallel()
	n := startNode(t, fourGPUs)
	parent := n.launch(steps("readlink /proc/self/ns/net", forever), "--gpus=2")
	n.awaitStdout(parent.GetId(), "net:")

	sidecar := n.berth(n.nestArgs(parent.GetId(), steps(probe, "readlink /proc/self/ns/net", "echo $BERTH_GPUS", "exit 3"))...).wantCode(3)

	wantEqual(t, "what it has", sidecar.stdout, opensOwn(parent)+n.stdout(parent.GetId())+strings.Join(uuids(parent.GetGpus()), ",")+"\n")
	n.wantFree(2)
	wantEqual(t, "what the parent opens", n.must("exec", parent.GetId(), "sh", "-c", probe), opensOwn(parent))
	n.berth(n.nestArgs(parent.GetId(), "true", "--gpus=1")...).wantRefusal(125, "nested")
}

func TestAFamilyOutlastsACrashAndEndsFromTheBottom(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)
	leave := func(name string) string {
		return steps("trap 'echo "+name+" >>/shared/order; exit' TERM", "echo ready", "while :; do sleep 0.1; done")
	}
	family := []string{n.launch(leave("0"), "--gpus=1").GetId()}
	for _, name := range []string{"1", "2", "3", "4"} {
		family = append(family, n.nest(family[len(family)-1], leave(name)))
	}
	n.berth(n.nestArgs(family[4], "true")...).wantRefusal(125, "at most 4 deep")
	heir := n.submit("echo heir >>/shared/order", "--gpus=1")

	n.crash()
	n.start()
	for _, id := range family {
		n.awaitStdout(id, "ready")
		wantEqual(t, "state", n.task(id).GetState(), berthv1.TaskRunning)
	}
	wantEqual(t, "what the deepest opens", n.must("exec", family[4], "sh", "-c", probe), opens(0))
	n.must("stop", "-t", "3600", family[0])

	n.awaitEnd(heir, berthv1.TaskFinished, 0)
	wantEqual(t, "the order of ending", n.readShared("order"), "4\n3\n2\n1\n0\nheir\n")
	wantContains(t, "a child's reason", n.task(family[1]).GetReason(), "its parent ended")
}

func TestNothingIsNestedInADyingParent(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)
	parent := n.launch(steps("trap '' TERM", "echo ready", until("end")), "--gpus=1").GetId()
	n.awaitStdout(parent, "ready")
	stopping := n.background("stop", "-t", "3600", parent)
	n.awaitState(parent, berthv1.TaskStopping)

	n.berth(n.nestArgs(parent, "true")...).wantRefusal(125, "is stopping")

	n.touch("end")
	stopping.wait().wantCode(0)
	wantEqual(t, "tasks", len(n.tasks()), 1)
}
