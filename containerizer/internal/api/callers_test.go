package api

import (
	"encoding/base64"
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"github.com/berth/berth/containerizer/internal/auth"
	"github.com/berth/berth/containerizer/internal/peers"
)

// dialAsUser connects as someone other than root, who has no limit.
func dialAsUser(t *testing.T, address string) {
	t.Helper()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if os.Getuid() == 0 {
		const keep, nobody = ^uintptr(0), 65534
		_, _, _ = unix.RawSyscall(unix.SYS_SETRESUID, keep, nobody, keep) // For this thread alone.
		defer func() { _, _, _ = unix.RawSyscall(unix.SYS_SETRESUID, keep, 0, keep) }()
	}
	conn, err := net.Dial("unix", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
}

func TestOnTheSocketNobodyCallsForAnother(t *testing.T) {
	address := "@" + filepath.Dir(t.TempDir())
	listener := must(net.ListenUnix("unix", &net.UnixAddr{Name: address}))
	defer listener.Close()
	dialAsUser(t, address)
	conn := must(newSocketListener(listener, auth.NewDirectory(nil)).Accept())
	defer conn.Close()

	request := httptest.NewRequestWithContext(withCaller(t.Context(), conn), "POST", "/", nil)
	request.Header.Set(peers.CallerHeader, base64.RawURLEncoding.EncodeToString(must(json.Marshal(root))))
	request = must(identify(request))
	if caller := Caller(request.Context()); caller.Admin || caller.UID == 0 || peers.Relayed(request.Context()) {
		t.Errorf("the caller is taken for %+v", caller)
	}
	answer := httptest.NewRecorder()
	nodesOnly(http.NotFoundHandler()).ServeHTTP(answer, request)
	wantText(t, answer.Body.String(), "nodes only")
}

func TestAUserIsToldOfTheLimitOnConnections(t *testing.T) {
	address := "@" + filepath.Dir(t.TempDir()) // An abstract socket admits anyone.
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: address})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	d := newSocketListener(listener, auth.NewDirectory(nil))
	call := func() (net.Conn, error) {
		dialAsUser(t, address)
		conn, err := d.Accept()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		_, err = identify(httptest.NewRequestWithContext(withCaller(t.Context(), conn), "POST", "/", nil))
		return conn, err
	}
	var last net.Conn
	for range maxConnections {
		if last, err = call(); err != nil {
			t.Fatal(err)
		}
	}
	excess, err := call()
	if connect.CodeOf(err) != connect.CodeResourceExhausted {
		t.Errorf("one too many got %v", err)
	}
	_, _ = excess.Close(), last.Close()
	if _, err := call(); err != nil {
		t.Errorf("after one was closed: %v", err)
	}
}
