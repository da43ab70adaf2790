package client

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"connectrpc.com/connect"

	"github.com/berth/berth/messages"
)

// ErrNoDaemon matches the error of a call that found nothing listening.
var ErrNoDaemon = errors.New("no berth daemon is listening")

// A describedError puts words for people in place of its cause's.
type describedError struct {
	text  string
	cause error
}

func (e describedError) Error() string { return e.text }
func (e describedError) Unwrap() error { return e.cause }

func describe(cause error, format string, args ...any) error {
	return describedError{text: fmt.Sprintf(format, args...), cause: cause}
}

// explain turns a failed call into one line with the cause and the remedy.
func (c *Client) explain(err error) error {
	callback, own := errors.AsType[callbackError](err)
	failure, coded := errors.AsType[*connect.Error](err)
	switch {
	case own:
		return callback.error
	case !coded:
		return err
	case connect.IsWireError(err):
		return describe(err, "%s", failure.Message())
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return describe(err, "gave up waiting for the daemon at %s", c.address)
	case failure.Code() == connect.CodeResourceExhausted:
		return describe(err, "%v", messages.ErrRequestTooLarge)
	case c.tls != nil && undialed(err):
		return c.explainRemote(err)
	case errors.Is(err, fs.ErrPermission):
		return describe(err, "no permission to use the daemon's socket %s: join the group that owns it, or use sudo", c.address)
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return describe(errors.Join(err, ErrNoDaemon),
			"%v at %s: start one with `sudo berth daemon`, or name another socket with --host or BERTH_HOST", ErrNoDaemon, c.address)
	case undialed(err):
		if errno, is := errors.AsType[syscall.Errno](err); is {
			return describe(err, "cannot connect to the daemon at %s: %v", c.address, errno)
		}
	case disconnected(err):
		return describe(err, "the daemon at %s went away before it answered: try again once it is back", c.address)
	case failure.Code() == connect.CodeUnimplemented:
		return describe(err, "what listens at %s is not a berth daemon, or is too old for this call: check --host and BERTH_HOST", c.address)
	}
	return describe(err, "call to the daemon at %s: %s", c.address, failure.Message())
}
