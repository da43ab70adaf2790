package api

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"connectrpc.com/connect"
	"go.opentelemetry.io/otel/propagation"

	"github.com/berth/berth/containerizer/internal/auth"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

const (
	headerTimeout = 30 * time.Second
	idleTimeout   = 2 * time.Minute
	// drainTimeout is how long a stopping daemon waits for clients to take their last answers.
	drainTimeout = 2 * time.Second
)

// A Server is the API on its socket, and in a fleet on the advertised address.
type Server struct {
	listeners []net.Listener
	handler   http.Handler
	log       *slog.Logger
}

// Listen opens the socket at path, to those whom access lets in. remote is nil on a machine alone.
func Listen(path string, access Access, remote *Remote, service Service, log *slog.Logger) (*Server, error) {
	groups, admins, err := access.groups()
	if err != nil {
		return nil, err
	}
	listener, err := listen(path, groups)
	if err != nil {
		return nil, err
	}
	mux, directory := http.NewServeMux(), auth.NewDirectory(admins)
	directory.Owner = access.Owner
	server := &Server{[]net.Listener{newSocketListener(listener, directory)}, mux, log}
	options := []connect.HandlerOption{
		connect.WithReadMaxBytes(messages.MaxRequestBytes),
		connect.WithCompression("gzip", nil, nil), // It would only slow a local socket.
		connect.WithCodec(jsonCodec{"json"}), connect.WithCodec(jsonCodec{"json; charset=utf-8"}),
	}
	if remote != nil {
		options = append(options, connect.WithInterceptors(forwarder{remote.Dialer}))
		mux.Handle(remote.PeerPrefix, nodesOnly(remote.Peer))
		server.listeners = append(server.listeners, newTLSListener(remote, directory))
	}
	prefix, calls := berthv1.NewBerthServiceHandler(handler{service}, options...)
	mux.Handle(prefix, refuseTooLarge(calls))
	if service.Mesos != nil {
		mux.Handle("/api/v1", service.Mesos)
	}
	mux.Handle("/", service.Docker(loopbackClient(calls)))
	return server, nil
}

func refuse(w http.ResponseWriter, r *http.Request, err error) {
	w.Header().Set("Connection", "close")
	_ = connect.NewErrorWriter().Write(w, r, err) // The caller may have left.
}

// closeSilent closes, when ctx ends, each connection that has yet to make a call. A server's Shutdown would wait for it.
func closeSilent(ctx context.Context) func(net.Conn, http.ConnState) {
	var spare sync.Map
	return func(conn net.Conn, state http.ConnState) {
		if state == http.StateNew {
			spare.Store(conn, context.AfterFunc(ctx, func() { _ = conn.Close() }))
		} else if stop, silent := spare.LoadAndDelete(conn); silent {
			stop.(func() bool)()
		}
	}
}

// Serve answers calls until ctx ends, and returns when none is in progress.
func (s *Server) Serve(ctx context.Context) error {
	calls, interrupt := context.WithCancelCause(context.WithoutCancel(ctx))
	var serving sync.RWMutex
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			serving.RLock()
			defer serving.RUnlock()
			identified, err := identify(r)
			if calls.Err() != nil {
				panic(http.ErrAbortHandler)
			}
			if err != nil {
				refuse(w, r, err)
				return
			}
			r = identified
			traced := propagation.TraceContext{}.Extract(r.Context(), propagation.HeaderCarrier(r.Header))
			s.handler.ServeHTTP(w, r.WithContext(traced))
		}),
		BaseContext:       func(net.Listener) context.Context { return calls },
		ConnContext:       withCaller,
		ConnState:         closeSilent(calls),
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
		Protocols:         new(http.Protocols),
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)

	failed := make(chan error, len(s.listeners))
	for _, listener := range s.listeners {
		go func() { failed <- server.Serve(listener) }()
	}
	var err error
	select {
	case err = <-failed:
	case <-ctx.Done():
	}

	interrupt(errStopping)
	draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	if server.Shutdown(draining) != nil {
		err = errors.Join(err, server.Close())
	}
	serving.Lock()
	defer serving.Unlock()
	return err
}
