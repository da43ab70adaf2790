package rig

import (
	"errors"
	"io"
	"net"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// UsersGID is the group that a daemon is to let in. It is in a range that systemd leaves unused.
const UsersGID = 61000

// A User is a uid with a group of the same number, who is in UsersGID and needs no account.
type User uint32

// Credential makes a process the user's. It is nil for root.
func (u User) Credential() *syscall.Credential {
	if u == 0 {
		return nil
	}
	return &syscall.Credential{Uid: uint32(u), Gid: uint32(u), Groups: []uint32{UsersGID}}
}

// Relay passes each connection on to a socket as the user's, since a daemon takes a caller's identity from the kernel.
func (u User) Relay(listener *net.UnixListener, socket string) {
	for {
		near, err := listener.AcceptUnix()
		if err != nil {
			return
		}
		go func() {
			defer near.Close()
			far, err := u.Dial(socket)
			if err != nil {
				return // The client takes that for a daemon that is away.
			}
			defer far.Close()
			go func() {
				_, _ = io.Copy(far, near)
				_ = far.CloseWrite()
			}()
			_, _ = io.Copy(near, far)
		}()
	}
}

// Dial connects from a thread that is the user for that moment. The raw calls
// change one thread, where Go's change them all.
func (u User) Dial(socket string) (*net.UnixConn, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	groups, err := unix.Getgroups()
	if err != nil {
		return nil, err
	}
	setEffective := func(call uintptr, id User) {
		const keep = ^uintptr(0)
		if _, _, errno := unix.RawSyscall(call, keep, uintptr(id), keep); errno != 0 {
			panic(errno)
		}
	}
	if err := unix.Setgroups([]int{UsersGID}); err != nil {
		return nil, err
	}
	setEffective(unix.SYS_SETRESGID, u)
	setEffective(unix.SYS_SETRESUID, u)
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	setEffective(unix.SYS_SETRESUID, 0)
	setEffective(unix.SYS_SETRESGID, 0)
	return conn, errors.Join(err, unix.Setgroups(groups))
}
