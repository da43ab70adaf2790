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
	return raw.Read(func(fd uintptr) bool {
		for {
			ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			if !errors.Is(err, unix.EINTR) {
				return ready > 0
			}
		}
	})
}

// Close does nothing to the process.
func (p Process) Close() error { return p.file.Close() }
