package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/berth/berth/messages/berthv1"
)

func TestAnArraySaysWhyItWaitsAndIsStoppedRetriedAndRemovedAsOne(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)
	done := n.submit("true")
	n.awaitEnd(done, berthv1.TaskFinished, 0)
	blocker := n.launch(forever, "--gpus=1").GetId()
	array := n.submit("echo $BERTH_ARRAY_INDEX >>/shared/ran", "--gpus=1", "--array=1-2", "--after", done)
	n.must("rm", done)
	wantEqual(t, "its place", n.awaitReason(array, "Requested 1 gpus but only 0 available").GetQueuePosition(), 1)

	n.must("stop", array)
	n.awaitEnd(array, berthv1.TaskKilled, 143)
	n.must("rm", "-f", blocker)
	n.must("retry", array)
	n.awaitEnd(array, berthv1.TaskFinished, 0)
	wantEqual(t, "what ran", n.readShared("ran"), "1\n2\n")

	n.must("rm", array)
	n.wantNothingLeft()
}

func TestAnArrayCountsAsOneAmongTheEndedTasks(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU, "--keep-count=2")
	oldest := n.submit("true")
	n.awaitEnd(oldest, berthv1.TaskFinished, 0)
	kept := n.submit("true")
	n.awaitEnd(kept, berthv1.TaskFinished, 0)
	array := n.submit("true", "--array=0-2")
	n.awaitEnd(array, berthv1.TaskFinished, 0)

	// Once the newest is old enough to go, a count that took in the array's tasks would have taken them all.
	eventually(t, func() error {
		if tasks := n.tasks(); len(tasks) != 2 || time.Since(tasks[0].GetEndedAt().AsTime()) < 16*time.Second {
			return fmt.Errorf("there are %d tasks", len(tasks))
		}
		return nil
	})
	n.must("inspect", kept, array+"[0]")
}
