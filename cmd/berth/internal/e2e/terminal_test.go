package e2e

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/messages/berthv1"
)

// terminalScript answers each line, and reports its terminal's size, a resizing and Ctrl-C.
const terminalScript = `trap 'echo interrupted' INT
	until [ "$(stty size 2>&1)" = "24 91" ]; do sleep 0.1; done; echo "size 24 91"
	while :; do
		read -r line || continue
		case $line in
		exit*) $line ;;
		resized) until [ "$(stty size)" = "50 120" ]; do sleep 0.1; done; echo "size 50 120" ;;
		*) echo "got <$line>" ;;
		esac
	done`

func TestTerminalOutlastsADetachAndTheDaemon(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)
	n.launch(forever, "--gpus=1", "--name=holder")

	// While it is queued the terminal is untouched, so Ctrl-C is a signal.
	queued := n.inTerminal(n.runArgs(terminalScript, "-it", "--gpus=1")...)
	queued.sees("number 1 in the queue")
	queued.press("\x03")
	queued.leaves(143)

	first := n.inTerminal(n.runArgs(terminalScript, "-it", "--name=shell")...)
	first.sees("size 24 91\r\n")
	first.press("one\r")
	first.sees("one\r\ngot <one>\r\n")
	first.resize(50, 120)
	first.press("resized\r")
	first.sees("size 50 120")
	first.press("\x03")
	first.sees("interrupted")
	first.press("\x10\x11")
	first.leaves(0)
	first.sees("berth attach")
	wantEqual(t, "the state", n.task("shell").GetState(), berthv1.TaskRunning)
	n.berth("attach", "shell").wantRefusal(125, "not a TTY", "--no-stdin")

	for signal, code := range map[syscall.Signal]int{syscall.SIGTERM: 143, syscall.SIGHUP: 129, syscall.SIGQUIT: 131} {
		signalled := n.inTerminal("attach", "shell")
		signalled.awaitRaw()
		signalled.signal(signal)
		signalled.leaves(code)
	}

	second, stranded := n.inTerminal("attach", "shell"), n.inTerminal("attach", "--detach-keys=ctrl-x,d", "shell")
	second.awaitRaw()
	stranded.awaitRaw()
	second.press("two\r")
	second.sees("got <two>")
	n.crash()
	second.sees("waiting for it to come back\r\n")
	stranded.press("\x18d")
	stranded.leaves(0)
	n.start()
	second.press("three\rexit 7\r")
	second.leaves(7)
	second.sees("got <three>")
	if screen := second.screen.String(); strings.Contains(screen, "<one>") || strings.Count(screen, "got <two>") != 1 {
		t.Errorf("output was repeated:\n%q", screen)
	}
	n.berth("attach", "shell").wantRefusal(125, "has ended", "berth logs shell")
}

func TestTerminalAndPipesReachExec(t *testing.T) {
	t.Parallel()
	n := startNode(t, twoGPUs)
	task := n.launch(forever, "--gpus=1", "--name=host", "-e", "WORD=inherited")

	plain := n.berth("exec", "host", "sh", "-c", steps(probe, "echo $WORD >&2", "exit 3")).wantCode(3)
	wantEqual(t, "stdout", plain.stdout, opensOwn(task))
	wantEqual(t, "stderr", plain.stderr, "inherited\n")
	n.berth("exec", "nobody", "true").wantRefusal(125, "nobody")

	user := n.inTerminal("exec", "-it", "host", "sh", "-c", terminalScript)
	user.sees("size 24 91\r\n")
	user.resize(50, 120)
	user.press("resized\r")
	user.sees("size 50 120")
	user.press("\x03")
	user.sees("interrupted")
	user.press("exit 9\r")
	user.leaves(9)

	user = n.inTerminal("exec", "-it", "host", "sh", "-c", terminalScript)
	user.sees("size")
	user.press("\x10\x11")
	user.leaves(0)

	// More than every buffer on the way holds, with the detach keys among it.
	data := make([]byte, 12<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	copy(data, "\x10\x11")
	n.submit("sha256sum", "-i", "--name=reader")
	for _, args := range [][]string{{"exec", "-i", "host", "sha256sum"}, n.runArgs("sha256sum", "-i"), {"attach", "reader"}} {
		cmd := n.command(args...)
		cmd.Stdin = bytes.NewReader(data)
		wantEqual(t, args[0]+"'s sum", startProcess(t, cmd).wait().wantCode(0).stdout, fmt.Sprintf("%x  -\n", sha256.Sum256(data)))
	}

	cmd := n.command(n.runArgs("head -c 2", "-i")...)
	cmd.Stdin = bytes.NewReader(data)
	wantEqual(t, "what a task that left its input unread printed", startProcess(t, cmd).wait().wantCode(0).stdout, "\x10\x11")

	user = n.inTerminal("exec", "-it", "host", "sh", "-c", terminalScript)
	user.sees("size")
	n.crash()
	user.leaves(125)
	user.sees("went away")
	n.start()
}
