package executor

import (
	"context"
	"errors"
	"io"

	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

var errUnconfined = errors.New("only admins can run tasks")

// CheckMounts fails if the user can't open a mount's source.
func (r *Runtime) CheckMounts(context.Context, messages.Identity, []*berthv1.Mount) error { return nil }
func (r *Runtime) survey(context.Context, string, func()) (any, error)                    { return nil, errUnconfined }
func (r *Runtime) confine(_ context.Context, launch *messages.Launch) error {
	if launch.Owner != nil {
		return errUnconfined
	}
	return nil
}
func (r *Runtime) unconfine(messages.AttemptID) error { return nil }
func (r *Runtime) unpin(messages.AttemptID)           {}
func (r *Runtime) copyConfined(context.Context, messages.AttemptID, string, io.Writer) (done bool, err error) {
	return false, nil
}
