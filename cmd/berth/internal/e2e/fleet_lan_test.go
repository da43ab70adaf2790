package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"os/exec"
	"strconv"
	"syscall"
	"testing"

	"github.com/berth/berth/executor/enginetest"
)

// lanHost is an address on a lan. The range is reserved for examples.
func lanHost(number int) string { return fmt.Sprint("192.0.2.", number) }

// A lan is a bridge in a network namespace of its own, with no way out. It is
// host 1 itself, and engines' namespaces are plugged into it.
type lan struct {
	t   testing.TB
	pid string
}

func newLAN(t testing.TB) *lan {
	t.Helper()
	holder := exec.Command("sleep", "infinity")
	holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	l := &lan{t: t, pid: strconv.Itoa(startProcess(t, holder).cmd.Process.Pid)}
	l.configure(l.command, "link set lo up", "link add bridge type bridge", "address add "+lanHost(1)+"/24 dev bridge",
		// Or it would take that of a port, and change when the port left.
		"link set dev bridge address 02:00:00:00:00:01 up")
	return l
}

// A launcher prepares a program to run in some namespace.
type launcher func(program string, args ...string) *exec.Cmd

func (l *lan) command(program string, args ...string) *exec.Cmd {
	return exec.Command("nsenter", append([]string{"--target", l.pid, "--net", "--", program}, args...)...)
}

func (l *lan) configure(where launcher, commands ...string) {
	l.t.Helper()
	ip := where("sh", "-c", `echo "$0" | ip -batch -`, steps(commands...))
	startProcess(l.t, ip).wait().wantCode(0)
}

// plug gives an engine's namespace the address host, through a port of that name.
func (l *lan) plug(port string, engine *enginetest.Engine, host string) {
	l.t.Helper()
	l.configure(engine.Command, "link add lan type veth peer name "+port+" netns "+l.pid, "address add "+host+"/24 dev lan", "link set lan up")
	l.heal(port)
}

// cut drops all that passes a port, and tells neither end.
func (l *lan) cut(port string) { l.t.Helper(); l.configure(l.command, "link set "+port+" nomaster") }

func (l *lan) heal(port string) {
	l.t.Helper()
	l.configure(l.command, "link set "+port+" master bridge up")
}

// dialFrom makes connections that begin in an engine's namespace.
func dialFrom(engine *enginetest.Engine) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		err = engine.InNetwork(func() error {
			conn, err = new(net.Dialer).DialContext(ctx, network, address)
			return err
		})
		return conn, err
	}
}

// relay makes a server on another namespace's loopback appear at the same address on an engine's.
func relay(t testing.TB, engine *enginetest.Engine, address string, dial func(context.Context, string, string) (net.Conn, error)) {
	t.Helper()
	var listener net.Listener
	check(t, engine.InNetwork(func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	}))
	t.Cleanup(func() { _ = listener.Close() })
	pour := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // Both ends learn of an error from the close.
		_ = to.Close()
	}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := dial(context.Background(), "tcp", address)
			if err != nil {
				_ = near.Close()
				continue
			}
			go pour(near, far)
			go pour(far, near)
		}
	}()
}
