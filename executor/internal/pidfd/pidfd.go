// Package pidfd waits for any process to exit, and holds no thread meanwhile.
package pidfd

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// A Process stays the one that it was opened as, even if its pid is reused.
type Process struct{ file *os.File }

// Open fails if the process is gone, or the kernel is older than 5.10.
func Open(pid int) (Process, error) {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	if err != nil {
		return Process{}, os.NewSyscallError("pidfd_open", err)
	}
	return Process{os.NewFile(uintptr(fd), "pidfd")}, nil
}

// Wait returns nil once the process has exited. It does not reap it.
func (p Process) Wait() error {
	raw, err := p.file.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Read(exited)
}

// Exited reports whether Wait would return at once.
func (p Process) Exited() (has bool) {
	if raw, err := p.file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { has = exited(fd) }) // It fails only after Close.
	}
	return has
}

func exited(fd uintptr) bool {
	for {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return ready > 0
		}
	}
}

// Status says how the process ended. It is known from Linux 6.15, once its parent has reaped it.
func (p Process) Status() (status unix.WaitStatus, known bool) {
	info := unix.PidfdInfo{Mask: unix.PIDFD_INFO_EXIT}
	if raw, err := p.file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { known = unix.IoctlPidfdInfo(int(fd), &info) == nil }) // It fails only after Close.
	}
	return unix.WaitStatus(info.Exit_code), known && info.Mask&unix.PIDFD_INFO_EXIT != 0
}

// Close does nothing to the process.
func (p Process) Close() error { return p.file.Close() }
