package executor

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

func shell(script string) *berthv1.ExecRequest {
	return &berthv1.ExecRequest{Command: []string{"sh", "-c", prelude + script}}
}

func (j *job) exec(request *berthv1.ExecRequest, next func() (*berthv1.Input, error)) (code int, stdout, stderr string) {
	j.t.Helper()
	streams := map[string]string{}
	code, err := j.Exec(j.ctx, j.id, request, next, func(stream string, data []byte) error {
		streams[stream] += string(data)
		return nil
	})
	must(j.t, err)
	return code, streams["stdout"], streams["stderr"]
}

// ask returns what a script prints in the task.
func (j *job) ask(script string) string {
	j.t.Helper()
	_, stdout, stderr := j.exec(shell(script), inputs())
	return strings.TrimSpace(stdout + stderr)
}

func TestExec(t *testing.T) {
	j := newRig(t, sharedEngine(t)).start(`await end`, func(launch *messages.Launch) {
		launch.Spec.User, launch.Spec.WorkingDir, launch.Spec.Env = "12:34", "/tmp", map[string]string{"A": "b"}
		launch.Spec.Ulimits = []*berthv1.Ulimit{{Name: "nofile", Soft: 99, Hard: 99}}
	})
	j.running()

	t.Run("inherits, and keeps its streams and code apart from the task's", func(t *testing.T) {
		code, stdout, stderr := j.exec(shell(`echo $(id -u) $(id -g) $A $PWD $(ulimit -n); cat; echo oops >&2; exit 7`), j.silence)
		if code != 7 || stdout != "12 34 b /tmp 99\n" || stderr != "oops\n" {
			t.Errorf("got %d, %q and %q", code, stdout, stderr)
		}
		j.wantOutput("", "")
		if code, _, _ := j.exec(&berthv1.ExecRequest{Command: []string{"absent"}}, inputs()); code != 126 && code != 127 {
			t.Errorf("a missing command gave %d", code)
		}
	})

	t.Run("reads a pipe to its end, or not", func(t *testing.T) {
		pieces, sum := randomInput()
		request := shell(`sha256sum`)
		request.Stdin, request.Input = true, pieces[0]
		if code, stdout, _ := j.exec(request, inputs(pieces[1:]...)); code != 0 || stdout != sum {
			t.Errorf("got %d and %q, want %q", code, stdout, sum)
		}
		request.Command = []string{"echo", "deaf"}
		if code, stdout, _ := j.exec(request, inputs(pieces...)); code != 0 || stdout != "deaf\n" {
			t.Errorf("got %d and %q", code, stdout)
		}
	})

	t.Run("has a terminal", func(t *testing.T) {
		request := shell(`read a; stty size`)
		request.Tty, request.Stdin, request.Input = true, true, &berthv1.Input{Rows: 5, Columns: 77}
		if code, stdout, _ := j.exec(request, inputs(typed("x\r"))); code != 0 || stdout != "x\r\n5 77\r\n" {
			t.Errorf("got %d and %q", code, stdout)
		}
	})

	t.Run("is hung up on, with its children, when its client goes", func(t *testing.T) {
		gone := errors.New("gone")
		const script = `(trap 'reach hup; exit' HUP; echo ready; await never) & wait`
		ctx, cancel := context.WithCancelCause(j.ctx)
		defer cancel(nil)
		for i, emit := range []func(string, []byte) error{
			func(string, []byte) error { return gone },
			func(string, []byte) error { cancel(gone); return nil },
		} {
			if _, err := j.Exec(ctx, j.id, shell(script), j.silence, emit); !errors.Is(err, gone) {
				t.Errorf("the error is %v", err)
			}
			j.eventually("the child gets SIGHUP", func() bool { return j.times("hup") > i })
		}

		early := func() (*berthv1.Input, error) { return nil, gone }
		if _, err := j.Exec(j.ctx, j.id, &berthv1.ExecRequest{Command: []string{"sleep", "999"}}, early, nil); !errors.Is(err, gone) {
			t.Errorf("the error is %v", err)
		}
		j.eventually("a command whose client left before it began is gone", func() bool { return !strings.Contains(j.ask(`ps`), "sleep 999") })
	})

	t.Run("dies with its task", func(t *testing.T) {
		if code, _, _ := j.exec(shell(`reach end; await never`), j.silence); code != 128+int(syscall.SIGKILL) {
			t.Errorf("the code is %d", code)
		}
		j.wantExit(0, "")
		_, err := j.Exec(j.ctx, j.id, shell(`true`), inputs(), nil)
		wantError(t, err, "not running")
	})
}
