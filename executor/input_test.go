package executor

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/executor/enginetest"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

func withStdin(launch *messages.Launch)    { launch.Spec.Stdin = true }
func withTerminal(launch *messages.Launch) { launch.Spec.Stdin, launch.Spec.Tty = true, true }

func typed(text string) *berthv1.Input { return &berthv1.Input{Data: []byte(text)} }

var endOfInput = &berthv1.Input{Close: true}

// inputs is a client that sends these and detaches.
func inputs(all ...*berthv1.Input) func() (*berthv1.Input, error) {
	return func() (next *berthv1.Input, _ error) {
		if len(all) == 0 {
			return nil, io.EOF
		}
		next, all = all[0], all[1:]
		return next, nil
	}
}

// silence is a client that stays and sends nothing.
func (j *job) silence() (*berthv1.Input, error) {
	<-j.ctx.Done()
	return nil, j.ctx.Err()
}

func (j *job) send(all ...*berthv1.Input) error { return j.Input(j.ctx, j.id, inputs(all...)) }

// randomInput is more than the engine buffers. It returns what sha256sum prints for it.
func randomInput() (pieces []*berthv1.Input, sum string) {
	data := make([]byte, 3<<20)
	rand.Read(data)
	for piece := range slices.Chunk(data, 32<<10) {
		pieces = append(pieces, &berthv1.Input{Data: piece})
	}
	return pieces, fmt.Sprintf("%x  -\n", sha256.Sum256(data))
}

func TestPipedInputArrivesWholeAcrossADetachAndANewDaemon(t *testing.T) {
	r := newRig(t, sharedEngine(t))
	j := r.start(`sha256sum; await end`, withStdin)
	j.running()
	pieces, sum := randomInput()
	must(t, j.send(pieces[:10]...))

	must(t, r.Close())
	var err error
	r.Runtime, err = Open(r.ctx, r.config)
	must(t, err)
	must(t, j.send(append(pieces[10:], endOfInput)...))
	j.printed(sum)

	must(t, j.send(endOfInput))
	wantError(t, j.send(typed("more")), "already ended")
	j.cue("end")
	j.wantExit(0, "")
	j.wantOutput(sum, "")
}

func TestInputEndsQuietlyWithATaskThatLeavesItUnread(t *testing.T) {
	j := newRig(t, sharedEngine(t)).start(`head -n 1`, withStdin)
	j.running()
	endless := func() (*berthv1.Input, error) { return typed(strings.Repeat("y\n", 16<<10)), nil }
	must(t, j.Input(j.ctx, j.id, endless))
	must(t, j.Input(j.ctx, j.id, j.silence))
	j.wantExit(0, "")
	j.wantOutput("y\n", "")
}

func TestInputThatCannotArriveIsRefused(t *testing.T) {
	r := newRig(t, sharedEngine(t))
	deaf := r.start(`await end`)
	deaf.running()
	must(t, deaf.send(endOfInput, &berthv1.Input{Rows: 1, Columns: 1}))
	wantError(t, deaf.send(typed("x")), "run it with -i")

	j := r.start(`cat; await end`, withStdin)
	j.kill(j.running().ExecutorPID) // Before any input, that costs nothing.
	must(t, j.send(typed("first\n")))
	j.printed("first\n")
	j.kill(j.running().ExecutorPID)
	wantError(t, j.send(typed("second\n")), "its executor died")
	if notice := j.output()[berthv1.StreamNotice]; !strings.Contains(notice, "stdin was cut off") {
		t.Errorf("the notice is %q", notice)
	}
}

func TestAcrossTheEnginesRestartATerminalGoesOnAndAPipeIsCut(t *testing.T) {
	r := newRig(t, ownEngine(t, enginetest.Options{}))
	const script = `read a; reach first; read b; reach second$b; await end`
	terminal, pipe := r.start(script, withTerminal), r.start(script, withStdin)
	for _, j := range []*job{terminal, pipe} {
		j.running()
		must(t, j.send(typed("a\n")))
		j.reached("first")
	}
	must(t, r.docker.Restart())
	must(t, terminal.send(typed("b\n")))
	terminal.reached("secondb")
	wantError(t, pipe.send(typed("b\n")), "engine restarted")
}

func TestATerminalIsSizedPassesEveryKeyAndOutlastsItsExecutor(t *testing.T) {
	j := newRig(t, sharedEngine(t)).start(`await sized; stty size; read a; stty size >&2; stty -echo -ixon; echo -n 'ready> '; cat | od -An -tx1`,
		withTerminal, func(launch *messages.Launch) { launch.Spec.Rows, launch.Spec.Columns = 7, 9 })
	j.running()
	j.cue("sized")
	j.printed("7 9\r\n")
	must(t, j.send(&berthv1.Input{Rows: 41, Columns: 133, Data: []byte("hi\r")}))
	j.printed("ready> ")
	j.kill(j.running().ExecutorPID)
	// The first two would detach Docker's own client.
	must(t, j.send(typed("\x10\x11"), typed("\x00"), typed("a"), endOfInput))
	j.wantExit(0, "")
	j.wantOutput("7 9\r\nhi\r\n41 133\r\nready>  10 11 00 61\r\n", "")
}

func TestATerminalsLogIsExactAcrossAGap(t *testing.T) {
	const script = `seq 3; await gap; seq 4 200; printf '\377\r2001-02-03 %040000d\n' 7; printf '%016383d\n' 8; seq 3; printf '$ '; reach done`
	j := newRig(t, sharedEngine(t)).start(script, withTerminal)
	pid := j.running().ExecutorPID
	j.printed("3\r\n")
	j.kill(pid)
	j.cue("gap")
	j.reached("done")
	j.wantExit(0, "")
	want := seq(1, 200) + fmt.Sprintf("\377\r2001-02-03 %040000d\n%016383d\n", 7, 8) + seq(1, 3) + "$ "
	j.wantOutput(strings.ReplaceAll(want, "\n", "\r\n"), "")
}

// BenchmarkEcho is the time from a key to its echo, in a follower of the log.
func BenchmarkEcho(b *testing.B) {
	j := newRig(b, sharedEngine(b)).start(`cat >/dev/null`, withTerminal)
	j.running()
	keys, echoes := make(chan *berthv1.Input), make(chan struct{}, 1)
	go func() {
		_ = j.Input(j.ctx, j.id, func() (*berthv1.Input, error) { return <-keys, j.ctx.Err() })
	}()
	go func() {
		_ = j.ReadLogs(j.ctx, j.id.Task, 0, nil, func(*berthv1.ReadLogsResponse) error { echoes <- struct{}{}; return nil })
	}()
	for b.Loop() {
		keys <- typed("\r")
		<-echoes
	}
}
