package executor

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth/berth/executor/internal/engine"
	"github.com/berth/berth/messages"
)

const (
	progressInterval = 250 * time.Millisecond
	// stallLimit is long because unpacking a large layer can be silent.
	stallLimit = 5 * time.Minute
)

// Pull returns the engine's image of that name, fetching it if there is none.
// Callers that ask at the same time share one pull, which ends when the last of
// them leaves. progress is called at most four times a second, and not after
// Pull has returned.
func (r *Runtime) Pull(ctx context.Context, image string, progress func(line string)) (messages.Image, error) {
	p := r.pulls.join(image)
	defer r.pulls.leave(image, p)
	ticker := time.NewTicker(progressInterval)
	defer ticker.Stop()
	for told := ""; ; {
		select {
		case <-ctx.Done():
			return messages.Image{}, ctx.Err()
		case <-p.done:
			return p.image, p.err
		case <-ticker.C:
			if line := p.line.Load(); line != nil && *line != told {
				told = *line
				progress(told)
			}
		}
	}
}

type puller struct {
	engine     *engine.Client
	stallLimit time.Duration

	mu     sync.Mutex
	active map[string]*pull
}

type pull struct {
	callers int
	cancel  context.CancelCauseFunc
	line    atomic.Pointer[string]

	done  chan struct{}
	image messages.Image
	err   error
}

func newPuller(client *engine.Client) *puller {
	return &puller{engine: client, stallLimit: stallLimit, active: map[string]*pull{}}
}

func (pl *puller) join(name string) *pull {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	p := pl.active[name]
	if p == nil {
		ctx, cancel := context.WithCancelCause(context.Background())
		p = &pull{cancel: cancel, done: make(chan struct{})}
		pl.active[name] = p
		go pl.run(ctx, name, p)
	}
	p.callers++
	return p
}

// leave cancels a pull that nobody waits for any more.
func (pl *puller) leave(name string, p *pull) {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	if p.callers--; p.callers == 0 {
		p.cancel(nil)
		pl.retire(name, p)
	}
}

func (pl *puller) retire(name string, p *pull) {
	if pl.active[name] == p {
		delete(pl.active, name)
	}
}

func (pl *puller) run(ctx context.Context, name string, p *pull) {
	stalled := time.AfterFunc(pl.stallLimit, func() {
		p.cancel(fmt.Errorf("no progress for %s; check the Docker engine and its way to the registry", pl.stallLimit))
	})
	defer stalled.Stop()
	say := func(line string) { p.line.Store(&line) }

	for {
		p.image, p.err = pl.fetch(ctx, name, say, func() { stalled.Reset(pl.stallLimit) })
		if !errors.Is(p.err, engine.ErrUnreachable) {
			break
		}
		say("waiting for the Docker engine")
		if sleep(ctx, time.Second) != nil {
			p.err = context.Cause(ctx)
			break
		}
	}
	if p.err != nil {
		p.err = fmt.Errorf("cannot pull %s: %w", name, p.err)
	}
	pl.mu.Lock()
	defer pl.mu.Unlock()
	pl.retire(name, p)
	close(p.done)
}

func (pl *puller) fetch(ctx context.Context, name string, say func(string), advanced func()) (messages.Image, error) {
	image, found, err := pl.engine.Image(ctx, name)
	if found || err != nil {
		return image, err
	}
	say("pulling " + name)
	err = pl.engine.Pull(ctx, name, func(summary string) {
		advanced()
		say("pulling " + name + ": " + summary)
	})
	if errors.Is(err, engine.ErrUnreachable) {
		return messages.Image{}, err
	}
	if err != nil {
		return messages.Image{}, fmt.Errorf("%w; check the image's name, and `docker login` for the daemon's user", err)
	}
	if image, found, err = pl.engine.Image(ctx, name); !found && err == nil {
		err = errors.New("the image was removed as soon as it arrived")
	}
	return image, err
}
