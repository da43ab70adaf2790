package isolator_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/isolator"
	"github.com/berth/berth/messages"
)

func TestAGPUThatIsOpenIsNotGivenUp(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		both := r.machine.inventory.GPUs
		r.prepare(both...)
		// With no driver a GPU can't be opened for use, but a descriptor of its node looks the same.
		second, err := os.OpenFile(r.gpu(1).Nodes[0].HostPath, unix.O_PATH, 0)
		must(t, err)
		defer second.Close()
		c := r.startContainer(second)

		_, err = r.Update(t.Context(), r.attempt, both, 0)
		if err == nil || !strings.Contains(err.Error(), "(sh) has /dev/nvidia200 open") {
			t.Fatalf("dropping both gave %v", err)
		}
		c.wantOpen("cap3 cap4 nvidia200 nvidia202 nvidiactl")

		kept, err := r.Update(t.Context(), r.attempt, both, 1)
		if must(t, err); kept[0].UUID != "GPU-b" {
			t.Errorf("kept %v, not the one in use", kept)
		}
		c.wantOpen("cap4 nvidia200 nvidiactl")

		_, err = r.Update(t.Context(), r.attempt, both, 2)
		must(t, err)
		c.wantOpen("cap3 cap4 nvidia200 nvidia202 nvidiactl")
		if _, err := os.Lstat("/dev/cap3"); err == nil {
			t.Error("a process that has the host's /dev got a node made there")
		}
	})
}

func TestANestedAttemptIsFoundByItsOwnIdAndNeedsItsRoot(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		request := isolator.Request{Attempt: messages.AttemptID{Task: messages.NewTaskID(), Number: 1}, Root: r.attempt}
		if _, err := r.Prepare(t.Context(), request); err == nil {
			t.Fatal("it was nested in a cgroup that does not exist")
		}
		r.prepare(r.gpu(0))
		c := r.startContainer()
		_, err := r.Prepare(t.Context(), request)
		must(t, err)

		for _, want := range []bool{true, false} {
			attempts, err := r.Attempts(t.Context())
			if must(t, err); slices.Contains(attempts, request.Attempt) != want {
				t.Errorf("the attempts are %v", attempts)
			}
			must(t, r.Revoke(t.Context(), request.Attempt))
			must(t, r.Destroy(t.Context(), request.Attempt))
		}
		c.wantOpen("cap3 nvidia202 nvidiactl")
	})
}
