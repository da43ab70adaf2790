package inside

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/gpu"
)

var standIn = []gpu.Node{{Path: "/dev/full", Major: 1, Minor: 7}}

// holderSource opens the node in a second thread: with an argument, in a table
// of its own, and without, once the first thread has exited.
const holderSource = `#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>
pthread_t first;
void *hold(void *own) {
	if (own) unshare(CLONE_FILES); else pthread_join(first, 0);
	open("/dev/full", O_RDONLY);
	write(1, "\n", 1);
	pause();
}
int main(int argc, char **argv) {
	pthread_t second;
	first = pthread_self();
	pthread_create(&second, 0, hold, argv[1]);
	if (argv[1]) pause();
	pthread_exit(0);
}`

func TestAHolderIsFoundInAnyThreadOfAProcessThatCameLate(t *testing.T) {
	program := filepath.Join(t.TempDir(), "holder")
	cc := exec.Command("cc", "-pthread", "-o", program, "-xc", "-")
	cc.Stdin = strings.NewReader(holderSource)
	if output, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("cc: %v: %s", err, output)
	}
	for _, args := range [][]string{nil, {"own"}} {
		child := exec.CommandContext(t.Context(), program, args...)
		output, err := child.StdoutPipe()
		if err != nil {
			t.Fatal(err)
		}
		if err := child.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = child.Wait() })
		bufio.NewScanner(output).Scan()

		pids := []int{os.Getpid()}
		holder, err := Holder(func() ([]int, error) {
			listed := pids
			pids = []int{os.Getpid(), child.Process.Pid}
			return listed, nil
		}, standIn)
		if !strings.Contains(holder, "(holder) has /dev/full open") {
			t.Errorf("with %q, Holder returned %q, %v", args, holder, err)
		}
	}
}

func TestEndlessNewProcessesAreNotTakenForNoHolder(t *testing.T) {
	pid := 1 << 30
	if _, err := Holder(func() ([]int, error) { pid++; return []int{pid}, nil }, standIn); err == nil {
		t.Error("Holder returned no error")
	}
}
