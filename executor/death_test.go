package executor

import (
	"errors"
	"testing"

	"github.com/berth/berth/executor/enginetest"
	"github.com/berth/berth/messages"
)

func TestTheKernelTellsOfAnEndWhileTheEngineHangs(t *testing.T) {
	docker := ownEngine(t, enginetest.Options{})
	j := newRig(t, docker).start(`trap "reach told; await go; echo last; exit 3" TERM; reach ready; await never`)
	j.running()
	j.reached("ready")
	docker.MustDocker(t, "kill", "--signal", "TERM", j.name())
	j.reached("told")
	must(t, docker.Freeze())
	j.cue("go")

	if _, err := j.WatchAlive(j.ctx, j.id, func(messages.Progress) {}); !errors.Is(err, ErrDied) {
		t.Fatalf("WatchAlive returned %v, want ErrDied", err)
	}
	// This fence follows the end, so it must not be taken for its cause.
	must(t, j.Fence(j.ctx, j.id))
	must(t, docker.Thaw())
	j.wantExit(3, "SIGTERM through the Docker engine")
	j.wantOutput("last\n", "")
}
