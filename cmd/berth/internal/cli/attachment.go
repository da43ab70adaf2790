package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

const (
	// detachPatience is how long `run -d` stays with a pull, which is long
	// enough to hear that there is no such image.
	detachPatience = 2 * time.Second
	tickInterval   = 250 * time.Millisecond
)

// An attachment sees the task of one `berth run` or `berth attach` to its end. Calls to
// the daemon and writes to stdout can block for good, so they run beside its
// loop, which is always free to hear a signal.
type attachment struct {
	*app
	spec   *berthv1.TaskSpec
	detach bool
	// begin launches the task, or finds it.
	begin func(context.Context) (*berthv1.Task, error)
	// offset is where in the log to begin.
	offset  uint64
	console *console

	updates chan *berthv1.Task
	// failures takes the error of any call but the one for the output, whose
	// result goes to drained.
	failures, drained chan error
	// fed is closed when the input to the latest attempt that ran has ended.
	fed        chan struct{}
	fedAttempt int32

	// task is nil until the launch has been answered.
	task                  *berthv1.Task
	launchedAt            time.Time
	interrupts            int
	following, outputDone bool
	// toldOfAll is set once the cost of --gpus all has been said.
	toldOfAll bool
	// truncated is set once a file or a program has got only a part of the output.
	truncated atomic.Bool
}

func (at *attachment) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer at.status.Progress("", "")
	defer at.console.restore()
	at.updates, at.failures, at.drained = make(chan *berthv1.Task), make(chan error), make(chan error, 1)
	signals := at.catchSignals(at.console)
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()

	// Ctrl-C must not cancel this call: the daemon may have the task already,
	// and only the answer says which task to stop.
	at.call(ctx, func() error {
		task, err := at.begin(ctx)
		if err != nil {
			return err
		}
		update := func(task *berthv1.Task) { send(ctx, at.updates, task) }
		update(task)
		_, err = at.daemon.Watch(ctx, task.GetId(), update)
		return err
	})

	for !at.done() {
		var err error
		select {
		case task := <-at.updates:
			err = at.onUpdate(ctx, task)
		case <-at.console.detached:
			at.onDetachKeys(signals)
			return nil
		case err = <-at.console.unreadable:
			err = fmt.Errorf("%w; task %s goes on, with its stdin open", err, at.task.GetId())
		case received := <-signals:
			err = at.onSignal(ctx, received)
		case result := <-at.drained:
			err = at.onDrained(result)
		case err = <-at.failures:
		case <-ticker.C:
		}
		if err != nil {
			return err
		}
		at.showProgress()
	}
	return at.conclude()
}

func (at *attachment) call(ctx context.Context, call func() error) {
	go func() {
		if err := call(); err != nil {
			send(ctx, at.failures, err)
		}
	}()
}

func send[T any](ctx context.Context, to chan<- T, value T) {
	select {
	case to <- value:
	case <-ctx.Done():
	}
}

func (at *attachment) onUpdate(ctx context.Context, task *berthv1.Task) error {
	first := at.task == nil
	if at.talkative() {
		if news := render.Whereabouts(at.task, task); news != "" {
			at.status.Notice(news)
		}
	}
	at.task = task
	if first {
		at.launchedAt = time.Now()
		at.sayIfItStays(task)
		if at.interrupts > 0 {
			at.stop(ctx)
		}
	}
	switch {
	case at.detach:
		return nil
	case at.spec.GetArray() != nil:
		if first {
			at.status.Notice(fmt.Sprintf("array %s; `berth logs -f %[1]s` shows its output, and `berth logs '%[1]s[%d]'` one task's",
				label(task), at.spec.GetArray().GetFirst()))
		}
		at.outputDone = true
		return nil
	}

	// Until the task runs, the terminal is left as it is, so Ctrl-C still stops it.
	if task.GetState() == berthv1.TaskRunning && task.GetAttempt() != at.fedAttempt && (at.console.tty || at.console.interactive) {
		at.status.Progress("", "")
		if err := at.console.open(ctx); err != nil {
			return err
		}
		at.feed(ctx, task)
	}
	// Nobody must see a prompt before the terminal is ready for the answer.
	if !at.following && (!at.console.tty || at.console.opened || task.GetStartedAt() != nil || task.Ended()) {
		at.following = true
		go func() { at.drained <- at.follow(ctx, task) }()
	}
	return nil
}

