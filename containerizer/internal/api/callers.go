package api

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"sync"

	"connectrpc.com/connect"

	"github.com/berth/berth/containerizer/internal/auth"
	"github.com/berth/berth/messages"
)

const (
	// maxConnections is for each user who is not an admin.
	maxConnections = 1024
	// So many more are told of the limit. Any beyond those are closed unread.
	maxRefusals = 64
)

// A socketListener knows whose each connection is, and counts them.
type socketListener struct {
	*net.UnixListener
	directory *auth.Directory
	open      counter[uint32]
}

type socketConn struct {
	*net.UnixConn
	peer      auth.Peer
	directory *auth.Directory
	excess    bool
	leave     func()
}

func newSocketListener(listener *net.UnixListener, directory *auth.Directory) *socketListener {
	return &socketListener{UnixListener: listener, directory: directory}
}

func (l *socketListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.AcceptUnix()
		if err != nil {
			return nil, err
		}
		peer, err := auth.PeerOf(conn)
		if err != nil {
			_ = conn.Close()
			continue
		}
		uid := peer.UID
		if owner, subordinate := l.directory.Owner(uid); subordinate {
			uid = owner
		}
		open, limited := l.open.add(uid, 1), !l.directory.IsAdmin(peer)
		accepted := &socketConn{
			UnixConn: conn, peer: peer, directory: l.directory, excess: limited && open > maxConnections,
			leave: sync.OnceFunc(func() { l.open.add(uid, -1) }),
		}
		if !limited || open <= maxConnections+maxRefusals {
			return accepted, nil
		}
		_ = accepted.Close()
	}
}

func (c *socketConn) Close() error {
	c.leave()
	return c.UnixConn.Close()
}

type (
	connectionKey struct{}
	callerKey     struct{}
)

// withCaller runs in the accepting loop, so the lookup is left to identify.
func withCaller(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connectionKey{}, conn)
}

// identify returns the request with its caller, for Caller.
func identify(r *http.Request) (*http.Request, error) {
	if remote, ok := r.Context().Value(connectionKey{}).(*tls.Conn); ok {
		return identifyRemote(r, remote)
	}
	conn := r.Context().Value(connectionKey{}).(*socketConn)
	if conn.excess {
		return nil, errTooManyConnections()
	}
	caller, err := conn.directory.Identify(r.Context(), conn.peer)
	if err != nil {
		return nil, connect.NewError(connect.CodeUnauthenticated, err)
	}
	return r.WithContext(context.WithValue(r.Context(), callerKey{}, caller)), nil
}

func errTooManyConnections() error {
	return connect.NewError(connect.CodeResourceExhausted,
		fmt.Errorf("you have %d connections to the daemon, which is the limit; end some berth commands, or run tasks with -d", maxConnections))
}

// Caller returns who is calling, for any handler on the server.
func Caller(ctx context.Context) messages.Identity {
	return ctx.Value(callerKey{}).(messages.Identity)
}

// ownerOf says whose images, networks and volumes a call means. It is nil for an admin, whose are the node's.
func ownerOf(ctx context.Context) *messages.Identity {
	if caller := Caller(ctx); !caller.Admin {
		return &caller
	}
	return nil
}
