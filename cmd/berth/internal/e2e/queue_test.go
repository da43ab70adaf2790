package e2e

import (
	"testing"

	"github.com/berth/berth/messages/berthv1"
)

func TestTasksThatDoNotFitWaitTheirTurn(t *testing.T) {
	t.Parallel()
	n := startNode(t, fourGPUs)
	holder := n.launch(until("end"), "--gpus=2")

	large := n.background(n.runArgs("echo large >>/shared/order", "--gpus=4", "--name=large")...)
	large.awaitStderr("Requested 4 gpus but only 2 available")
	// This one would fit now, but letting it go first could starve the large one.
	small := n.submit("echo small >>/shared/order", "--gpus=1")
	wantEqual(t, "state", n.task(small).GetState(), berthv1.TaskQueued)
	wantContains(t, "ps", n.must("ps"), "queued", "Requested 4 gpus but only 2 available")

	n.run("echo none >>/shared/order").wantCode(0)
	n.touch("end")
	large.wait().wantCode(0)
	n.awaitEnd(holder.GetId(), berthv1.TaskFinished, 0)
	n.awaitEnd(small, berthv1.TaskFinished, 0)
	wantEqual(t, "order", n.readShared("order"), "none\nlarge\nsmall\n")
}

func TestNoWaitFailsAtOnceAndTakesNothing(t *testing.T) {
	t.Parallel()
	n := startNode(t, fourGPUs)
	n.launch(forever, "--gpus=device=0,1")

	n.run("true", "--no-wait", "--gpus=3").wantRefusal(125, "Requested 3 gpus but only 2 available")
	n.run("true", "--no-wait", "-d", "--gpus=3").wantRefusal(125, "Requested 3 gpus but only 2 available")
	n.run("true", "--no-wait", "--gpus=device=1,2").wantRefusal(125, "are not available")
	n.wantFree(2)
	wantEqual(t, "probe", n.run(probe, "--no-wait", "--gpus=2").wantCode(0).stdout, opens(2, 3))
}

func TestRequestsThatCouldNeverFitFailAtOnce(t *testing.T) {
	t.Parallel()
	n := startNode(t, fourGPUs)

	for request, message := range map[string]string{
		"5":        "Requested 5 gpus but only 4 available",
		"device=7": "are not available",
		"0.5":      "The 'gpus' resource must be an unsigned integer",
		"1.001":    "The 'gpus' resource must be an unsigned integer",
		"-1":       "The 'gpus' resource must be an unsigned integer",
	} {
		n.run("true", "--gpus="+request).wantRefusal(125, message)
	}
	n.wantNothingLeft()
}

func TestTheDaemonRefusesFractionsFromAnyClient(t *testing.T) {
	t.Parallel()
	n := startNode(t, fourGPUs)

	for _, count := range []float64{0.5, 1.001, -1} {
		spec := n.spec("true", 0)
		spec.Gpus.Count = count
		if _, err := n.api.Launch(n.context(), spec); err == nil {
			t.Errorf("%g GPUs were admitted", count)
		} else {
			wantContains(t, "error", err.Error(), "The 'gpus' resource must be an unsigned integer")
		}
	}
}
