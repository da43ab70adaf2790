package executor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/berth/berth/executor/internal/unpack"
	"github.com/berth/berth/messages"
)

// CopyOut writes a tar archive of a file or folder of a running or ended task.
func (r *Runtime) CopyOut(ctx context.Context, attempt messages.AttemptID, path string, to io.Writer) error {
	container, err := r.container(ctx, attempt)
	if errors.Is(err, errNoContainer) {
		return errors.New("the task has no container to copy from: it has not started, or was run with --rm")
	}
	if err != nil {
		return err
	}
	if done, err := r.copyConfined(ctx, attempt, path, to); done || err != nil {
		return err
	}
	err = r.engine.CopyOut(ctx, container.ID, path, to)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%.300q in the task: %w", path, fs.ErrNotExist)
	}
	return err
}

// Unpack extracts what CopyOut wrote for path, by `docker cp`'s rules, and writes
// nowhere but at destination. skipped hears of each device or pipe, which is left out.
func Unpack(destination, path string, archive io.Reader, skipped func(name string)) error {
	return unpack.To(destination, path, archive, skipped)
}
