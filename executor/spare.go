package executor

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/executor/internal/rundir"
)

// Starting the program is the longest part of a launch that is berth's own. So an
// executor starts as a spare, which knows of no attempt and touches nothing, and
// a Runtime that has run a task keeps one ready for the next.
type spare struct {
	cmd *exec.Cmd
	// gate takes two messages: the attempt, and then leave to go on.
	gate *os.File
}

// startSpare leaves room in the command line for an attempt's folder, which ps will show.
func (r *Runtime) startSpare() (*spare, error) {
	const belowRoot = 64
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(ends[0]), "gate"), os.NewFile(uintptr(ends[1]), "gate")
	defer theirs.Close()
	cmd := &exec.Cmd{
		// Not the binary's path, which an upgrade may have given to another version.
		Path:        "/proc/self/exe",
		Args:        []string{Name, fmt.Sprintf("%-*s", len(r.root)+belowRoot, "spare")},
		Env:         environment(r.engine.Host()),
		Dir:         "/",
		ExtraFiles:  []*os.File{gateFD - 3: theirs},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	return &spare{cmd: cmd, gate: ours}, nil
}

// keepSpare sees that one is ready.
func (r *Runtime) keepSpare() {
	r.spareMu.Lock()
	defer r.spareMu.Unlock()
	if r.spare == nil && !r.closed {
		r.spare, _ = r.startSpare() // The next fork tries again, and reports it.
	}
}

// takeSpare returns nil if none is ready.
func (r *Runtime) takeSpare() (ready *spare) {
	r.spareMu.Lock()
	defer r.spareMu.Unlock()
	ready, r.spare = r.spare, nil
	return ready
}

func (r *Runtime) closeSpare() {
	r.spareMu.Lock()
	r.closed = true
	r.spareMu.Unlock()
	if ready := r.takeSpare(); ready != nil {
		ready.kill()
	}
}

// engage gives an attempt to the spare, or to a new one if that is missing or has died.
func (r *Runtime) engage(dir rundir.Attempt, socket *os.File) (*spare, error) {
	if ready := r.takeSpare(); ready != nil && ready.assign(dir, socket) == nil {
		return ready, nil
	}
	fresh, err := r.startSpare()
	if err != nil {
		return nil, err
	}
	return fresh, fresh.assign(dir, socket)
}

// assign sends the attempt's folder and its control socket. If it fails, the process is gone.
func (s *spare) assign(dir rundir.Attempt, socket *os.File) error {
	err := unix.Sendmsg(int(s.gate.Fd()), []byte(dir), unix.UnixRights(int(socket.Fd())), nil, unix.MSG_NOSIGNAL)
	if err != nil {
		s.kill()
	}
	return err
}

func (s *spare) kill() {
	_ = errors.Join(s.cmd.Process.Kill(), s.cmd.Wait(), s.gate.Close()) // It can only say "killed".
}