func (at *attachment) follow(ctx context.Context, task *berthv1.Task) error {
	read := func(ctx context.Context, id string, emit emitFunc) error {
		return at.daemon.Logs(ctx, id, client.LogOptions{Follow: true, Offset: at.offset}, emit)
	}
	if task.GetGang() != nil {
		return at.gangLogs(ctx, task, true, at.passOn, read)
	}
	return read(ctx, task.GetId(), at.passOn)
}

// label is what a message calls a task: an array goes by its name, if it has one.
func label(task *berthv1.Task) string {
	if task.GetSpec().GetArray() != nil && task.GetName() != "" {
		return task.GetName()
	}
	return task.GetId()
}

func (at *attachment) passOn(chunk *berthv1.ReadLogsResponse) error {
	dropped := chunk.GetStream() == berthv1.StreamNotice && bytes.Contains(chunk.GetData(), []byte(messages.OutputDropped))
	if (dropped || chunk.GetMissedBytes() > 0) && !isTerminal(at.stdout) {
		at.truncated.Store(true)
	}
	return at.writeOutput(chunk)
}

func (at *attachment) onDrained(result error) error {
	at.outputDone = true
	switch {
	case errors.As(result, new(outputError)) && errors.Is(result, syscall.EPIPE):
		return at.leave(syscall.SIGPIPE)
	case unlessRemoved(result) != nil:
		return fmt.Errorf("%w; `berth logs -f %s` picks it up again", result, at.task.GetId())
	}
	return nil
}

// unlessRemoved leaves it to the watch to report on a task that `berth rm -f` took.
func unlessRemoved(err error) error {
	if connect.CodeOf(err) == connect.CodeNotFound {
		return nil
	}
	return err
}

// talkative is false for a script's `run -d`, which often captures both outputs, and expects just the id.
func (at *attachment) talkative() bool { return !at.detach || at.status.InPlace() }

func (at *attachment) showProgress() {
	state, text := at.task.GetState(), ""
	waiting := state == berthv1.TaskPulling || state == berthv1.TaskQueued || state == berthv1.TaskStarting ||
		at.task.GetArray() != nil && !at.task.Ended()
	if waiting && at.interrupts == 0 && at.talkative() {
		text = render.Outlook(at.task, time.Now())
	}
	// That cost ends the reason, which a terminal's progress line cuts short, and a script's `run -d` leaves out.
	if at.spec.GetGpus().GetAll() && at.task.GetQueuePosition() > 0 && !at.toldOfAll && (at.detach || at.status.InPlace()) {
		at.toldOfAll = true
		at.status.Notice(render.Reason(at.task))
	}
	at.status.Progress(state, text)
}

func (at *attachment) done() bool {
	switch {
	case at.task == nil:
		return false
	case !at.detach:
		return at.task.Ended() && at.outputDone
	case at.task.Ended():
		return true
	case at.interrupts > 0:
		return false
	case at.task.GetStartedAt() != nil, at.task.GetAttempt() > 1, at.spec.GetArray() != nil, len(at.spec.GetAfter()) > 0,
		at.task.GetState() == berthv1.TaskUnreachable:
		return true
	case at.spec.GetNoWait():
		return false // the caller wants to know whether it fits
	}
	switch patienceSpent := time.Since(at.launchedAt) >= detachPatience; at.task.GetState() {
	case berthv1.TaskPulling:
		return patienceSpent
	case berthv1.TaskQueued:
		// A task that fits passes through the queue too, with nothing to wait for.
		return patienceSpent || at.task.GetReason() != ""
	}
	return false
}

func (at *attachment) conclude() error {
	at.console.restore()
	task := at.task
	failedToStart := task.GetState() == berthv1.TaskFailed && task.GetStartedAt() == nil && task.GetArray() == nil
	if at.detach && !failedToStart && at.interrupts == 0 {
		at.status.Progress("", "")
		return at.print(line(task.GetId()))
	}
	switch reason := render.Reason(task); {
	case failedToStart:
		at.status.Notice(reason)
	case reason != "":
		at.status.Notice(fmt.Sprintf("task %s: %s", label(task), reason))
	}
	if task.GetArray() != nil && task.GetState() != berthv1.TaskFinished {
		return exitError(exitFailure)
	}
	if task.GetExitCode() == 0 && at.truncated.Load() {
		return errors.New("the task succeeded, but a part of its output is missing, as said above; have the task write it to a mounted file")
	}
	return exitError(task.GetExitCode())
}
