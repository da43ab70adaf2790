package executor

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth/berth/executor/enginetest"
)

// A stuckRegistry answers no request for an image until it is told to refuse them.
type stuckRegistry struct {
	image   string
	refuse  chan struct{}
	waiting atomic.Int32
}

func newStuckRegistry(t *testing.T, docker *enginetest.Engine) *stuckRegistry {
	listener, err := docker.Listen()
	must(t, err)
	s := &stuckRegistry{image: listener.Addr().(*net.TCPAddr).String() + "/stuck", refuse: make(chan struct{})}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.URL.Path, "/manifests/") {
			return
		}
		s.waiting.Add(1)
		defer s.waiting.Add(-1)
		select {
		case <-s.refuse:
			http.NotFound(w, r)
		case <-r.Context().Done():
		}
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	return s
}

// pullAside returns once the pull has reported progress.
func (r *rig) pullAside(ctx context.Context, image string) <-chan error {
	told, done := make(chan string, 100), make(chan error, 1)
	go func() {
		_, err := r.Pull(ctx, PullRequest{Image: image}, func(line string) { told <- line })
		done <- err
	}()
	r.eventually("the pull reports progress", func() bool { return len(told) > 0 })
	return done
}

func TestPullPinsTheImageById(t *testing.T) {
	r := newRig(t, sharedEngine(t))
	name, err := r.docker.Publish("pinned")
	must(t, err)
	image, err := r.Pull(r.ctx, PullRequest{Image: name}, func(string) {})
	must(t, err)
	if want := r.docker.MustDocker(t, "inspect", "-f", "{{.Id}}", name); image.ID != want {
		t.Errorf("the id is %s, want %s", image.ID, want)
	}

	_, err = r.Pull(r.ctx, PullRequest{Image: name + ":no-such-tag"}, func(string) {})
	wantError(t, err, "check the image's name")
	_, err = r.Pull(r.ctx, PullRequest{Image: "../containers"}, func(string) {})
	wantError(t, err, "invalid reference format")
}

func TestAPullIsSharedAndFailsAllItsCallers(t *testing.T) {
	r := newRig(t, sharedEngine(t))
	registry := newStuckRegistry(t, r.docker)
	leaving, leave := context.WithCancel(r.ctx)
	first, second, third := r.pullAside(leaving, registry.image), r.pullAside(r.ctx, registry.image), r.pullAside(r.ctx, registry.image)
	leave()
	if err := <-first; !errors.Is(err, context.Canceled) {
		t.Errorf("the caller that left got %v", err)
	}
	r.eventually("the registry has one request", func() bool { return registry.waiting.Load() == 1 })
	close(registry.refuse)
	wantError(t, <-second, "cannot pull "+registry.image)
	wantError(t, <-third, "cannot pull "+registry.image)
}

func TestAPullEndsWithItsLastCaller(t *testing.T) {
	docker := sharedEngine(t)
	trap := newTrap(t, docker, "/images/create")
	r := newRig(t, docker, trap.inFront)
	leaving, leave := context.WithCancel(r.ctx)
	done := r.pullAside(leaving, "127.0.0.1:1/unwanted")
	p := r.pulls.join(order{name: "127.0.0.1:1/unwanted"})
	r.pulls.leave(order{name: "127.0.0.1:1/unwanted"}, p)
	leave()
	<-done
	select {
	case <-p.done:
	case <-r.ctx.Done():
		t.Error("the pull goes on")
	}
}

func TestAStalledPullFails(t *testing.T) {
	r := newRig(t, sharedEngine(t))
	r.pulls.stallLimit = time.Second
	_, err := r.Pull(r.ctx, PullRequest{Image: newStuckRegistry(t, r.docker).image}, func(string) {})
	wantError(t, err, "no progress for 1s")
}
