//go:build crashpoints

package crashpoint

import (
	"fmt"
	"os"
	"sync/atomic"
	"syscall"

	"github.com/berth/berth/actors/internal/lifecycle"
)

var (
	crashAt  = os.Getenv("BERTH_CRASH_POINT")
	panicAt  = os.Getenv("BERTH_PANIC_POINT")
	panicked atomic.Bool
)

func init() {
	if crashAt != "list" {
		return
	}
	for phase := range lifecycle.Ended {
		fmt.Fprintf(os.Stdout, "before-%s\nafter-%[1]s\n", phase)
	}
	os.Exit(0)
}

// Before marks the moment before a step begins.
func Before(phase lifecycle.Phase) { reach("before-" + phase.String()) }

// After marks the moment when a step has had its effect and nothing records that.
func After(phase lifecycle.Phase) { reach("after-" + phase.String()) }

func reach(point string) {
	if point == crashAt {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
	if point == panicAt && !panicked.Swap(true) {
		panic("reached " + point)
	}
}
