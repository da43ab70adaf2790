package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/executor/enginetest"
	"github.com/berth/berth/messages/berthv1"
)

// startCrampedNode is startNode with the work folder on a disk of 64 MiB.
func startCrampedNode(t *testing.T, flags ...string) *node {
	t.Helper()
	disk, err := os.MkdirTemp("/tmp", "berthdisk")
	check(t, err)
	check(t, syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=64m"))
	t.Cleanup(func() { check(t, errors.Join(syscall.Unmount(disk, syscall.MNT_DETACH), os.Remove(disk))) })

	// An engine sees only the mounts that were there before it.
	n := newNode(t, enginetest.Start(t), flags...)
	n.workDir = filepath.Join(disk, "work")
	n.start()
	return n
}

// fillDisk leaves no byte free, and returns the file that takes the room.
func (n *node) fillDisk() string {
	n.t.Helper()
	path := filepath.Join(filepath.Dir(n.workDir), "filler")
	if err := os.WriteFile(path, make([]byte, 64<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		n.t.Fatalf("filling the disk gave %v", err)
	}
	return path
}

func (n *node) awaitCollection(id string) {
	n.t.Helper()
	eventually(n.t, func() error {
		for _, task := range n.tasks() {
			if task.GetId() == id {
				return fmt.Errorf("task %s has not been collected: %v", id, task)
			}
		}
		return nil
	})
}

func TestAFullDiskFailsLaunchesAndSparesRunningTasks(t *testing.T) {
	t.Parallel()
	n := startCrampedNode(t, fourGPUs)
	lasting := n.launch(steps(until("full"), "seq 100000", "echo printed >/shared/progress", until("end"), probe), "--gpus=1")
	ending := n.launch(steps(until("full"), "exit 7"), "--gpus=1")
	victim := n.launch(forever, "--gpus=1")

	filler := n.fillDisk()
	n.run("true", "--gpus=1").wantRefusal(125, "disk", n.workDir)
	n.touch("full")
	n.awaitShared("progress", "printed")
	n.awaitEnd(ending.GetId(), berthv1.TaskFailed, 7)
	n.must("kill", victim.GetId())
	n.wantFree(3)

	n.crash()
	n.start()
	n.wantFree(3)

	check(t, os.Remove(filler))
	n.touch("end")
	n.awaitEnd(lasting.GetId(), berthv1.TaskFinished, 0)
	logs := n.berth("logs", lasting.GetId()).wantCode(0)
	wantContains(t, "stdout", logs.stdout, opensOwn(lasting))
	wantContains(t, "the notice in the log", logs.stderr, "dropped", "no space")
	n.run("true", "--gpus=4").wantCode(0)
}

func TestDiskPressureCollectsEndedTasksOnly(t *testing.T) {
	t.Parallel()
	n := startCrampedNode(t, oneGPU)
	running := n.launch(steps("echo kept >$BERTH_SANDBOX/file", until("end"), "cat $BERTH_SANDBOX/file"))
	n.run("cat /dev/zero >$BERTH_SANDBOX/hoard", "--name=hoarder").wantCode(1)

	n.awaitCollection(n.task("hoarder").GetId())

	n.run("true").wantCode(0)
	n.touch("end")
	n.awaitStdout(running.GetId(), "kept")
}

func TestEndedTasksAreCollectedWhenInspectSays(t *testing.T) {
	t.Parallel()
	const keepFor = 12 * time.Second
	n := startNode(t, oneGPU, "--keep-for", keepFor.String())
	// Collection must not follow a link out of the sandbox.
	n.touch("precious")
	n.run("ln -s "+n.shared+" $BERTH_SANDBOX/link", "--gpus=1", "--name=brief").wantCode(0)

	var shown struct {
		ID                 string
		EndedAt, CollectAt time.Time
	}
	n.decode(&shown, "inspect", "brief")
	if shown.CollectAt.Sub(shown.EndedAt) < keepFor || time.Until(shown.CollectAt) > keepFor {
		t.Errorf("a task that ended at %s is to be collected at %s", shown.EndedAt, shown.CollectAt)
	}
	n.restart()

	n.awaitCollection(shown.ID)
	if early := time.Until(shown.CollectAt); early > 0 {
		t.Errorf("the task was collected %s early", early)
	}
	n.wantNothingLeft()
	_, err := os.Stat(filepath.Join(n.shared, "precious"))
	check(t, err)
}

func TestOnlyTheNewestEndedTasksAreKept(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU, "--keep-count=2")
	n.launch(forever, "--name=running")
	var ids []string
	for _, name := range []string{"first", "second", "third", "fourth"} {
		n.run("true", "--name", name).wantCode(0)
		ids = append(ids, n.task(name).GetId())
	}

	n.awaitCollection(ids[0])
	n.awaitCollection(ids[1])

	var names []string
	for _, task := range n.tasks() {
		names = append(names, task.GetName())
	}
	wantEqual(t, "tasks", names, []string{"fourth", "third", "running"})
	wantEqual(t, "containers", len(n.containers()), 3)
}
