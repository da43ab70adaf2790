package api

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"

	"connectrpc.com/connect"

	"github.com/berth/berth/containerizer/internal/auth"
	"github.com/berth/berth/containerizer/internal/peers"
	"github.com/berth/berth/containerizer/internal/pki"
	"github.com/berth/berth/messages"
)

// Until its first request, a connection is a stranger's. So many may be open
// from one address, and in all.
const maxStrangersAtAddress, maxStrangers = 256, 4096

// Remote is the listener on a node's advertised address.
type Remote struct {
	Listener net.Listener
	Keyring  *pki.Keyring
	// Peer serves the paths under PeerPrefix, to nodes only.
	PeerPrefix string
	Peer       http.Handler
}

// A gate is to the network what a door is to the socket.
type gate struct {
	net.Listener
	keyring   *pki.Keyring
	tls       *tls.Config
	directory *auth.Directory
	users     tally[uint32]
	// strangers are by address, and all of them under the empty one.
	strangers tally[string]
}

// A visit is a connection through the gate, below its TLS.
type visit struct {
	net.Conn
	gate *gate
	// known and leave each take the connection off a tally, once.
	known func()

	mu             sync.Mutex
	leave          func()
	excess, closed bool
}

func newGate(remote *Remote, directory *auth.Directory) *gate {
	return &gate{Listener: remote.Listener, keyring: remote.Keyring, tls: remote.Keyring.Server(), directory: directory}
}

// Accept leaves the handshake to the server, which gives it headerTimeout.
func (g *gate) Accept() (net.Conn, error) {
	for {
		conn, err := g.Listener.Accept()
		if err != nil {
			return nil, err
		}
		address, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
		v := &visit{Conn: conn, gate: g, known: sync.OnceFunc(func() {
			g.strangers.add(address, -1)
			g.strangers.add("", -1)
		})}
		if there, all := g.strangers.add(address, 1), g.strangers.add("", 1); there <= maxStrangersAtAddress && all <= maxStrangers {
			return tls.Server(v, g.tls), nil
		}
		_ = v.Close()
	}
}

func (v *visit) Close() error {
	v.known()
	v.mu.Lock()
	v.closed = true
	if v.leave != nil {
		v.leave()
	}
	v.mu.Unlock()
	return v.Conn.Close()
}

// count makes the connection a user's, and reports whether it is within their limit.
func (v *visit) count(uid uint32) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.leave == nil && !v.closed {
		v.excess = v.gate.users.add(uid, 1) > maxConnections
		v.leave = sync.OnceFunc(func() { v.gate.users.add(uid, -1) })
	}
	return !v.excess
}

// identifyRemote believes a node about whom it calls for. A node's certificate
// with no such word is root, as its holder is already.
func identifyRemote(r *http.Request, conn *tls.Conn) (*http.Request, error) {
	v, ctx := conn.NetConn().(*visit), r.Context()
	holder, err := v.gate.keyring.Verify(conn.ConnectionState().PeerCertificates)
	if err != nil {
		return nil, connect.NewError(connect.CodeUnauthenticated, err)
	}
	var caller messages.Identity
	switch _, vouched := r.Header[peers.CallerHeader]; {
	case holder.Role == pki.User && vouched:
		return nil, connect.NewError(connect.CodePermissionDenied, fmt.Errorf("only a node can call for another; leave out the %s header", peers.CallerHeader))
	case holder.Role == pki.User:
		caller, err = v.gate.directory.IdentifyName(ctx, holder.Name)
	case vouched:
		caller, err = peers.ParseCaller(r.Header.Get(peers.CallerHeader))
		ctx = peers.WithRelayed(ctx)
	default:
		caller = root
	}
	if err != nil {
		return nil, connect.NewError(connect.CodeUnauthenticated, err)
	}
	if holder.Role == pki.User && !caller.Admin && !v.count(caller.UID) {
		return nil, errTooManyConnections()
	}
	v.known()
	return r.WithContext(context.WithValue(context.WithValue(ctx, roleKey{}, holder.Role), callerKey{}, caller)), nil
}

// roleKey is for the role in a request's certificate.
type roleKey struct{}

var root = messages.Identity{Groups: []uint32{0}, Name: "root", GroupNames: []string{"root"}, Home: "/root", Admin: true}

// nodesOnly keeps everyone else from a handler, admins and the socket's callers too.
func nodesOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Context().Value(roleKey{}) != pki.Node {
			refuse(w, r, connect.NewError(connect.CodePermissionDenied, errors.New("this path is for the fleet's nodes only")))
			return
		}
		next.ServeHTTP(w, r)
	})
}
