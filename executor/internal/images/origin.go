package images

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/distribution/reference"

	"github.com/berth/berth/executor/internal/catalog"
)

// The engine does not download what it has. So a registry of a user's own could
// hand them another's image by naming its id, without having a byte of it.

var errOthers = catalog.Errorf(errdefs.ErrPermissionDenied, "another user has that image here, and not from that registry; ask them to `berth tag` it with this name")

func (s *Store) tagsFile(imageID string) string { return s.scanFile(imageID) + ".tags" }

// noteTag records a user's tag, so that the image stays theirs when a rebuild takes that.
func (s *Store) noteTag(imageID, tag string) error {
	if slices.Contains(s.notedTags(imageID), tag) {
		return nil
	}
	if err := os.MkdirAll(s.folder, 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(s.tagsFile(imageID), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, tag)
	return errors.Join(err, file.Close())
}

func (s *Store) notedTags(imageID string) []string {
	text, _ := os.ReadFile(s.tagsFile(imageID)) // Most images have none.
	return strings.Fields(string(text))
}

// checkOrigin fails if a user has pulled, as source, an image that is only other users',
// unless one of them named it after that registry, or had it from one that is open to all.
func (s *Store) checkOrigin(ctx context.Context, namespace Namespace, source string) error {
	pulled, err := s.engine.InspectImage(ctx, source)
	if err != nil {
		return err
	}
	tags, digests, err := s.namesOfContent(ctx, pulled.ID)
	if err != nil || len(tags) == 0 {
		return err
	}
	var registries []string
	for _, tag := range tags {
		if _, _, visible := namespace.name(tag); visible {
			return nil
		}
		if parts := strings.Split(tag, "/"); len(parts) > 3 {
			registries = append(registries, strings.Replace(parts[2], "__", ":", 1))
		}
	}
	trusted := func(name string) bool {
		named, err := reference.ParseNormalizedNamed(name)
		return err == nil && slices.Contains(registries, strings.ToLower(reference.Domain(named)))
	}
	if trusted(source) {
		return nil
	}
	for _, digest := range digests {
		if trusted(digest) {
			if _, err := s.remoteDigest(ctx, key{name: digest, namespace: namespace}); err == nil {
				return nil
			}
		}
	}
	if len(s.notedTags(pulled.ID)) == 0 {
		_ = s.Remove(ctx, source) // Or a new index would keep the content after its owner's has gone.
	}
	return errOthers
}

// namesOfContent lists the tags, past ones too, and the digests of all images that have
// the content of this one. On the containerd store, a new index gives an old image a new id.
func (s *Store) namesOfContent(ctx context.Context, id string) (tags, digests []string, err error) {
	content, err := s.contentOf(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	listed, err := s.list(ctx)
	if err != nil {
		return nil, nil, err
	}
	tags = s.notedTags(id) // The list lacks an untagged image that has children.
	for _, each := range listed {
		// One damaged image must not stop every pull.
		if other, _ := s.contentOf(ctx, each.ID); other == content {
			tags, digests = slices.Concat(tags, each.RepoTags, s.notedTags(each.ID)), append(digests, each.RepoDigests...)
		}
	}
	return slices.DeleteFunc(tags, func(tag string) bool { return !isTag(tag) }), digests, ctx.Err()
}
