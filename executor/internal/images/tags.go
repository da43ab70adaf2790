package images

import (
	"cmp"
	"context"
	"encoding/json"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/client"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/berth/berth/executor/internal/catalog"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// Tag gives an image a name in a namespace.
func (s *Store) Tag(ctx context.Context, namespace Namespace, id, name string) error {
	tag, err := namespace.Tag(name)
	if err != nil {
		return err
	}
	if err := s.engine.Call(ctx, func(api *client.Client) error { return api.ImageTag(ctx, id, tag) }); err != nil || !namespace.private() {
		return err
	}
	if tagged, err := s.engine.InspectImage(ctx, tag); err == nil {
		_ = s.noteTag(tagged.ID, tag) // On a full disk, the tag alone says whose it is.
	}
	return nil
}

// List has an entry for each of the owner's own tags and of the node's, newest first.
func (s *Store) List(ctx context.Context, owner *messages.Identity) (tags []*berthv1.Image, err error) {
	listed, err := s.list(ctx)
	for _, found := range listed {
		for _, tag := range found.RepoTags {
			if name, own, visible := NamespaceOf(owner).name(tag); visible && isTag(tag) {
				tags = append(tags, &berthv1.Image{
					Name: name, Id: found.ID, SizeBytes: found.Size, CreatedAt: timestamppb.New(time.Unix(found.Created, 0)), Own: own,
					Labels: found.Labels,
				})
			}
		}
	}
	slices.SortFunc(tags, func(a, b *berthv1.Image) int {
		return cmp.Or(b.GetCreatedAt().AsTime().Compare(a.GetCreatedAt().AsTime()), strings.Compare(a.GetName(), b.GetName()))
	})
	return tags, err
}

// A sighting is an image that a name has meant in a namespace.
type sighting struct {
	namespace Namespace
	name, id  string
}

// Describe fails with fs.ErrNotExist unless the owner can see such an image.
func (s *Store) Describe(ctx context.Context, owner *messages.Identity, name string) (*berthv1.GetImageResponse, error) {
	inspected, err := s.inspect(ctx, NamespaceOf(owner), name)
	if err != nil {
		return nil, err
	}
	seen, pin := sighting{NamespaceOf(owner), name, inspected.ID}, pinned(name, inspected)
	s.shown.Store(seen, &pin)
	time.AfterFunc(time.Second, func() { s.shown.CompareAndDelete(seen, &pin) })
	config, _ := json.Marshal(inspected.Config)               // It is plain data.
	created, _ := time.Parse(time.RFC3339, inspected.Created) // An image need not say.
	found := &berthv1.GetImageResponse{
		Image:  &berthv1.Image{Id: inspected.ID, SizeBytes: inspected.Size, CreatedAt: timestamppb.New(created), Labels: inspected.Config.Labels},
		Config: string(config), Architecture: inspected.Architecture, Layers: inspected.RootFS.Layers,
	}
	for _, tag := range inspected.RepoTags {
		if name, own, visible := NamespaceOf(owner).name(tag); visible && isTag(tag) {
			found.Names, found.Image.Own = append(found.Names, name), found.Image.GetOwn() || own
		}
	}
	return found, nil
}

// Untag removes one of the owner's tags, or all that they have on the image with
// that id. Its error matches fs.ErrNotExist or fs.ErrPermission if there is none.
func (s *Store) Untag(ctx context.Context, owner *messages.Identity, name string) error {
	namespace := NamespaceOf(owner)
	found, err := s.inspect(ctx, namespace, name)
	if err != nil {
		return err
	}
	tags := slices.DeleteFunc(found.RepoTags, func(tag string) bool { return !isTag(tag) || !strings.HasPrefix(tag, namespace.prefix) })
	if tag, _ := namespace.Tag(name); slices.Contains(tags, tag) {
		tags = []string{tag}
	} else if !strings.HasPrefix(strings.TrimPrefix(found.ID, idPrefix), strings.TrimPrefix(name, idPrefix)) || len(tags) == 0 {
		return catalog.Errorf(fs.ErrPermission, "%.300q is not a tag of yours; only an admin can remove the node's", name)
	}
	if err := s.spare(ctx, found.ID); err != nil {
		return err
	}
	for _, tag := range tags {
		// Forced, or the container of a task that has ended would keep the tag.
		if err := s.remove(ctx, tag, true); err != nil {
			return err
		}
	}
	s.removeIfUntagged(ctx, found.ID)
	return nil
}

// removeIfUntagged is for an image that has lost a tag. A hold, or the name by
// digest that a user's pull leaves, may have kept the engine from removing it then.
func (s *Store) removeIfUntagged(ctx context.Context, id string) {
	left, err := s.engine.InspectImage(ctx, id)
	if errdefs.IsNotFound(err) || err == nil && !slices.ContainsFunc(left.RepoTags, isTag) && s.Remove(ctx, id) == nil {
		_, _, _ = os.Remove(s.scanFile(id)), os.Remove(s.LoaderCache(id)), os.Remove(s.tagsFile(id)) // There may be none.
	}
}
