package shim

import (
	"context"

	"github.com/berth/berth/executor/internal/engine"
	"github.com/berth/berth/executor/internal/logs"
)

// output carries a container's output into the task's log.
type output struct {
	engine   *engine.Client
	log      *logs.Writer
	dir      string
	attempt  int
	terminal bool

	// unbroken is an attachment made before the start, until it breaks.
	unbroken *attachment
	// current holds the streams that an attachment has delivered to their end.
	current map[logs.Stream]bool
}

// An attachment is being copied in the background.
type attachment struct {
	close func()
	done  chan struct{}
	err   error
}

func copyFrom(source *engine.Attachment, deliver func(engine.Output)) *attachment {
	a := &attachment{close: source.Close, done: make(chan struct{})}
	go func() {
		defer close(a.done)
		defer source.Close()
		a.err = source.Copy(deliver)
	}()
	return a
}

// wait returns nil if the engine ended the attachment before ctx did.
func (a *attachment) wait(ctx context.Context) error {
	defer context.AfterFunc(ctx, a.close)()
	<-a.done
	return a.err
}

// attach logs the container's output from now on, with no look at the past.
func (o *output) attach(ctx context.Context, id string) error {
	// ctx bounds the call, not the attachment.
	lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, cancel)()
	source, err := o.engine.Attach(lasting, id, o.terminal)
	if err != nil {
		return err
	}
	o.unbroken = copyFrom(source, func(out engine.Output) { o.log.Write(out.Stream, out.Time, out.Data) })
	return nil
}

// interrupted says that output may have passed unseen.
func (o *output) interrupted() {
	if o.unbroken != nil {
		o.unbroken.close()
		<-o.unbroken.done
	}
	o.unbroken, o.current = nil, nil
}

func (o *output) isCurrent() bool { return o.current[logs.Stdout] && o.current[logs.Stderr] }

// relay logs a running container's output until the engine ends the stream.
// stopped is closed when the container is known to have stopped.
func (o *output) relay(ctx context.Context, id string, stopped <-chan struct{}) error {
	if o.unbroken == nil {
		splicers, err := o.catchUp(ctx, id)
		if err != nil {
			return err
		}
		if splicers != nil {
			return o.splice(ctx, id, splicers, stopped)
		}
		if err := o.attach(ctx, id); err != nil {
			return err
		}
	}
	err := o.unbroken.wait(ctx)
	if o.unbroken = nil; err == nil {
		o.current = map[logs.Stream]bool{logs.Stdout: true, logs.Stderr: true}
	}
	return err
}

// complete logs the rest of a stopped container's output.
func (o *output) complete(ctx context.Context, id string) error {
	if o.unbroken != nil { // It stopped before relay could begin.
		ctx, cancel := context.WithTimeout(ctx, queryTimeout)
		defer cancel()
		if err := o.relay(ctx, id, nil); err != nil {
			return err
		}
	}
	if o.isCurrent() {
		return nil
	}
	_, err := o.catchUp(ctx, id)
	return err
}
