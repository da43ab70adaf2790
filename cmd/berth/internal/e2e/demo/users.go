package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/berth/berth/cmd/berth/internal/e2e/rig"
)

// A user has a uid and a name, but no account on this machine.
type user struct {
	name string
	uid  rig.User
}

var (
	admin = user{"root", 0}
	alice = user{"alice", 61101}
	bob   = user{"bob", 61102}
)

// knowingUsers changes a command so that it alone finds the users in /etc/passwd.
func knowingUsers(dir string) func(*exec.Cmd) {
	var accounts []byte
	for _, u := range []user{admin, alice, bob} {
		accounts = fmt.Appendf(accounts, "%s:x:%d:%[2]d::/:/bin/sh\n", u.name, u.uid)
	}
	passwd := filepath.Join(dir, "passwd")
	rig.Check(os.WriteFile(passwd, accounts, 0o644))
	return func(cmd *exec.Cmd) {
		cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `mount --bind "$0" /etc/passwd && exec "$@"`, passwd}, cmd.Args...)
		cmd.Env = os.Environ() // for DOCKER_HOST
		cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	}
}
