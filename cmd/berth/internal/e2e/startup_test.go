package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/berth/berth/executor"
)

// initBytes returns what each package allocates before the program, started under name, does anything.
func initBytes(t *testing.T, program, name string) (packages map[string]int, total int) {
	t.Helper()
	cmd := &exec.Cmd{Path: program, Args: []string{name}, Env: []string{"GODEBUG=inittrace=1", "GOMAXPROCS=1"}}
	packages = map[string]int{}
	for line := range strings.Lines(startProcess(t, cmd).wait().stderr) {
		var (
			path      string
			at, clock float64
			bytes     int
		)
		if _, err := fmt.Sscanf(line, "init %s @%f ms, %f ms clock, %d bytes", &path, &at, &clock, &bytes); err == nil {
			packages[path], total = bytes, total+bytes
		}
	}
	if packages["net/http"] == 0 {
		t.Fatalf("%s gave no trace of its initialization", name)
	}
	return packages, total
}

// Every running task pays for the executor's share, and every command for the whole.
// That share includes 400 KiB of etcd's messages, whose packages Go's order puts first.
func TestStartingTheProgramAllocatesLittle(t *testing.T) {
	t.Parallel()
	// Under the race detector sync.Pool drops items at random, which moves the total by up to 800 KiB.
	program, err := build("raceless", "-race=false")
	check(t, err)
	for name, budget := range map[string]int{executor.Name: 2400 << 10, "berth": 3200 << 10} {
		packages, total := initBytes(t, program, name)
		t.Logf("%s allocates %d KiB in %d packages", name, total>>10, len(packages))
		if total > budget {
			t.Errorf("that is more than %d KiB; GODEBUG=inittrace=1 shows which import to drop, or which variable to make lazy", budget>>10)
		}
		for _, daemons := range []string{"google.golang.org/grpc", "github.com/asynkron/protoactor-go/actor"} {
			if _, ran := packages[daemons]; ran == (name == executor.Name) {
				t.Errorf("%s initializes %s: %t", name, daemons, ran)
			}
		}
	}
}
