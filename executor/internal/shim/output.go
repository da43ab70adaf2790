package shim

import (
	"context"
	"errors"
	"runtime/debug"
	"sync"
	"time"

	"github.com/berth/berth/executor/internal/engine"
	"github.com/berth/berth/executor/internal/logs"
	"github.com/berth/berth/executor/internal/stitch"
)

var streams = []logs.Stream{logs.Stdout, logs.Stderr}

// output carries a container's output into the task's log.
type output struct {
	engine  *engine.Client
	log     *logs.Writer
	dir     string
	attempt int

	// unbroken is an attachment made before the start, until it breaks.
	unbroken *attachment
	// current holds the streams that an attachment has delivered to their end.
	current map[logs.Stream]bool
	// wasInterrupted means that this executor has lost touch with the engine.
	wasInterrupted bool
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
	source, err := o.engine.Attach(lasting, id)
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
	o.unbroken, o.current, o.wasInterrupted = nil, nil, true
}

// relay logs a running container's output until the engine ends the stream.
func (o *output) relay(ctx context.Context, id string) error {
	if o.unbroken == nil {
		splicers, err := o.catchUp(ctx, id, true)
		if err != nil {
			return err
		}
		if splicers != nil {
			return o.splice(ctx, id, splicers)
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
		if err := o.relay(ctx, id); err != nil {
			return err
		}
	}
	if o.current[logs.Stdout] && o.current[logs.Stderr] {
		return nil
	}
	_, err := o.catchUp(ctx, id, false)
	return err
}

// catchUp logs what the engine's log has beyond the task's. It returns no
// splicers if the engine's log is of no use.
func (o *output) catchUp(ctx context.Context, id string, running bool) (map[logs.Stream]*stitch.Splicer, error) {
	defer debug.FreeOSMemory()
	gap, err := o.measureGap(ctx, id)
	if err == nil && running && !gap.found {
		time.Sleep(time.Second) // The engine's log may only be behind.
		gap, err = o.measureGap(ctx, id)
	}
	if errors.Is(err, engine.ErrUnreachable) {
		return nil, err
	}
	if gap.truncated {
		o.log.Noticef("output may be missing here: while no executor was attached, the task wrote more than the Docker engine keeps")
	}
	splicers := gap.fill(o.log, o.current)
	if err != nil {
		o.log.Noticef("output may be missing here: no executor was attached, and the Docker engine's log cannot be read: %v", err)
		return nil, nil
	}
	return splicers, nil
}

// splice follows the engine's log, and moves each stream over to a new
// attachment, which does not hold back unfinished lines.
func (o *output) splice(ctx context.Context, id string, splicers map[logs.Stream]*stitch.Splicer) error {
	stdout, stderr := splicers[logs.Stdout], splicers[logs.Stderr]
	since := followSince(stdout.Since(), stderr.Since())
	following, stopFollowing := context.WithCancel(ctx)
	defer stopFollowing()

	var mu sync.Mutex
	deliverTo := func(take func(*stitch.Splicer, time.Time, []byte)) func(engine.Output) {
		return func(out engine.Output) {
			mu.Lock()
			defer mu.Unlock()
			take(splicers[out.Stream], out.Time, out.Data)
			if stdout.Joined() && stderr.Joined() {
				stopFollowing()
			}
		}
	}

	// A paused container cannot be attached to. Its log serves instead.
	var live *attachment
	if source, err := o.engine.Attach(ctx, id); err == nil {
		stdout.Attached(time.Now())
		stderr.Attached(time.Now())
		live = copyFrom(source, deliverTo((*stitch.Splicer).Live))
	}
	followed := make(chan error, 1)
	go func() { followed <- o.engine.FollowLog(following, id, since, deliverTo((*stitch.Splicer).Logged)) }()
	if live == nil {
		return <-followed
	}

	select {
	case <-live.done:
		stopFollowing()
		<-followed
	case err := <-followed:
		mu.Lock()
		joined := stdout.Joined() || stderr.Joined()
		mu.Unlock()
		if !joined || err != nil && following.Err() == nil {
			live.close()
		}
	}
	if err := live.wait(ctx); err != nil {
		return err
	}
	o.current = map[logs.Stream]bool{logs.Stdout: stdout.Joined(), logs.Stderr: stderr.Joined()}
	return nil
}

// followSince is early enough for both streams, whose entries are logged a
// little out of order with each other.
func followSince(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		a = b
	}
	if a.IsZero() {
		return a
	}
	return a.Add(-time.Second)
}
