package executor

import (
	"context"
	"fmt"
	"io"

	"github.com/berth/berth/executor/internal/engine"
	"github.com/berth/berth/messages"
)

// ImportImage makes an image from a tar archive of its files, with no registry.
func (r *Runtime) ImportImage(ctx context.Context, name string, archive io.Reader) (messages.Image, error) {
	if err := r.engine.Import(ctx, name, archive); err != nil {
		return messages.Image{}, err
	}
	image, found, err := r.engine.Image(ctx, engine.ShelfOf(nil), name)
	if err == nil && !found {
		err = fmt.Errorf("the engine imported %s, and does not have it", name)
	}
	return image, err
}

// RemoveImage removes an image that ImportImage made.
func (r *Runtime) RemoveImage(ctx context.Context, name string) error {
	return r.engine.RemoveImage(ctx, name)
}
