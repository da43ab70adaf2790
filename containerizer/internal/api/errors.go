package api

import (
	"context"
	"errors"
	"io/fs"

	"connectrpc.com/connect"

	"github.com/berth/berth/actors"
)

var errStopping = errors.New("the daemon is stopping; try again")

// Coded gives a node's error its Connect code.
func Coded(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(context.Cause(ctx), errStopping):
		return connect.NewError(connect.CodeUnavailable, errStopping)
	case ctx.Err() != nil:
		return ctx.Err()
	default:
		return connect.NewError(actors.CodeOf(err), err)
	}
}

// codedByFS is for the errors of images, networks and volumes, whose kinds are those of files.
func codedByFS(ctx context.Context, err error) error {
	switch {
	case err == nil || ctx.Err() != nil:
		return Coded(ctx, err)
	case errors.Is(err, fs.ErrNotExist):
		return connect.NewError(connect.CodeNotFound, err)
	case errors.Is(err, fs.ErrExist):
		return connect.NewError(connect.CodeAlreadyExists, err)
	case errors.Is(err, fs.ErrInvalid):
		return connect.NewError(connect.CodeInvalidArgument, err)
	case errors.Is(err, fs.ErrPermission):
		return connect.NewError(connect.CodePermissionDenied, err)
	default:
		return connect.NewError(connect.CodeFailedPrecondition, err)
	}
}
