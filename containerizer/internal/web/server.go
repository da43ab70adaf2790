// Package web serves the status page, /metrics and /healthz. It knows nothing of
// its visitors, so it changes nothing, and shows only what anyone may see.
package web

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"github.com/berth/berth/containerizer/internal/view"
	"github.com/berth/berth/messages/berthv1"
)

const (
	maxConnections = 256
	// maxStreams leaves most connections to scrapes and health checks.
	maxStreams     = 64
	maxHeaderBytes = 16 << 10
	// stallTimeout is how long a visitor may take to send or accept anything.
	stallTimeout = 15 * time.Second
	// askTimeout is how long the node may take to answer.
	askTimeout = 5 * time.Second

	contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)

//go:embed assets
var assets embed.FS

// Config is what the server shows, and where.
type Config struct {
	// Addr is the value of --http.
	Addr string
	// JaegerURL is the front page of Jaeger as a visitor reaches it, or empty.
	JaegerURL string
	Version   string
	// InFleet has the page name nodes.
	InFleet bool
	View    view.View
	// Whole has snapshots of View, and Own of this node's part, whose health /healthz tells.
	Whole, Own *view.Cache
	Metrics    http.Handler
	Logger     *slog.Logger
}

// A Server serves until Close.
type Server struct {
	config  Config
	jaeger  *url.URL
	host    string
	history *view.Memo[history]
	usage   *view.Memo[*berthv1.GetUsageResponse]
	nodes   *view.Memo[*berthv1.ListNodesResponse]
	frames  frames
	// streams holds a token for each page that is being kept up to date.
	streams chan struct{}

	http    *http.Server
	addr    net.Addr
	stop    context.CancelFunc
	workers sync.WaitGroup
}

// Listen binds the address, and serves in the background.
func Listen(config Config) (*Server, error) {
	s := &Server{
		config: config, streams: make(chan struct{}, maxStreams),
		history: newHistory(config.View), usage: newUsage(config.View), nodes: view.NewMemo(frameLife, config.View.Nodes),
	}
	var err error
	if s.jaeger, err = parseJaegerURL(config.JaegerURL); err != nil {
		return nil, err
	}
	if s.host, err = os.Hostname(); err != nil {
		return nil, fmt.Errorf("read the node's name: %w", err)
	}
	listener, err := net.Listen("tcp", config.Addr)
	if err != nil {
		return nil, fmt.Errorf("--http: %w; give a free address, such as 127.0.0.1:9450", err)
	}
	s.addr = listener.Addr()

	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	s.http = &http.Server{
		Handler:     s.routes(),
		ReadTimeout: stallTimeout, WriteTimeout: stallTimeout, IdleTimeout: stallTimeout, MaxHeaderBytes: maxHeaderBytes,
		BaseContext: func(net.Listener) context.Context { return ctx },
		ErrorLog:    slog.NewLogLogger(config.Logger.Handler(), slog.LevelWarn),
	}
	s.workers.Go(func() {
		if err := s.http.Serve(netutil.LimitListener(listener, maxConnections)); !errors.Is(err, http.ErrServerClosed) {
			config.Logger.Error("the status page is no longer served", "error", err)
		}
	})
	config.Logger.Info("serving the status page", "url", "http://"+s.addr.String())
	return s, nil
}

func parseJaegerURL(text string) (*url.URL, error) {
	if text == "" {
		return nil, nil
	}
	address, err := url.Parse(text)
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		return nil, fmt.Errorf("--jaeger-url %q is not a URL; write it like http://jaeger.example:16686", text)
	}
	if address.User != nil {
		return nil, errors.New("--jaeger-url has a user or password, which every visitor of the status page would see; leave them out")
	}
	return address, nil
}

// Close ends every visit at once.
func (s *Server) Close() error {
	s.stop()
	err := s.http.Close()
	s.workers.Wait()
	return err
}

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", s.servePage)
	mux.HandleFunc("GET /live", s.serveStream)
	mux.Handle("GET /assets/{file}", http.FileServerFS(assets))
	mux.Handle("GET /metrics", s.config.Metrics)
	mux.HandleFunc("GET /healthz", s.serveHealth)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentPolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "no-referrer")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}

// serveHealth passes if the actors answer. A bad GPU is no reason to restart the daemon.
func (s *Server) serveHealth(w http.ResponseWriter, _ *http.Request) {
	if _, err := s.config.Own.Get(); err != nil {
		http.Error(w, "the node is not answering", http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ok\n")
}
