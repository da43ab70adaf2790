package engine

import (
	"context"
	"io"
	"io/fs"

	"github.com/containerd/errdefs"
)

// CopyOut writes a tar archive of a path in a container, running or not. The
// engine reads it as root. A path that is missing gives fs.ErrNotExist.
func (c *Client) CopyOut(ctx context.Context, id, path string, to io.Writer) error {
	api, hangUp, err := c.connect(ctx)
	if err != nil {
		return err
	}
	defer hangUp()
	archive, _, err := api.CopyFromContainer(ctx, id, path)
	if errdefs.IsNotFound(err) {
		return fs.ErrNotExist
	}
	if err != nil {
		return c.classify(ctx, err)
	}
	defer archive.Close()
	_, err = io.Copy(to, archive)
	return err
}
