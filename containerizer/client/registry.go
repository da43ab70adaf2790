package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/berth/berth/messages/berthv1"
)

// Pull has the node fetch an image with the caller's login, and returns its id. platform may be empty.
func (c *Client) Pull(ctx context.Context, image, platform string, progress func(line string)) (id string, err error) {
	auth, err := registryAuth(image)
	if err != nil {
		return "", err
	}
	request := &berthv1.PullImageRequest{Image: image, Platform: platform, RegistryAuth: auth}
	err = receive(ctx, c.rpc.PullImage, request, func(response *berthv1.PullImageResponse) error {
		if id = response.GetImageId(); id == "" {
			progress(response.GetProgress())
		}
		return nil
	})
	return id, c.explain(err)
}

// Tag gives an image a further name, of the caller's own.
func (c *Client) Tag(ctx context.Context, image, tag string) error {
	_, err := ask(ctx, c, c.rpc.TagImage, &berthv1.TagImageRequest{Image: image, Tag: tag})
	return err
}

// Save writes an archive of images, which Load and `docker load` take.
func (c *Client) Save(ctx context.Context, images []string, archive io.Writer) error {
	return c.explain(receive(ctx, c.rpc.SaveImage, &berthv1.SaveImageRequest{Images: images}, writeTo[*berthv1.SaveImageResponse](archive)))
}

// Push sends an image to the registry in its name, and returns its digest there. This process
// does it, by way of a temporary file: the engine could push only a tag of the whole node's.
func (c *Client) Push(ctx context.Context, image string) (digest string, err error) {
	tag, err := name.NewTag(image)
	if err != nil {
		return "", fmt.Errorf("cannot push %.300q: %w; name it [REGISTRY/]NAME[:TAG] with `berth tag`", image, err)
	}
	login, err := loginFor(image)
	if err != nil {
		return "", err
	}
	file, err := os.CreateTemp("", "berth-push")
	if err != nil {
		return "", err
	}
	defer file.Close()
	if err := errors.Join(os.Remove(file.Name()), c.Save(ctx, []string{image}, file)); err != nil {
		return "", err
	}
	saved, err := tarball.Image(func() (io.ReadCloser, error) { return seekCloser{io.NewSectionReader(file, 0, math.MaxInt64)}, nil }, nil)
	if err != nil {
		return "", err
	}
	auth := authn.FromConfig(authn.AuthConfig{Username: login.Username, Password: login.Password, IdentityToken: login.IdentityToken, RegistryToken: login.RegistryToken})
	if encodeLogin(login) == "" {
		auth = authn.Anonymous
	}
	if err := remote.Write(tag, saved, remote.WithContext(ctx), remote.WithAuth(auth)); err != nil {
		return "", fmt.Errorf("cannot push %s: %w; check the image's name, and your `docker login`", image, err)
	}
	hash, err := saved.Digest()
	return hash.String(), err
}

// A seekCloser lets a tar reader skip the layers that it does not want.
type seekCloser struct{ io.ReadSeeker }

func (seekCloser) Close() error { return nil }
