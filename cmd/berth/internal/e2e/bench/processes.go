package main

import (
	"errors"
	"io/fs"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

const megabyte = 1e6

// children lists the processes that parent has started, and that still run.
func children(parent int) (pids []int, err error) {
	all, err := procfs.AllProcs()
	for _, process := range all {
		stat, failure := process.Stat()
		switch {
		case errors.Is(failure, fs.ErrNotExist) || errors.Is(failure, syscall.ESRCH):
		case failure != nil:
			return nil, failure
		case stat.PPID == parent && stat.State != "Z":
			pids = append(pids, process.PID)
		}
	}
	return pids, err
}

// ownProcesses are the daemon and whatever it has started, but for the executors.
func (n *node) ownProcesses(executors []int) ([]int, error) {
	pids, err := children(n.daemon.pid)
	return append(slices.DeleteFunc(pids, func(pid int) bool { return slices.Contains(executors, pid) }), n.daemon.pid), err
}

// pss adds up the processes' memory in MB. A page that several map is divided among them.
func pss(pids ...int) (total float64, err error) {
	for _, pid := range pids {
		process, err := procfs.NewProc(pid)
		if err != nil {
			return 0, err
		}
		memory, err := process.ProcSMapsRollup()
		if err != nil {
			return 0, err
		}
		total += float64(memory.Pss) / megabyte
	}
	return total, nil
}

// privateMemory is the MB that a process holds apart from its files' pages.
func privateMemory(pid int) (float64, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, err
	}
	status, err := process.NewStatus()
	return float64(status.RssAnon) / megabyte, err
}

// cpuTime adds up the processes' CPU clocks, which are far finer than the ticks in /proc.
func cpuTime(pids ...int) (total time.Duration, err error) {
	for _, pid := range pids {
		const scheduled = 2 // With the pid, this is the id that clock_getcpuclockid(3) gives.
		var used unix.Timespec
		if err := unix.ClockGettime(int32(^pid<<3|scheduled), &used); err != nil {
			return 0, err
		}
		total += time.Duration(used.Nano())
	}
	return total, nil
}

var spenders = [...]string{"berth's daemon", "Executors", "The engine and all else", "Idle"}

// processorTimes gives what each of spenders has had so far. An executor counts once it has ended.
func (n *node) processorTimes() (times [len(spenders)]time.Duration, err error) {
	const ticks = 100
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return times, err
	}
	process, err := proc.Proc(n.daemon.pid)
	if err != nil {
		return times, err
	}
	own, ownErr := process.Stat()
	machine, err := proc.Stat()
	all := machine.CPUTotal
	daemon, executors := float64(own.UTime+own.STime)/ticks, float64(own.CUTime+own.CSTime)/ticks
	for i, seconds := range [...]float64{daemon, executors, all.User + all.Nice + all.System + all.IRQ + all.SoftIRQ - daemon - executors, all.Idle + all.Iowait} {
		times[i] = time.Duration(seconds * float64(time.Second))
	}
	return times, errors.Join(ownErr, err)
}
