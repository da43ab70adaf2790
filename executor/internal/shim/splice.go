package shim

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/berth/berth/executor/internal/engine"
	"github.com/berth/berth/executor/internal/logs"
)

// splicePoll is how often the engine's log is read while a stream is behind.
const splicePoll = 500 * time.Millisecond

// splice attaches, and reads the engine's log until each stream has moved over
// to the attachment. One that has not by the end is left for complete.
func (o *output) splice(ctx context.Context, id string, all splicers, stopped <-chan struct{}) error {
	source, err := o.reattach(ctx, id, stopped)
	if source == nil {
		return err
	}
	for _, splicer := range all {
		splicer.Attached(time.Now())
	}
	var mu sync.Mutex // guards the splicers, and the log that they write
	live := copyFrom(source, func(out engine.Output) {
		mu.Lock()
		defer mu.Unlock()
		all[out.Stream].Live(out.Time, out.Data)
	})

	for over := false; !over; {
		select {
		case <-live.done:
			over = true
		case <-stopped:
			// An attachment that came too late for the exit would never end. One
			// that a stream has joined did not.
			mu.Lock()
			if stopped = nil; !all[logs.Stdout].Joined() && !all[logs.Stderr].Joined() {
				live.close()
			}
			mu.Unlock()
		case <-time.After(splicePoll):
		}
		if err := o.poll(ctx, id, all, &mu); err != nil && !over {
			live.close()
			<-live.done
			return err
		}
	}
	if live.err == nil {
		o.current = map[logs.Stream]bool{}
		for stream, splicer := range all {
			o.current[stream] = splicer.Joined()
		}
	}
	return live.err
}

// reattach waits while the container is paused, which the engine lets nobody
// attach to. It returns nothing if the container has stopped.
func (o *output) reattach(ctx context.Context, id string, stopped <-chan struct{}) (*engine.Attachment, error) {
	for pause := time.Duration(0); ; pause = splicePoll {
		time.Sleep(pause)
		select {
		case <-stopped:
			return nil, nil
		default:
		}
		if source, err := o.engine.Attach(ctx, id, o.terminal); err == nil || errors.Is(err, engine.ErrUnreachable) {
			return source, err
		}
	}
}

// poll gives the splicers the end of the engine's log, if any is behind.
func (o *output) poll(ctx context.Context, id string, all splicers, mu *sync.Mutex) error {
	since, reach, needed := time.Now(), time.Now(), false
	mu.Lock()
	for _, splicer := range all {
		if s, r, behind := splicer.Behind(); behind {
			since, reach, needed = earlier(since, s), earlier(reach, r), true
		}
	}
	mu.Unlock()
	if !needed {
		return nil
	}
	tail, err := o.readTail(ctx, id, 0, reach)
	if err != nil {
		return err
	}
	mu.Lock()
	defer mu.Unlock()
	if tail.beginsAfter(since) {
		o.log.Noticef(overrunNotice)
	}
	for _, stream := range streams {
		all[stream].Logged(tail.backlogs[stream])
	}
	return nil
}
