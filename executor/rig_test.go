package executor

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/executor/enginetest"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/clock"
)

// patience bounds every wait, generously enough for a loaded machine.
const patience = 2 * time.Minute

// shared is the engine of the tests that do it no harm.
var shared struct {
	once   sync.Once
	engine *enginetest.Engine
	err    error
}

func TestMain(m *testing.M) {
	if os.Args[0] == Name {
		os.Exit(Main())
	}
	// Executors report their data races here, since nobody sees their output.
	races, err := os.MkdirTemp("", "berthraces")
	if err != nil {
		panic(err)
	}
	os.Setenv("GORACE", "atexit_sleep_ms=0 log_path="+filepath.Join(races, "race"))
	code := m.Run()
	reports, _ := filepath.Glob(filepath.Join(races, "*"))
	for _, path := range reports {
		report, _ := os.ReadFile(path)
		os.Stderr.Write(report)
		code = 1
	}
	os.RemoveAll(races)
	if shared.engine != nil {
		if err := shared.engine.Close(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}

func needEngine(t testing.TB) {
	if testing.Short() {
		t.Skip("needs root and Docker")
	}
	if t, ok := t.(*testing.T); ok {
		t.Parallel()
	}
}

func sharedEngine(t testing.TB) *enginetest.Engine {
	needEngine(t)
	shared.once.Do(func() { shared.engine, shared.err = enginetest.New(enginetest.Options{}) })
	must(t, shared.err)
	return shared.engine
}

func ownEngine(t testing.TB, options enginetest.Options) *enginetest.Engine {
	needEngine(t)
	return enginetest.StartWith(t, options)
}

// A rig is a Runtime with a work folder and an instance of its own.
type rig struct {
	*Runtime
	t      testing.TB
	ctx    context.Context
	docker *enginetest.Engine
}

func newRig(t testing.TB, docker *enginetest.Engine, changes ...func(*Config)) *rig {
	// Far longer than a socket's address can be.
	workDir := filepath.Join(t.TempDir(), strings.Repeat("long", 30))
	config := Config{WorkDir: workDir, DockerHost: docker.Host(), Instance: string(messages.NewTaskID())[:12]}
	for _, change := range changes {
		change(&config)
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	runtime, err := Open(ctx, config)
	must(t, err)
	t.Cleanup(func() { must(t, runtime.Close()) })
	return &rig{Runtime: runtime, t: t, ctx: ctx, docker: docker}
}

// A job is an attempt that runs a shell script.
type job struct {
	*rig
	launch messages.Launch
	id     messages.AttemptID
}

// The script can use `await NAME`, which waits until the test calls cue(NAME),
// and `reach NAME`, for which the test can wait with reached(NAME).
const prelude = `await() { until [ -e $BERTH_SANDBOX/$1 ]; do sleep 0.05; done; }; reach() { echo >>$BERTH_SANDBOX/$1; }; `

func (r *rig) prepare(script string, changes ...func(*messages.Launch)) *job {
	r.t.Helper()
	image, err := r.Images.Pull(r.ctx, PullRequest{Image: enginetest.Image}, func(string) {})
	must(r.t, err)
	launch := messages.Launch{
		Attempt: messages.AttemptID{Task: messages.NewTaskID(), Number: 1},
		Spec:    &berthv1.TaskSpec{Command: []string{"sh", "-c", prelude + script}, Network: "none"},
		ImageID: image.ID,
	}
	for _, change := range changes {
		change(&launch)
	}
	must(r.t, r.PrepareLogs(r.ctx, launch))
	r.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if err := r.RemoveContainer(ctx, launch.Attempt); err != nil {
			r.t.Error(err)
		}
	})
	return &job{rig: r, launch: launch, id: launch.Attempt}
}

func (r *rig) start(script string, changes ...func(*messages.Launch)) *job {
	r.t.Helper()
	j := r.prepare(script, changes...)
	j.open()
	return j
}

func (j *job) open() (pid int) {
	j.t.Helper()
	gate, err := j.Fork(j.ctx, j.id)
	must(j.t, err)
	must(j.t, gate.Open())
	return gate.PID()
}

func (j *job) name() string { return "berth-" + j.id.String() }

// until watches the attempt, and so adopts it, until its progress satisfies wanted.
func (j *job) until(wanted func(messages.Progress) bool) (seen messages.Progress) {
	j.t.Helper()
	ctx, cancel := context.WithCancel(j.ctx)
	defer cancel()
	found := false
	exit, err := j.Watch(ctx, j.id, func(progress messages.Progress) {
		if !found {
			if seen, found = progress, wanted(progress); found {
				cancel()
			}
		}
	})
	if !found {
		j.t.Fatalf("the progress stayed at %+v; exit %+v, error %v", seen, exit, err)
	}
	return seen
}

func (j *job) running() messages.Progress {
	j.t.Helper()
	return j.until(func(p messages.Progress) bool { return !p.StartedAt.IsZero() && p.Waiting == "" })
}

func (j *job) waiting() messages.Progress {
	j.t.Helper()
	return j.until(func(p messages.Progress) bool { return p.Waiting != "" })
}

func (j *job) exit() messages.Exit {
	j.t.Helper()
	exit, err := j.Watch(j.ctx, j.id, func(messages.Progress) {})
	must(j.t, err)
	return exit
}

// wantExit checks the code, and that the cause contains cause, or is empty like it.
func (j *job) wantExit(code int, cause string) messages.Exit {
	j.t.Helper()
	exit := j.exit()
	if exit.Code != code || !strings.Contains(exit.Cause, cause) || cause == "" && exit.Cause != "" {
		j.t.Errorf("the exit is %d %q, want %d %q", exit.Code, exit.Cause, code, cause)
	}
	return exit
}

func (j *job) kill(pid int) {
	j.t.Helper()
	must(j.t, syscall.Kill(pid, syscall.SIGKILL))
	j.reaped(pid)
}

func (j *job) reaped(pid int) {
	j.t.Helper()
	j.eventually("the executor is reaped", func() bool { return syscall.Kill(pid, 0) != nil })
}

func (j *job) cue(name string) {
	must(j.t, os.WriteFile(filepath.Join(j.Sandbox(j.id.Task), name), nil, 0o644))
}

// times counts how often the script has reached a point.
func (j *job) times(name string) int {
	marks, _ := os.ReadFile(filepath.Join(j.Sandbox(j.id.Task), name))
	return len(marks)
}

func (j *job) reached(name string) {
	j.t.Helper()
	j.eventually("the task reaches "+name, func() bool { return j.times(name) > 0 })
}

func (j *job) wantRuns(want int) {
	j.t.Helper()
	if got := j.times("ran"); got != want {
		j.t.Errorf("the task ran %d times, want %d", got, want)
	}
}

// output is the log so far, by stream.
func (j *job) output() map[string]string {
	j.t.Helper()
	now := make(chan struct{})
	close(now)
	streams := map[string][]byte{}
	must(j.t, j.ReadLogs(j.ctx, j.id.Task, 0, now, func(chunk *berthv1.ReadLogsResponse) error {
		streams[chunk.GetStream()] = append(streams[chunk.GetStream()], chunk.GetData()...)
		return nil
	}))
	texts := map[string]string{}
	for name, data := range streams {
		texts[name] = string(data)
	}
	return texts
}

func (j *job) printed(suffix string) {
	j.t.Helper()
	j.eventually(fmt.Sprintf("stdout ends in %q", suffix), func() bool { return strings.HasSuffix(j.output()["stdout"], suffix) })
}

// wantOutput also checks that there is no notice.
func (j *job) wantOutput(stdout, stderr string) {
	j.t.Helper()
	output := j.output()
	for name, want := range map[string]string{"stdout": stdout, "stderr": stderr, berthv1.StreamNotice: ""} {
		got, same := output[name], 0
		for same < min(len(got), len(want)) && got[same] == want[same] {
			same++
		}
		if got != want {
			from := max(0, same-20)
			j.t.Errorf("%s has %d bytes, want %d; from byte %d it is %.120q, want %.120q", name, len(got), len(want), from, got[from:], want[from:])
		}
	}
}

func (r *rig) eventually(what string, condition func() bool) {
	r.t.Helper()
	for !condition() {
		if !clock.Sleep(r.ctx, 20*time.Millisecond) {
			r.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (r *rig) containers() []messages.AttemptID {
	r.t.Helper()
	attempts, err := r.Containers(r.ctx)
	must(r.t, err)
	return attempts
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
		t.Errorf("the error is %v, want one line with %q", err, part)
	}
}

// seq is what `seq from to` prints.
func seq(from, to int) string {
	var lines []byte
	for n := from; n <= to; n++ {
		lines = fmt.Appendln(lines, n)
	}
	return string(lines)
}
