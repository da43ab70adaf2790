package executor

import (
	"errors"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/berth/berth/executor/enginetest"
	"github.com/berth/berth/executor/internal/pidfd"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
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

func TestAnExitThatTheEngineAnnouncesNeedsNoDescription(t *testing.T) {
	docker := sharedEngine(t)
	for name, test := range map[string]struct {
		script  string
		ports   []*berthv1.Port
		code    int
		hurries bool
	}{
		"a plain exit":   {script: "exit 3", code: 3, hurries: true},
		"a signal":       {script: "kill -9 $$", code: 137},
		"a port to free": {script: "exit 3", ports: []*berthv1.Port{{ContainerPort: 80}}, code: 3},
	} {
		// Once the container exists, this engine describes it only when the test lets it.
		proxy, described := newTrap(t, docker, "no call ends so"), make(chan struct{})
		host := serveUnix(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if describesByID.MatchString(r.URL.Path) {
				select {
				case <-described:
				case <-r.Context().Done():
				}
			}
			proxy.engine.ServeHTTP(w, r)
		}))
		j := newRig(t, docker, func(c *Config) { c.DockerHost = host }).start("echo last; "+test.script, func(l *messages.Launch) {
			l.Spec.Network, l.Spec.Ports = "", test.ports
		})
		if !test.hurries {
			j.waiting()
			close(described)
		}
		if exit := j.wantExit(test.code, ""); exit.Progress.StartedAt.IsZero() || exit.At.Before(exit.Progress.StartedAt) {
			t.Errorf("%s: the task ran from %v to %v", name, exit.Progress.StartedAt, exit.At)
		}
		j.wantOutput("last\n", "")
		if test.hurries {
			close(described)
		}
	}
}

var describesByID = regexp.MustCompile(`/containers/[0-9a-f]{64}/json$`)

// kernelKeepsExits is true from Linux 6.15.
func kernelKeepsExits(t *testing.T) bool {
	child := exec.Command("true")
	must(t, child.Start())
	process, err := pidfd.Open(child.Process.Pid)
	must(t, errors.Join(err, child.Wait()))
	defer process.Close()
	_, known := process.Status()
	return known
}

func TestTheKernelGivesAPlainExitBeforeTheEngineDoes(t *testing.T) {
	docker := sharedEngine(t)
	for _, signalled := range []bool{false, true} {
		// This engine tells of no end, and describes nothing while it is silent.
		var silent atomic.Bool
		proxy, speaks := newTrap(t, docker, "no call ends so"), make(chan struct{})
		host := serveUnix(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			follows := strings.HasSuffix(r.URL.Path, "/wait") || strings.HasSuffix(r.URL.Path, "/events") && !r.URL.Query().Has("until")
			if follows || silent.Load() && describesByID.MatchString(r.URL.Path) {
				select {
				case <-speaks:
				case <-r.Context().Done():
				}
			}
			proxy.engine.ServeHTTP(w, r)
		}))
		j := newRig(t, docker, func(c *Config) { c.DockerHost = host }).start(`trap "reach told" TERM; reach ready; await go; echo last; exit 3`, func(l *messages.Launch) {
			l.Spec.Network, l.Edits.CgroupParent = "", "/"+filepath.Base(filepath.Dir(docker.SocketPath()))
		})
		j.running()
		j.reached("ready")
		cause, speak := "", sync.OnceFunc(func() { close(speaks) })
		if signalled {
			docker.MustDocker(t, "kill", "--signal", "TERM", j.name())
			j.reached("told")
			cause = "SIGTERM through the Docker engine"
		}
		silent.Store(true)
		if j.cue("go"); signalled || !kernelKeepsExits(t) {
			j.waiting()
			speak()
		}
		j.wantExit(3, cause)
		j.wantOutput("last\n", "")
		speak()
	}
}
