package api

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/containerizer/internal/auth"
	"github.com/berth/berth/containerizer/internal/peers"
	"github.com/berth/berth/containerizer/internal/pki"
	"github.com/berth/berth/messages"
)

var quiet = slog.New(slog.DiscardHandler)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// certs is a folder from `berth certs`.
type certs string

func newCerts(t *testing.T) certs {
	var orders []pki.Order
	for role, names := range map[pki.Role][]string{pki.Node: {"a", "b"}, pki.User: {"nobody", "root", "no-such-account"}} {
		for _, name := range names {
			orders = append(orders, pki.Order{Holder: pki.Holder{Role: role, Name: name}})
		}
	}
	dir := t.TempDir()
	must(pki.Issue(dir, orders, pki.Mode{New: true}))
	return certs(dir)
}

func (c certs) folder(name string) string { return filepath.Join(string(c), name) }

func (c certs) keyring(node string) *pki.Keyring {
	return must(pki.OpenKeyring(c.folder(node), node, quiet))
}

// plain is a client as curl is one: with HTTP/1.1, and a connection that it keeps.
func (c certs) plain(t *testing.T, folder string) *http.Client {
	plain := &http.Client{Transport: &http.Transport{TLSClientConfig: must(pki.Client(c.folder(folder)))}}
	t.Cleanup(plain.CloseIdleConnections)
	return plain
}

// serve runs a node's listener on loopback, until stop or the test's end.
func (c certs) serve(t *testing.T, node string, handler http.Handler) (g *tlsListener, stop func()) {
	g = newTLSListener(&Remote{Listener: must(net.Listen("tcp", "127.0.0.1:0")), Keyring: c.keyring(node)}, auth.NewDirectory(nil))
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = (&Server{[]net.Listener{g}, handler, quiet}).Serve(ctx)
	}()
	stop = func() { cancel(); <-done }
	t.Cleanup(stop)
	return g, stop
}

func TestAStopClosesOnlyTheConnectionsThatHaveMadeNoCall(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	note := closeSilent(ctx)
	silent, peer := net.Pipe()
	busy, _ := net.Pipe()
	note(silent, http.StateNew)
	note(busy, http.StateNew)
	note(busy, http.StateActive)
	stop()
	if _, err := peer.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the silent one gave %v", err)
	}
	if err := busy.SetDeadline(time.Time{}); err != nil {
		t.Errorf("the busy one gave %v", err)
	}
}

func whoAmI() http.Handler {
	tell := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller := Caller(r.Context())
		_ = json.NewEncoder(w).Encode([]any{caller.Name, caller.UID, caller.Admin, peers.Relayed(r.Context())})
	})
	mux := http.NewServeMux()
	mux.Handle("/", tell)
	mux.Handle("/peer", nodesOnly(tell))
	return mux
}

type doer interface {
	Do(*http.Request) (*http.Response, error)
}

// get returns the answer, or the error's text.
func get(t *testing.T, through doer, g *tlsListener, path string) string {
	response, err := through.Do(must(http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+g.Addr().String()+path, nil)))
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	return string(must(io.ReadAll(response.Body)))
}

func wantText(t *testing.T, got any, part string) {
	t.Helper()
	text, _ := got.(string)
	if err, ok := got.(error); ok {
		text = err.Error()
	}
	if !strings.Contains(text, part) {
		t.Errorf("got %v, want %q", got, part)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until " + what)
		}
	}
}

func TestACertificateSaysWhoCalls(t *testing.T) {
	t.Parallel()
	c := newCerts(t)
	g, _ := c.serve(t, "a", whoAmI())
	dialer := peers.NewDialer(c.keyring("b").ToNode)
	user, admin := messages.Identity{UID: 1000, Name: "ada"}, messages.Identity{Name: "root", Admin: true}
	for _, call := range []struct {
		through    doer
		path, want string
	}{
		{c.plain(t, "_users/nobody"), "/", `["nobody",65534,false,false]`},
		{c.plain(t, "_users/root"), "/", `["root",0,true,false]`},
		{c.plain(t, "_users/no-such-account"), "/", "does not know the user"},
		{c.plain(t, "b"), "/", `["root",0,true,false]`},
		{peers.Agent{Client: dialer.Own("a"), Caller: user}, "/", `["ada",1000,false,true]`},
		{peers.Agent{Client: c.plain(t, "_users/nobody"), Caller: admin}, "/", "only a node can call for another"},
		{dialer.Own("a"), "/peer", `["root",0,true,false]`},
		{c.plain(t, "_users/root"), "/peer", "nodes only"},
		{dialer.Own("b"), "/", `node "a" answers in place of node "b"`},
	} {
		wantText(t, get(t, call.through, g, call.path), call.want)
	}
}

func TestTheClientSaysWhyItCannotConnect(t *testing.T) {
	t.Parallel()
	c, other := newCerts(t), newCerts(t)
	g, stop := c.serve(t, "a", whoAmI())
	wait := func(folder string) error {
		daemon, err := client.New(client.Config{Host: "tcp://" + g.Addr().String(), CertDir: folder})
		if err == nil {
			_, err = daemon.Wait(t.Context(), "task")
		}
		return err
	}
	wantText(t, wait(""), "needs a certificate")
	wantText(t, wait(string(c)), "DIR/_users/NAME")
	wantText(t, wait(other.folder("_users/nobody")), "not a node of your certificate's fleet")

	kept := c.plain(t, "_users/nobody")
	wantText(t, get(t, kept, g, "/"), "65534")
	if err := os.Link(c.folder("_users/nobody/cert.pem"), c.folder("a/withdrawn.pem")); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the open connection is refused", func() bool { return strings.Contains(get(t, kept, g, "/"), "withdrawn") })
	wantText(t, wait(c.folder("_users/nobody")), "refused your certificate")
	stop()
	wantText(t, wait(c.folder("b")), client.ErrNoDaemon.Error())
}

func TestConnectionsOverTheNetworkAreCounted(t *testing.T) {
	t.Parallel()
	c := newCerts(t)
	g, _ := c.serve(t, "a", whoAmI())
	const nobody = 65534
	g.users.add(nobody, maxConnections-1)
	last := c.plain(t, "_users/nobody")
	wantText(t, get(t, last, g, "/"), "65534")
	wantText(t, get(t, c.plain(t, "_users/nobody"), g, "/"), "which is the limit")
	wantText(t, get(t, last, g, "/"), "65534")
	last.CloseIdleConnections()
	eventually(t, "both are off the counters", func() bool { return g.users.add(nobody, 0) == maxConnections-1 && g.anonymous.add("", 0) == 0 })

	g.anonymous.add("127.0.0.1", maxAnonymousAtAddress)
	if answer := get(t, c.plain(t, "b"), g, "/"); strings.Contains(answer, "root") {
		t.Error("one stranger too many was let in")
	}
}
