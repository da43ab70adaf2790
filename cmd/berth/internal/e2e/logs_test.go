package e2e

import (
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/berth/berth/messages/berthv1"
)

func TestLogsKeepTheStreamsApartByteForByte(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)
	random := rand.NewChaCha8([32]byte{})
	out, errs := make([]byte, 1<<20+1), make([]byte, 300<<10)
	for name, content := range map[string][]byte{"out": out, "err": errs} {
		_, _ = random.Read(content)
		check(t, os.WriteFile(filepath.Join(n.shared, name), content, 0o644))
	}

	results := map[string]result{"run": n.run("cat /shared/out & cat /shared/err >&2; wait", "--name=binary")}
	results["logs"], results["logs -f"] = n.berth("logs", "binary"), n.berth("logs", "-f", "binary")
	for command, result := range results {
		if command == "run" { // Its progress comes first, if the launch is slow enough.
			result.stderr = result.stderr[max(len(result.stderr)-len(errs), 0):]
		}
		if result.code != 0 || result.stdout != string(out) || result.stderr != string(errs) {
			t.Errorf("%s exited with %d and gave %d and %d bytes that are not the %d and %d written",
				command, result.code, len(result.stdout), len(result.stderr), len(out), len(errs))
		}
	}
}

func TestFollowingAQueuedTaskShowsAllItsOutput(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)
	n.launch(until("turn"), "--gpus=1")
	id := n.submit(steps("printf 'no newline yet'", until("end"), "echo ."), "--gpus=1")

	follower := n.background("logs", "-f", id)
	n.touch("turn")
	follower.awaitStdout("no newline yet")
	n.touch("end")
	wantEqual(t, "stdout", follower.wait().wantCode(0).stdout, "no newline yet.\n")
}

func TestAReaderThatFallsBehindStallsNothingAndIsToldWhatItMissed(t *testing.T) {
	t.Parallel()
	const written, kept = 150 << 20, 128 << 20
	n := startNode(t, oneGPU)
	id := n.submit(steps("echo", until("go"), "yes $(printf %08191d 0) | head -c "+strconv.Itoa(written-1)))

	pipe, stdout, err := os.Pipe()
	check(t, err)
	defer pipe.Close()
	cmd := n.command("logs", "-f", id)
	cmd.Stdout = stdout
	reader := startProcess(t, cmd)
	check(t, stdout.Close())
	_, err = io.ReadFull(pipe, make([]byte, 1))
	check(t, err)

	n.touch("go")
	n.awaitEnd(id, berthv1.TaskFinished, 0)
	if size := folderSize(t, n.taskFolders()[0]); size > kept+1<<20 {
		t.Errorf("the task's folder holds %d bytes, and its log should be cut to %d", size, kept)
	}

	received, err := io.Copy(io.Discard, pipe)
	check(t, err)
	stderr := reader.wait().wantCode(0).stderr
	var missed int64
	for _, notice := range regexp.MustCompile(`missed (\d+) bytes`).FindAllStringSubmatch(stderr, -1) {
		count, _ := strconv.ParseInt(notice[1], 10, 64)
		missed += count
	}
	if missed == 0 || 1+received+missed != written {
		t.Errorf("of %d bytes, the reader got %d and was told of %d:\n%s", written, 1+received, missed, stderr)
	}
}

func folderSize(t *testing.T, root string) (size int64) {
	t.Helper()
	check(t, filepath.Walk(root, func(_ string, info os.FileInfo, err error) error {
		if err == nil {
			size += info.Size()
		}
		return err
	}))
	return size
}
