package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/gpu/gputest"
	"github.com/berth/berth/messages/berthv1"
)

// nodeOnDriver prepares a node whose GPUs come through NVML from a stand-in driver.
func nodeOnDriver(t *testing.T, driver *gputest.Driver, flags ...string) *node {
	t.Helper()
	return newNode(t, sharedEngine(t), append(flags, "--driver-root", driver.Root())...)
}

// startOnDriver also starts the daemon, and waits until it has heard from the driver.
func startOnDriver(t *testing.T, driver *gputest.Driver, flags ...string) *node {
	t.Helper()
	n := nodeOnDriver(t, driver, flags...)
	n.start()
	n.awaitDriver("")
	return n
}

// awaitDriver waits until the driver's trouble holds text or, if that is empty, is over.
func (n *node) awaitDriver(text string) {
	n.t.Helper()
	eventually(n.t, func() error {
		list, err := n.api.GPUs(n.context())
		if got := list.GetProblem(); err == nil && ((got == "") != (text == "") || !strings.Contains(got, text)) {
			return fmt.Errorf("the driver's trouble is %q, want %q", got, text)
		}
		return err
	})
}

// awaitGPU waits until a GPU is in a state, with a reason that holds text.
func (n *node) awaitGPU(uuid, state, text string) (gpu *berthv1.Gpu) {
	n.t.Helper()
	eventually(n.t, func() error {
		gpus := n.gpus()
		at := slices.Index(uuids(gpus), uuid)
		if at < 0 {
			return fmt.Errorf("%s is not among %v", uuid, gpus)
		}
		if gpu = gpus[at]; gpu.GetState() != state || !strings.Contains(gpu.GetReason(), text) {
			return fmt.Errorf("want %s (%s), got %v", state, text, gpu)
		}
		return nil
	})
	return gpu
}

// submitWaiting submits a probe, and returns once it waits in the queue for a reason that holds text.
func (n *node) submitWaiting(text string, flags ...string) string {
	n.t.Helper()
	id := n.submit(probe, flags...)
	wantEqual(n.t, "the state of a task that waits for "+text, n.awaitReason(id, text).GetState(), berthv1.TaskQueued)
	return id
}

// wantProbed waits for a probe's end, and checks which minors it could open.
func (n *node) wantProbed(id string, minors ...int32) {
	n.t.Helper()
	n.awaitEnd(id, berthv1.TaskFinished, 0)
	wantEqual(n.t, "the probe", n.stdout(id), opens(minors...))
}

func gpuIndexes(task *berthv1.Task) []int32 {
	var indexes []int32
	for _, gpu := range task.GetGpus() {
		indexes = append(indexes, gpu.GetIndex())
	}
	return indexes
}
