package images

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/containerd/errdefs"

	"github.com/berth/berth/executor/internal/catalog"
	"github.com/berth/berth/messages"
)

const (
	registryPatience = 5 * time.Second
	// An answer is kept, so that a run of submissions asks once. An image may soon be pushed.
	keepPullable, keepUnpullable = time.Hour, 30 * time.Second
)

// PinLocal pins the image that the owner has here under that name. The pin is zero if there is none.
func (s *Store) PinLocal(ctx context.Context, request Request) (messages.ImagePin, error) {
	image, err := s.lookUp(ctx, NamespaceOf(request.Owner), request.Image)
	pin := messages.ImagePin{ID: image.ID, Digest: image.Digest}
	if pin.ID != "" {
		pin.Content, err = s.contentOf(ctx, pin.ID)
	}
	return pin, err
}

// PinRemote pins the image that the registry has under that name, and pulls nothing.
func (s *Store) PinRemote(ctx context.Context, request Request) (messages.ImagePin, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupLimit)
	defer cancel()
	digest, err := s.remoteDigest(ctx, request.key())
	if err != nil {
		return messages.ImagePin{}, fmt.Errorf("cannot pull %s: %w; check the image's name, and your `docker login`", request.Image, err)
	}
	return messages.ImagePin{Digest: digest}, nil
}

// CheckPin takes the digest from a pin that can't be pulled. The containerd store, on which
// an image's digest is its id, gives one to what was built too, so only the registry can tell.
func (s *Store) CheckPin(ctx context.Context, request Request, pin messages.ImagePin) messages.ImagePin {
	if !strings.HasSuffix(pin.Digest, "@"+pin.ID) {
		return pin
	}
	asked := key{name: pin.Digest, auth: request.Auth, namespace: NamespaceOf(request.Owner)}
	pullable, known := s.pullable.Load(asked)
	if !known {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), registryPatience)
		defer cancel()
		_, err := s.remoteDigest(ctx, asked)
		kept := keepPullable
		if pullable = err == nil; err != nil {
			kept = keepUnpullable
		}
		s.pullable.Store(asked, pullable)
		time.AfterFunc(kept, func() { s.pullable.Delete(asked) })
	}
	if !pullable.(bool) {
		pin.Digest = ""
	}
	return pin
}

// PullPinned is Pull for a name that some node has pinned. An id was pinned from an image
// of the owner's, so it needs no tag here, and may have lost it to a rebuild. A digest
// gives no right to the image, which is pulled with the owner's login.
func (s *Store) PullPinned(ctx context.Context, request Request, pin messages.ImagePin, say func(line string)) (messages.Image, error) {
	namespace, exact := NamespaceOf(request.Owner), request
	if pin.ID != "" {
		switch image, err := s.lookUpPin(ctx, pin); {
		case err != nil:
			return messages.Image{}, err
		case image.ID != "":
			image.Digest = pin.Digest
			return image, s.checkForUser(ctx, request, image.ID, say)
		case pin.Digest == "":
			return messages.Image{}, catalog.Errorf(errdefs.ErrNotFound, "it does not have %s, which can't be pulled; push the image to a registry, or `berth load` it there", request.Image)
		}
	}
	exact.Image, exact.Policy = pin.Digest, "missing"
	image, err := s.Pull(ctx, exact, say)
	if err != nil {
		return image, err
	}
	// The name is given as a pull by name would have given it.
	named, err := s.lookUp(ctx, namespace, request.Image)
	if err != nil || named.ID != "" && request.Policy != "always" || strings.Contains(request.Image, "@") {
		return image, err
	}
	return image, s.Tag(ctx, namespace, image.ID, request.Image)
}

// Lasting reports whether an error of PullPinned's would only come again. One of the network or of a busy registry may pass.
func Lasting(err error) bool {
	return errdefs.IsNotFound(err) || errdefs.IsUnauthorized(err) || errdefs.IsPermissionDenied(err) || errdefs.IsInvalidArgument(err)
}

// AwaitEngine returns when the engine is there, with the settings that it was opened with.
func (s *Store) AwaitEngine(ctx context.Context, say func(line string)) error {
	for obstacle := s.engine.Check(ctx); obstacle != nil; obstacle = s.engine.Check(ctx) {
		say(obstacle.Error())
		if err := pause(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Restore pulls a task's image again, by its digest, if it was removed despite its hold.
func (s *Store) Restore(ctx context.Context, request Request, image messages.Image, say func(line string)) error {
	_, err := s.Resolve(ctx, Request{Image: image.ID, Policy: "never"}, say)
	if errors.Is(err, errAbsent) {
		if err = s.pullAgain(ctx, request, image, say); err != nil {
			return fmt.Errorf("the task's image, %s (%.19s), was removed from the Docker engine: %w", request.Image, image.ID, err)
		}
	}
	return err
}

func (s *Store) pullAgain(ctx context.Context, request Request, image messages.Image, say func(line string)) error {
	switch {
	case image.Digest == "":
		return errors.New("it came from no registry; build or load it again, and submit the task again")
	case request.Policy == "never":
		return errors.New("--pull is never; get the image again, and submit the task again")
	}
	request.Image, request.Policy = image.Digest, "missing"
	pulled, err := s.Pull(ctx, request, say)
	if err == nil && pulled.ID != image.ID {
		return errors.New("it has another id now, as after a change of the engine's image store; submit the task again")
	}
	return err
}
