package client

import (
	"context"
	"errors"
	"io"
	"maps"

	"connectrpc.com/connect"

	"github.com/berth/berth/messages/berthv1"
)

// uploadBytes is well under the daemon's limit on a message.
const uploadBytes = 256 << 10

// BuildOptions say how to build an image.
type BuildOptions struct {
	Tags []string
	// Dockerfile is its path among the files, if that is not "Dockerfile".
	Dockerfile string
	Args       map[string]string
	NoCache    bool
	// Target is the stage to build, if not the last.
	Target string
	// Platform, if set, must be the node's own.
	Platform string
	// Secrets are for RUN --mount=type=secret, by id.
	Secrets map[string][]byte
}

// Build makes an image from a tar archive of a folder, and returns its id. The
// steps' output goes to output. Unless the caller is an admin, the tags are theirs alone.
func (c *Client) Build(ctx context.Context, files io.Reader, options BuildOptions, output io.Writer) (id string, err error) {
	logins, err := allRegistryAuth()
	if err != nil {
		return "", err
	}
	args, err := dockerProxies()
	if err != nil {
		return "", err
	}
	maps.Copy(args, options.Args)
	first := &berthv1.BuildImageRequest{
		Tags: options.Tags, Dockerfile: options.Dockerfile, BuildArgs: args, NoCache: options.NoCache, RegistryAuth: logins,
		Target: options.Target, Platform: options.Platform, Secrets: options.Secrets,
	}
	err = upload(ctx, c.rpc.BuildImage, first, files,
		func(data []byte) *berthv1.BuildImageRequest { return &berthv1.BuildImageRequest{Data: data} },
		func(response *berthv1.BuildImageResponse) error {
			id = response.GetImageId()
			_, err := output.Write(response.GetOutput())
			return err
		})
	return id, c.explain(err)
}

// Load adds the images in what `docker save` wrote, gzipped or not. Unless the
// caller is an admin, their tags are the caller's alone.
func (c *Client) Load(ctx context.Context, saved io.Reader) (images []*berthv1.Image, err error) {
	err = upload(ctx, c.rpc.LoadImage, &berthv1.LoadImageRequest{}, saved,
		func(data []byte) *berthv1.LoadImageRequest { return &berthv1.LoadImageRequest{Data: data} },
		func(response *berthv1.LoadImageResponse) error {
			images = append(images, response.GetImage())
			return nil
		})
	return images, c.explain(err)
}

// Images lists the caller's own tags and the node's, newest first.
func (c *Client) Images(ctx context.Context) ([]*berthv1.Image, error) {
	response, err := ask(ctx, c, c.rpc.ListImages, &berthv1.ListImagesRequest{})
	return response.GetImages(), err
}

// RemoveImage removes one of the caller's tags, or all of them on the image with that id.
func (c *Client) RemoveImage(ctx context.Context, image string) error {
	_, err := c.rpc.RemoveImage(ctx, &berthv1.RemoveImageRequest{Image: image})
	return c.explain(err)
}

// upload is converse with the contents of from. If that fails, the call is
// broken off, so that the daemon can't take a part for the whole.
func upload[Request, Response any](
	ctx context.Context, open func(context.Context) (*connect.BidiStreamForClientSimple[Request, Response], error),
	first *Request, from io.Reader, wrap func([]byte) *Request, handle func(*Response) error,
) error {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	pieces := make(chan []byte)
	go func() {
		for {
			piece := make([]byte, uploadBytes)
			n, err := from.Read(piece)
			select {
			case pieces <- piece[:n]:
			case <-ctx.Done():
				return
			}
			if errors.Is(err, io.EOF) {
				close(pieces)
				return
			}
			if err != nil {
				abort(callbackError{err})
				return
			}
		}
	}()
	err := converse(ctx, open, first, func(ctx context.Context) *Request {
		select {
		case piece, more := <-pieces:
			if more {
				return wrap(piece)
			}
		case <-ctx.Done():
		}
		return nil
	}, handle)
	if unread, failed := errors.AsType[callbackError](context.Cause(ctx)); failed {
		return unread
	}
	return err
}
