package executor

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/executor/internal/driver/docker"
	"github.com/berth/berth/executor/internal/driver/host"
	"github.com/berth/berth/executor/internal/fetch"
	"github.com/berth/berth/executor/internal/rundir"
	"github.com/berth/berth/executor/internal/shim"
)

// Name is an executor's argv[0]. A program that opens a Runtime must call Main,
// before anything else, when it is started under this name.
const Name = "berth-executor"

// gateFD is the one descriptor that an executor inherits.
const gateFD = 3

// Main runs an executor, or a fetcher, and returns its exit code.
func Main() int {
	if len(os.Args) == 3 && os.Args[1] == fetchMode {
		_ = os.WriteFile("/proc/self/comm", []byte("berth-fetcher"), 0)
		_ = os.WriteFile("/proc/self/oom_score_adj", []byte("0"), 0) // It works for a user, without the daemon's protection.
		return fetch.Serve(os.Args[2])
	}
	// Or `top` would call it "exe".
	_ = os.WriteFile("/proc/self/comm", []byte(Name), 0)
	syscall.CloseOnExec(gateFD)
	tightenAfterFirstCollection()
	if os.Getenv(withInitVariable) != "" {
		host.StartSpare()
	} else {
		docker.WarmUp()
	}
	dir, socket, err := awaitAttempt()
	if errors.Is(err, io.EOF) {
		return 0 // The daemon has gone.
	}
	if err != nil || len(os.Args) != 2 {
		fmt.Fprintf(os.Stderr, "%s is started by `berth daemon`, not by hand\n", Name)
		return 2
	}
	moveInto(dir)
	if err := shim.Run(dir, os.NewFile(gateFD, "gate"), socket, newDriver); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

// awaitAttempt receives what spare.assign sends.
func awaitAttempt() (dir rundir.Attempt, socket *os.File, err error) {
	path, rights := make([]byte, unix.PathMax), make([]byte, unix.CmsgSpace(4))
	length, _, _, _, err := unix.Recvmsg(gateFD, path, rights, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return "", nil, err
	}
	if length == 0 {
		return "", nil, io.EOF
	}
	header, data, _, err := unix.ParseOneSocketControlMessage(rights)
	if err != nil {
		return "", nil, err
	}
	fds, err := unix.ParseUnixRights(&unix.SocketControlMessage{Header: header, Data: data})
	if len(fds) != 1 {
		return "", nil, errors.Join(err, errors.New("no control socket came"))
	}
	return rundir.Attempt(path[:length]), os.NewFile(uintptr(fds[0]), "socket"), nil
}

// moveInto makes the process look and print as the attempt's. It can do without each part.
func moveInto(dir rundir.Attempt) {
	if os.Chdir(dir.Task().Sandbox()) != nil {
		_ = os.Chdir(string(dir)) // A running task can be adopted without its sandbox.
	}
	if crashLog, err := os.OpenFile(dir.CrashLog(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600); err == nil {
		_ = errors.Join(unix.Dup3(int(crashLog.Fd()), unix.Stderr, 0), crashLog.Close())
	}
	// Go's arguments lie in the very memory that ps reads.
	shown := unsafe.Slice(unsafe.StringData(os.Args[1]), len(os.Args[1]))
	clear(shown[copy(shown, dir):])
}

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
