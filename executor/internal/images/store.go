// Package images gets the engine's images, names them for each user, and keeps
// them while tasks need them. An owner, here, is nil for an admin, whose tags are the node's.
package images

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/client"
	"golang.org/x/sync/singleflight"

	"github.com/berth/berth/executor/internal/catalog"
	"github.com/berth/berth/executor/internal/engine"
	"github.com/berth/berth/messages"
)

// A Store is the images of one engine.
type Store struct {
	// StallLimit is how long a pull may be silent, as it can be while a large layer is unpacked.
	StallLimit time.Duration
	// MaxLayers bounds a commit's. It leaves room for builds on top, under the engine's limit of 125.
	MaxLayers int

	engine *engine.Session
	// folder keeps what has been read of each image's files.
	folder string
	scans  singleflight.Group
	pulls  pulls
	holds  holds
	// pullable has the registries' recent answers to CheckPin, by key.
	pullable sync.Map
	// shown has what Describe has found in the last second, by sighting.
	shown sync.Map
	// contents has the content of each image that has been listed, by id.
	contents sync.Map
}

// New makes no file.
func New(session *engine.Session, folder string) *Store {
	return &Store{
		StallLimit: 5 * time.Minute, MaxLayers: 100, engine: session, folder: folder, pulls: pulls{active: map[key]*pull{}},
		holds: holds{wanted: map[string]time.Time{}, inUse: map[string]int{}, present: map[string]bool{}, untagged: map[string]bool{}},
	}
}

// lookUp is inspect for an image that need not exist. Its ID is then empty.
func (s *Store) lookUp(ctx context.Context, namespace Namespace, name string) (messages.Image, error) {
	found, err := s.inspect(ctx, namespace, name)
	if errors.Is(err, fs.ErrNotExist) {
		return messages.Image{}, nil
	} else if err != nil {
		return messages.Image{}, err
	}
	return pinned(name, found), nil
}

func pinned(name string, found image.InspectResponse) messages.Image {
	set := slices.DeleteFunc(slices.Clone(found.Config.Env), func(pair string) bool { return !strings.Contains(pair, "=") })
	return messages.Image{ID: found.ID, Env: set, Init: messages.IsInit(found.Config.Entrypoint), Digest: digestIn(name, found.RepoDigests)}
}

// inspect finds an image that the engine already has: in the namespace, or else
// among the node's. Not even an id names one that only other users have.
func (s *Store) inspect(ctx context.Context, namespace Namespace, name string) (none image.InspectResponse, err error) {
	ctx, cancel := context.WithTimeout(ctx, lookupLimit)
	defer cancel()
	// The name goes into a URL's path, where ".." or "?" would ask for something else.
	parsed, err := reference.ParseAnyReference(name)
	if err != nil {
		return none, err
	}
	names := []string{name}
	if _, named := parsed.(reference.Named); named && namespace.private() {
		own, err := namespace.Tag(name)
		if err != nil {
			return none, err
		}
		names = []string{own, name}
	}
	visible := func(tag string) bool {
		_, _, visible := namespace.name(tag)
		return visible && isTag(tag)
	}
	for _, candidate := range names {
		switch found, err := s.engine.InspectImage(ctx, candidate); {
		case errdefs.IsNotFound(err):
		case err != nil, !namespace.private(), slices.ContainsFunc(found.RepoTags, visible):
			return found, err
		}
	}
	return none, catalog.Errorf(fs.ErrNotExist, "there is no image %.300q; see `berth images`", name)
}

// list gives the images whose names match, or all, newest first.
func (s *Store) list(ctx context.Context, match ...filters.KeyValuePair) (listed []image.Summary, err error) {
	err = s.engine.Call(ctx, func(api *client.Client) (err error) {
		listed, err = api.ImageList(ctx, image.ListOptions{Filters: filters.NewArgs(match...)})
		return err
	})
	slices.SortFunc(listed, func(a, b image.Summary) int {
		return cmp.Or(cmp.Compare(b.Created, a.Created), cmp.Compare(a.ID, b.ID))
	})
	return listed, err
}

// Sizes gives the bytes of each user's own images, by uid. A layer counts for each image that has it.
func (s *Store) Sizes(ctx context.Context) (map[uint32]int64, error) {
	listed, err := s.list(ctx)
	sizes := map[uint32]int64{}
	for _, found := range listed {
		counted := map[uint32]bool{}
		for _, tag := range found.RepoTags {
			var uid uint32
			if _, err := fmt.Sscanf(tag, privateDomain+"/u%d/", &uid); err == nil && !counted[uid] {
				sizes[uid], counted[uid] = sizes[uid]+found.Size, true
			}
		}
	}
	return sizes, err
}

// Import makes an image from a tar archive of its files, with no registry.
func (s *Store) Import(ctx context.Context, name string, archive io.Reader) (messages.Image, error) {
	err := s.stream(ctx, func(progress) {}, func(api *client.Client) (io.ReadCloser, error) {
		return api.ImageImport(ctx, image.ImportSource{Source: archive, SourceName: "-"}, name, image.ImportOptions{})
	})
	if err != nil {
		return messages.Image{}, err
	}
	return s.Resolve(ctx, Request{Image: name, Policy: "never"}, func(string) {})
}

// Load passes the engine an archive as `docker save` writes it, tags and all.
func (s *Store) Load(ctx context.Context, archive io.Reader) error {
	return s.stream(ctx, func(progress) {}, func(api *client.Client) (io.ReadCloser, error) {
		response, err := api.ImageLoad(ctx, archive, client.ImageLoadWithQuiet(true))
		return response.Body, err
	})
}

// Remove takes the engine's own name for an image, and succeeds if there is no such one.
func (s *Store) Remove(ctx context.Context, name string) error { return s.remove(ctx, name, false) }

func (s *Store) remove(ctx context.Context, name string, force bool) error {
	return ignoreMissing(s.engine.Call(ctx, func(api *client.Client) error {
		_, err := api.ImageRemove(ctx, name, image.RemoveOptions{Force: force, PruneChildren: true})
		return err
	}))
}

func ignoreMissing(err error) error {
	// The classic store has only words for an image that another call deleted first.
	if errdefs.IsNotFound(err) || err != nil && strings.Contains(err.Error(), "unrecognized image ID") {
		return nil
	}
	return err
}

// isTag is false for what engines list among an image's tags when it has none, and for a hold's.
func isTag(listed string) bool {
	return !strings.ContainsAny(listed, "@<") && !strings.HasPrefix(listed, holdTagPrefix)
}

// digestIn picks the NAME@DIGEST that is in name's repository, or returns "".
func digestIn(name string, digests []string) string {
	if named, notName := reference.ParseNormalizedNamed(name); notName == nil {
		for _, digest := range digests {
			if strings.HasPrefix(digest, reference.FamiliarName(named)+"@") {
				return digest
			}
		}
	}
	return ""
}
