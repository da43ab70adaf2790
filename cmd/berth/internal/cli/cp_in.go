package cli

import (
	"context"
	"os"
	"path"
	"path/filepath"
	"strings"

	"connectrpc.com/connect"

	"github.com/berth/berth/cmd/berth/internal/pack"
)

// copyIn follows `docker cp`: source goes inside a destination that is a folder, and otherwise takes its name.
func (a *app) copyIn(ctx context.Context, source, reference, destination string) error {
	task, err := a.daemon.Task(ctx, reference)
	if err != nil {
		return err
	}
	if source == "-" {
		return a.daemon.CopyIn(ctx, task.GetId(), destination, a.stdin)
	}
	info, err := os.Lstat(source)
	if err != nil {
		return err
	}
	send := func(folder, name string) error {
		archive := pack.Path(source, name)
		defer archive.Close()
		return a.daemon.CopyIn(ctx, task.GetId(), folder, archive)
	}
	name := filepath.Base(source)
	if name == ".." || name == "/" {
		name = "."
	}
	err = send(destination, name)
	if connect.CodeOf(err) != connect.CodeNotFound || strings.HasSuffix(destination, "/") && !info.IsDir() {
		return err
	}
	return send(path.Split(path.Join("/", destination)))
}
