package executor

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/berth/berth/executor/enginetest"
)

// serveUnix serves handler on a new socket and returns its address.
func serveUnix(t testing.TB, handler http.Handler) string {
	dir, err := os.MkdirTemp("/tmp", "berthproxy") // TempDir can be too long for a socket.
	must(t, err)
	listener, err := net.Listen("unix", filepath.Join(dir, "s"))
	must(t, err)
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() {
		server.Close()
		os.RemoveAll(dir)
	})
	return "unix://" + listener.Addr().String()
}

// A trap is a proxy for the engine that catches the first request whose path has a suffix.
type trap struct {
	host   string
	engine http.Handler
	caught chan *http.Request
	// hangUp closes the caught request's connection without an answer.
	hangUp func()
}

func newTrap(t testing.TB, docker *enginetest.Engine, suffix string) *trap {
	dropped := make(chan struct{})
	p := &trap{caught: make(chan *http.Request, 1), hangUp: sync.OnceFunc(func() { close(dropped) })}
	t.Cleanup(p.hangUp)
	p.engine = &httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "engine" },
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
		ErrorHandler:  func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("unix", docker.SocketPath())
		}},
	}
	var first sync.Once
	p.host = serveUnix(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		catch := false
		if strings.HasSuffix(r.URL.Path, suffix) {
			first.Do(func() { catch = true })
		}
		if !catch {
			p.engine.ServeHTTP(w, r)
			return
		}
		body, _ := io.ReadAll(r.Body)
		kept := r.Clone(context.Background())
		kept.Body = io.NopCloser(strings.NewReader(string(body)))
		p.caught <- kept
		<-dropped
		panic(http.ErrAbortHandler)
	}))
	return p
}

func (p *trap) inFront(config *Config) { config.DockerHost = p.host }

// deliver hands a caught request to the engine, and returns the answer's status.
func (p *trap) deliver(r *http.Request) int {
	answer := httptest.NewRecorder()
	p.engine.ServeHTTP(answer, r)
	return answer.Code
}

// heldSocket is a proxy that acts as systemd's docker.socket does. At down every connection
// ends with no error, and later ones are not refused, but wait until up is called.
// down first waits for someone to follow the engine's events.
func heldSocket(t testing.TB, docker *enginetest.Engine) (host string, down, up func()) {
	first, hangUp := context.WithCancel(t.Context())
	unwatched, watched := context.WithCancel(t.Context())
	back, up := context.WithCancel(t.Context())
	proxy := newTrap(t, docker, "no call ends so")
	host = serveUnix(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if first.Err() != nil {
			<-back.Done()
		} else {
			ctx, cancel := context.WithCancel(r.Context())
			defer context.AfterFunc(first, cancel)()
			r = r.WithContext(ctx)
		}
		if strings.HasSuffix(r.URL.Path, "/events") && !r.URL.Query().Has("until") {
			watched()
		}
		proxy.engine.ServeHTTP(w, r)
	}))
	return host, func() { <-unwatched.Done(); hangUp() }, up
}
