package images

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth/berth/executor/internal/driver"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/clock"
)

const (
	progressInterval = 250 * time.Millisecond
	// slowLookup is when an engine that hangs is said to, and lookupLimit when it is asked again.
	slowLookup  = 3 * time.Second
	lookupLimit = 30 * time.Second
)

var errAbsent = errors.New("the node does not have it, and --pull is never; see `berth images`")

// A Request asks for an image.
type Request struct {
	Image string
	// Policy is "missing" (or empty), "always" or "never".
	Policy string
	// Auth is the caller's login, as the engine's X-Registry-Auth header has it.
	Auth string
	// Shown, if set, is the id that Describe has just given for the name. The engine is then not asked again.
	Shown string
	// Owner is nil for an admin. Anyone else's pull makes a tag of their own.
	Owner *messages.Identity
}

// A key is what two pulls must have in common to be one.
type key struct {
	name, policy, auth string
	namespace          Namespace
}

func (r Request) key() key { return key{r.Image, r.Policy, r.Auth, NamespaceOf(r.Owner)} }

// Pull is Resolve that also sees that a user's image is fit to be confined.
func (s *Store) Pull(ctx context.Context, request Request, say func(line string)) (messages.Image, error) {
	found, err := s.Resolve(ctx, request, say)
	if err != nil {
		return found, err
	}
	return found, s.checkForUser(ctx, request, found.ID, say)
}

// Resolve returns the image of that name, fetching it as the policy says. Callers that make
// the same request at the same time share one pull, which ends when the last of them leaves.
// say is called at most four times a second, and not after Resolve has returned.
func (s *Store) Resolve(ctx context.Context, request Request, say func(line string)) (messages.Image, error) {
	if last, is := s.shown.Load(sighting{NamespaceOf(request.Owner), request.Image, request.Shown}); is && request.Policy != "always" {
		return *last.(*messages.Image), nil
	}
	p, leave := s.pulls.join(request.key(), s.run)
	defer leave()
	for told, tick := "", time.Tick(progressInterval); ; {
		select {
		case <-ctx.Done():
			return messages.Image{}, ctx.Err()
		case <-p.done:
			return p.image, p.err
		case <-tick:
			if line := p.line.Load(); line != nil && *line != told {
				told = *line
				say(told)
			}
		}
	}
}

type pulls struct {
	// advances counts the steps that all have made.
	advances atomic.Uint64

	mu     sync.Mutex
	active map[key]*pull
}

type pull struct {
	callers int
	cancel  context.CancelCauseFunc
	line    atomic.Pointer[string]

	done  chan struct{}
	image messages.Image
	err   error
}

func (p *pull) say(line string) { p.line.Store(&line) }

// join begins a pull unless one is under way. The last caller to leave cancels it.
func (all *pulls) join(k key, run func(context.Context, key, *pull)) (p *pull, leave func()) {
	all.mu.Lock()
	defer all.mu.Unlock()
	retire := func() {
		if all.active[k] == p {
			delete(all.active, k)
		}
	}
	if p = all.active[k]; p == nil {
		ctx, cancel := context.WithCancelCause(context.Background())
		p = &pull{cancel: cancel, done: make(chan struct{})}
		all.active[k] = p
		go func() {
			run(ctx, k, p)
			all.mu.Lock()
			defer all.mu.Unlock()
			retire()
			close(p.done)
		}()
	}
	p.callers++
	return p, func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		if p.callers--; p.callers == 0 {
			p.cancel(nil)
			retire()
		}
	}
}

func (s *Store) run(ctx context.Context, k key, p *pull) {
	for p.image, p.err = s.fetch(ctx, k, p); errors.Is(p.err, driver.ErrUnreachable); p.image, p.err = s.fetch(ctx, k, p) {
		p.say("waiting for the Docker engine")
		if p.err = pause(ctx); p.err != nil {
			break
		}
	}
	if p.err != nil {
		p.err = fmt.Errorf("cannot pull %s: %w", k.name, p.err)
	}
}

func pause(ctx context.Context) error {
	clock.Sleep(ctx, time.Second)
	return context.Cause(ctx)
}

func (s *Store) fetch(ctx context.Context, k key, p *pull) (messages.Image, error) {
	slow := time.AfterFunc(slowLookup, func() { p.say("the Docker engine is slow to answer") })
	found, err := s.lookUp(ctx, k.namespace, k.name)
	slow.Stop()
	switch {
	case err != nil, found.ID != "" && k.policy != "always":
		return found, err
	case k.policy == "never":
		return found, errAbsent
	}
	p.say("pulling " + k.name)
	if err := s.transfer(ctx, k, p); errors.Is(err, driver.ErrUnreachable) || errors.Is(err, errOthers) {
		return messages.Image{}, err
	} else if err != nil {
		return messages.Image{}, fmt.Errorf("%w; check the image's name, and your `docker login`", err)
	}
	if found, err = s.lookUp(ctx, k.namespace, k.name); found.ID == "" && err == nil {
		err = errors.New("the image was removed as soon as it arrived")
	}
	return found, err
}

// transfer is the only part that can stall: an engine that is down is waited for without limit.
func (s *Store) transfer(ctx context.Context, k key, p *pull) error {
	advanced, done := make(chan progress), make(chan error)
	go func() { done <- s.download(ctx, k, func(now progress) { advanced <- now }) }()
	var last progress
	seen := s.pulls.advances.Load()
	for quiet := time.NewTimer(s.StallLimit); ; quiet.Reset(s.StallLimit) {
		select {
		case err := <-done:
			return err
		case last = <-advanced:
			seen = s.pulls.advances.Add(1)
			p.say("pulling " + k.name + ": " + last.summary)
		case <-quiet.C:
			before := seen
			if seen = s.pulls.advances.Load(); stalled(last, seen != before) {
				p.cancel(fmt.Errorf("no progress for %s; check the Docker engine and its way to the registry", s.StallLimit))
			}
		}
	}
}

// stalled judges a pull that has been quiet for the limit. The engine downloads a few layers
// at a time, and on the containerd store it does not say which ones wait for their turn.
func stalled(last progress, othersAdvanced bool) bool {
	return last.receiving || !last.queued && !othersAdvanced
}
