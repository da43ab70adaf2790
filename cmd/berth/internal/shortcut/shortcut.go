// Package shortcut turns the process into an executor or an init, if it was started as one,
// as soon as the executor's own packages are ready.
//
// Go initializes every linked package before main. An executor needs none of the
// daemon's, and would keep what they allocate for as long as its task runs. Go
// takes the packages in the order of their paths, each once its imports are done,
// so this one comes before gRPC and before all that is built on it.
package shortcut

import (
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"github.com/berth/berth/executor"
)

func init() {
	run := executor.Main
	switch filepath.Base(os.Args[0]) {
	case executor.InitName:
		run = executor.RunInit
	case executor.Name:
	default:
		delayGC()
		return
	}
	// This goroutine is tied to its thread, which makes every wait dear.
	code := make(chan int)
	go func() { code <- run() }()
	os.Exit(<-code)
}

// delayGC is for every other process. The packages that remain would take the heap
// just past the size of its first garbage collection, which most commands would then pay for and not need.
func delayGC() {
	percent := 200
	if len(os.Args) > 1 && os.Args[1] == "daemon" {
		percent = -1 // It reads every task, and collecting on the way would take a third of its start.
	}
	if os.Getenv("GOGC") == "" {
		usual := debug.SetGCPercent(percent)
		time.AfterFunc(time.Second, func() { debug.SetGCPercent(usual) })
	}
}
