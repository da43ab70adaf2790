package api

import (
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"github.com/berth/berth/containerizer/internal/auth"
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

func TestAUserIsToldOfTheLimitOnConnections(t *testing.T) {
	address := "@" + filepath.Dir(t.TempDir()) // An abstract socket admits anyone.
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: address})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	d := newDoor(listener, auth.NewDirectory(nil))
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
