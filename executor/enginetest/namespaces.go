package enginetest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// holderScript prepares the namespaces and holds them across restarts of the
// engine. When its input ends, even because the test crashed, it kills whatever
// still runs in them.
const holderScript = `
set -e
ip link set lo up
resolver=$(readlink -m /etc/resolv.conf)
mount -t tmpfs tmpfs /run
case $resolver in /run/*) mkdir -p "${resolver%/*}"; : >"$resolver";; esac
if [ -d /etc/docker ]; then mount -t tmpfs tmpfs /etc/docker; fi
mkdir -p /run/docker/plugins
if [ -n "$1" ]; then mount --bind "$1" /run/docker/plugins; fi
echo ready
read -r _ || true
for process in /proc/[0-9]*; do
	if [ "$process" != /proc/$$ ] && [ "$process/ns/net" -ef /proc/$$/ns/net ]; then
		kill -KILL "${process#/proc/}" 2>/dev/null || true
	fi
done
`

type namespaces struct {
	holder *exec.Cmd
	input  io.Closer
}

func newNamespaces(pluginDir string) (*namespaces, error) {
	holder := exec.Command("unshare", "--net", "--mount", "--propagation", "slave", "sh", "-c", holderScript, "holder", pluginDir)
	holder.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	var stderr strings.Builder
	holder.Stderr = &stderr
	input, err := holder.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := holder.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := holder.Start(); err != nil {
		return nil, err
	}
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		err = holder.Wait()
		return nil, fmt.Errorf("make the engine's namespaces: %w: %s", err, stderr.String())
	}
	return &namespaces{holder: holder, input: input}, nil
}

func (n *namespaces) close() error {
	return errors.Join(n.input.Close(), n.holder.Wait())
}

// Command prepares a program to run in the engine's namespaces, from the root
// folder. Close kills it if it still runs.
func (e *Engine) Command(program string, args ...string) *exec.Cmd {
	enter := []string{"--target", strconv.Itoa(e.namespaces.holder.Process.Pid), "--net", "--mount", "--", program}
	return exec.Command("nsenter", append(enter, args...)...)
}

// Listen opens a port on the engine's loopback, for a server that the engine
// must reach, such as a registry that misbehaves.
func (e *Engine) Listen() (listener net.Listener, err error) {
	err = e.InNetwork(func() error {
		listener, err = net.Listen("tcp", "127.0.0.1:0")
		return err
	})
	return listener, err
}

// InNetwork runs do on a thread in the engine's network namespace. The sockets
// that it opens stay there.
func (e *Engine) InNetwork(do func() error) error {
	theirs, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", e.namespaces.holder.Process.Pid))
	if err != nil {
		return err
	}
	defer theirs.Close()

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	ours, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	defer ours.Close()
	if err := unix.Setns(int(theirs.Fd()), unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("enter the engine's network: %w", err)
	}
	err = do()
	return errors.Join(err, unix.Setns(int(ours.Fd()), unix.CLONE_NEWNET))
}
