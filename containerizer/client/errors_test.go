package client

import (
	"errors"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	"connectrpc.com/connect"
)

// The error is made by hand because root, who runs most tests, is never refused.
func TestNoPermissionIsToldFromNoDaemon(t *testing.T) {
	refusal := &net.OpError{Op: "dial", Err: os.NewSyscallError("connect", syscall.EACCES)}
	err := (&Client{address: "/s"}).explain(connect.NewError(connect.CodeUnavailable, refusal))
	if errors.Is(err, ErrNoDaemon) || !strings.HasPrefix(err.Error(), "no permission") {
		t.Errorf("got %v", err)
	}
}
