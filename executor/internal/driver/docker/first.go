package docker

import (
	"context"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/berth/berth/executor/internal/pidfd"
	"github.com/berth/berth/messages/clock"
)

// The engine tells of an exit only when it has taken the container's network apart, some
// 100 ms later. The kernel tells at once, to whoever had the first process open.

// catchPause is well under the time for which the first process waits to be started.
const catchPause = 10 * time.Millisecond

// catchFirst looks for the container's first process until caught is called, which gives it, or nil.
// The engine names it too late: a short task has been reaped by the time that its start is answered.
func (d *dockerDriver) catchFirst() (caught func() *pidfd.Process) {
	membership, _ := os.ReadFile("/proc/self/cgroup")
	_, folder := cgroupFolder(string(membership), d.Edits.CgroupParent, d.found.state.ID)
	ctx, stop := context.WithCancel(context.Background())
	found := make(chan *pidfd.Process, 1)
	go func() {
		var first *pidfd.Process
		for first == nil && clock.Sleep(ctx, catchPause) {
			first = d.openFirst(folder)
		}
		found <- first
	}()
	return func() *pidfd.Process {
		stop()
		return <-found
	}
}

// openFirst opens the one that runc has ready, with a pid namespace of its own. Another runtime's may not exit as the task does.
func (d *dockerDriver) openFirst(cgroup string) *pidfd.Process {
	listed, _ := os.ReadFile(path.Join(cgroup, "cgroup.procs")) // The runtime has yet to make it.
	for number := range strings.FieldsSeq(string(listed)) {
		pid, _ := strconv.Atoi(number)
		process, err := pidfd.Open(pid)
		if err != nil {
			continue
		}
		// If it has not exited after it was looked at, that was no later process.
		if _, ours := d.found.state.Cgroups(pid); ours && isRuncsInit(pid) && !process.Exited() {
			return &process
		}
		_ = process.Close()
	}
	return nil
}

func isRuncsInit(pid int) bool {
	process, _ := procfs.NewProc(pid)
	status, err := process.NewStatus()
	return err == nil && status.Name == "runc:[2:INIT]" && len(status.NSpids) == 2 && status.NSpids[1] == 1
}

// askKernel announces the exit of a first process that has ended, if that was a plain one.
func (d *dockerDriver) askKernel(ctx context.Context) error {
	if d.first == nil || !d.first.Exited() {
		return nil
	}
	defer d.closeFirst()
	seen := time.Now()
	// The engine closes the output only after it has noted any signal that it sent.
	if err := d.ask(ctx, queryTimeout, d.relay.Complete); err != nil {
		return err
	}
	status, known := d.first.Status()
	if !known || !status.Exited() || !d.relay.IsCurrent() {
		return nil
	}
	past, err := d.history(ctx)
	if err == nil {
		past.diedAt, past.exitCode = seen, status.ExitStatus()
		d.announce(past)
	}
	return err
}

func (d *dockerDriver) closeFirst() {
	if d.first != nil {
		_ = d.first.Close() // Nothing was written to it.
		d.first = nil
	}
}
