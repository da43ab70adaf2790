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

// A door is a listener that knows whose each connection is, and counts them.
type door struct {
	*net.UnixListener
	directory *auth.Directory
	open      tally[uint32]
}

type connection struct {
	net.Conn
	peer      auth.Peer
	directory *auth.Directory
	excess    bool
	leave     func()
}

func newDoor(listener *net.UnixListener, directory *auth.Directory) *door {
	return &door{UnixListener: listener, directory: directory}
}

func (d *door) Accept() (net.Conn, error) {
	for {
		conn, err := d.AcceptUnix()
		if err != nil {
			return nil, err
		}
		peer, err := auth.PeerOf(conn)
		if err != nil {
			_ = conn.Close()
			continue
		}
		open, limited := d.open.add(peer.UID, 1), !d.directory.IsAdmin(peer)
		accepted := &connection{
			Conn: conn, peer: peer, directory: d.directory, excess: limited && open > maxConnections,
			leave: sync.OnceFunc(func() { d.open.add(peer.UID, -1) }),
		}
		if !limited || open <= maxConnections+maxRefusals {
			return accepted, nil
		}
		_ = accepted.Close()
	}
}

func (c *connection) Close() error {
	c.leave()
	return c.Conn.Close()
}

type (
	connectionKey struct{}
	callerKey     struct{}
)

// withCaller runs in the accepting loop, so the lookup is left to identify.
func withCaller(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connectionKey{}, conn)
}

// identify returns the request with its caller, for callerOf.
func identify(r *http.Request) (*http.Request, error) {
	if remote, ok := r.Context().Value(connectionKey{}).(*tls.Conn); ok {
		return identifyRemote(r, remote)
	}
	conn := r.Context().Value(connectionKey{}).(*connection)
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

func callerOf(ctx context.Context) messages.Identity {
	return ctx.Value(callerKey{}).(messages.Identity)
}
