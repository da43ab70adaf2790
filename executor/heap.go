package executor

import (
	"runtime"
	"runtime/debug"
)

// An executor's garbage collector costs more memory and time than a launch's
// garbage does, and logging makes none. So it first runs at a heap of 6 MiB,
// which most executors never reach, and from then on keeps the heap tight.
const (
	firstGOGC = "150"
	laterGOGC = 25
)

func tightenAfterFirstCollection() {
	runtime.AddCleanup(new(*byte), func(struct{}) {
		debug.SetGCPercent(laterGOGC)
		debug.FreeOSMemory()
	}, struct{}{})
}
