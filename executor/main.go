package executor

import (
	"fmt"
	"os"

	"github.com/berth/berth/executor/internal/fetch"
	"github.com/berth/berth/executor/internal/rundir"
	"github.com/berth/berth/executor/internal/shim"
)

// Name is an executor's argv[0]. A program that opens a Runtime must call Main,
// before anything else, when it is started under this name.
const Name = "berth-executor"

// The descriptors that an executor inherits.
const (
	gateFD   = 3
	socketFD = 4
)

// Main runs an executor, or a fetcher, and returns its exit code.
func Main() int {
	if len(os.Args) == 3 && os.Args[1] == fetchMode {
		_ = os.WriteFile("/proc/self/comm", []byte("berth-fetcher"), 0)
		return fetch.Serve(os.Args[2])
	}
	if len(os.Args) != 2 {
		fmt.Fprintf(os.Stderr, "%s is started by `berth daemon`, not by hand\n", Name)
		return 2
	}
	// Or `top` would call it "exe".
	_ = os.WriteFile("/proc/self/comm", []byte(Name), 0)
	tightenAfterFirstCollection()
	if err := shim.Run(rundir.Attempt(os.Args[1]), os.NewFile(gateFD, "gate"), os.NewFile(socketFD, "socket")); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}
