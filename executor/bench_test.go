package executor

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// BenchmarkTask times a task that does nothing, from its folder to its exit record.
func BenchmarkTask(b *testing.B) {
	r := newRig(b, sharedEngine(b))
	for b.Loop() {
		r.start("").wantExit(0, "")
	}
}

// BenchmarkOutput reports how fast a task can write, and the memory that its
// executor then holds for itself.
func BenchmarkOutput(b *testing.B) {
	const size = 256 << 20
	r := newRig(b, sharedEngine(b))
	b.SetBytes(size)
	for b.Loop() {
		b.StopTimer()
		j := r.start(fmt.Sprintf("await go; yes $(printf %%099d 0) | head -c %d; reach end; await never", size))
		pid := j.running().ExecutorPID
		b.StartTimer()
		j.cue("go")
		j.reached("end")

		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		must(b, err)
		var kibibytes float64
		_, err = fmt.Sscan(strings.SplitAfter(string(status), "RssAnon:")[1], &kibibytes)
		must(b, err)
		b.ReportMetric(kibibytes/1024, "private-MiB")
	}
}
