package executor

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"math"

	"github.com/berth/berth/executor/internal/control"
	"github.com/berth/berth/executor/internal/driver"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/clock"
)

var errNoStdin = errors.New("the task takes no input; run it with -i")

// Input feeds a running task's stdin and sizes its terminal, until next gives
// io.EOF or the task exits. Only an input that says so ends stdin. One call of
// next may still be under way when it returns.
func (r *Runtime) Input(ctx context.Context, attempt messages.AttemptID, next func() (*berthv1.Input, error)) error {
	launch, err := r.root.Attempt(attempt).Launch()
	if errors.Is(err, fs.ErrNotExist) {
		return nil // It has ended, and been removed.
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		// This also replaces an executor that dies.
		if _, err := r.Watch(ctx, attempt, func(messages.Progress) {}); err == nil {
			cancel(errNotRunning)
		}
	}()

	f := feeder{runtime: r, attempt: attempt, spec: launch.Spec.TaskSpec}
	defer f.disconnect()
	err = eachInput(ctx, next, func(input *berthv1.Input) error { return f.take(ctx, input) })
	if errors.Is(context.Cause(ctx), errNotRunning) || errors.Is(err, errNotRunning) {
		return nil
	}
	return err
}

// eachInput calls take until next gives io.EOF. It does not wait for next once ctx has ended.
func eachInput(ctx context.Context, next func() (*berthv1.Input, error), take func(*berthv1.Input) error) error {
	type result struct {
		input *berthv1.Input
		err   error
	}
	results := make(chan result, 1)
	for {
		go func() {
			input, err := next()
			results <- result{input, err}
		}()
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case r := <-results:
			if errors.Is(r.err, io.EOF) {
				return nil
			}
			if r.err == nil {
				r.err = take(r.input)
			}
			if r.err != nil {
				return r.err
			}
		}
	}
}

// terminalSize returns false if the input has none.
func terminalSize(input *berthv1.Input) (rows, columns uint32, ok bool) {
	rows, columns = min(input.GetRows(), math.MaxUint16), min(input.GetColumns(), math.MaxUint16)
	return rows, columns, rows > 0 && columns > 0
}

// A feeder carries one client's input to a task's executor.
type feeder struct {
	runtime *Runtime
	attempt messages.AttemptID
	spec    *berthv1.TaskSpec
	conn    *control.Conn
}

func (f *feeder) take(ctx context.Context, input *berthv1.Input) error {
	r := f.runtime
	if rows, columns, ok := terminalSize(input); ok && f.spec.GetTty() {
		// A size that comes too late, or while the engine is away, is no reason to drop the keys.
		_ = r.ifRunning(ctx, f.attempt, func(c driver.Container) error { return c.Resize(ctx, rows, columns) })
	}
	switch {
	case len(input.GetData()) > 0 && !f.spec.GetStdin():
		return errNoStdin
	case !f.spec.GetStdin(), len(input.GetData())+len(input.GetResent()) == 0 && !input.GetClose():
		return nil
	}
	err := f.send(ctx, control.Input{
		Data: input.GetData(), End: input.GetClose(), Sender: input.GetSender(), Offset: input.GetOffset(), Resent: input.GetResent(),
	})
	if err != nil {
		if _, stateErr := r.running(ctx, f.attempt); errors.Is(stateErr, errNotRunning) {
			return errNotRunning // It is free to leave its input unread.
		}
	}
	return err
}

// send turns to the next executor if one dies. That repeats nothing in a pipe,
// which the next executor refuses if the last had begun to feed it.
func (f *feeder) send(ctx context.Context, input control.Input) (err error) {
	for {
		if f.conn == nil {
			f.conn, err = control.Dial(ctx, f.runtime.root.Attempt(f.attempt))
		}
		if f.conn != nil {
			err = f.conn.Feed(input)
		}
		if !errors.Is(err, control.ErrNoExecutor) {
			return err
		}
		f.disconnect()
		if !clock.Sleep(ctx, minAdoptPause) {
			return ctx.Err()
		}
	}
}

func (f *feeder) disconnect() {
	if f.conn != nil {
		f.conn.Close()
		f.conn = nil
	}
}
