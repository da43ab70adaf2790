// Package build makes images for people whom the engine must not trust.
//
// Neither of the engine's builders can be told whose namespace a step runs in, or whose
// tags FROM means. So this package reads the Dockerfile with BuildKit's parser, runs each
// RUN itself, and leaves the classic builder only instructions that run nothing and name images by id.
package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/berth/berth/executor/internal/engine"
	"github.com/berth/berth/executor/internal/images"
	"github.com/berth/berth/executor/internal/networks"
	"github.com/berth/berth/executor/internal/subids"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

const (
	buildLimit = 6 * time.Hour
	maxBuilds  = 4
)

// A Builder builds and loads images. An owner is nil for an admin, whose tags are the node's.
type Builder struct {
	engine   *engine.Session
	ranges   *subids.Ranges
	images   *images.Store
	networks *networks.Store
	// work has a folder for each build that is under way.
	work        string
	cache       cache
	prepareStep PrepareStep
	// active holds a semaphore for each namespace's builds and loads.
	active sync.Map
}

// PrepareStep gives a RUN its cgroup.
type PrepareStep func(ctx context.Context, uid uint32) (edits messages.ContainerEdits, remove func(), err error)

// New takes the folder in which builds keep their files and their cache. It makes no file.
func New(e *engine.Session, store *images.Store, ranges *subids.Ranges, bridges *networks.Store, folder string, prepareStep PrepareStep) *Builder {
	return &Builder{
		engine: e, images: store, ranges: ranges, networks: bridges, prepareStep: prepareStep,
		work: filepath.Join(folder, "work"), cache: cache(filepath.Join(folder, "cache")),
	}
}

// RemoveInterrupted removes what an earlier daemon's builds left, secrets included.
func (b *Builder) RemoveInterrupted(ctx context.Context) error {
	return errors.Join(b.engine.RemoveScratch(ctx), os.RemoveAll(b.work))
}

// Build makes an image from a tar archive of a folder, and returns its id.
func (b *Builder) Build(ctx context.Context, owner *messages.Identity, request *berthv1.BuildImageRequest, archive io.Reader, output io.Writer) (string, error) {
	namespace, names := images.NamespaceOf(owner), request.GetTags()
	ctx, end, err := b.begin(ctx, namespace)
	if err != nil {
		return "", err
	}
	defer end()
	if err := messages.CheckPlatform(request.GetPlatform()); err != nil {
		return "", err
	}
	for _, name := range names {
		if _, err := namespace.Tag(name); err != nil {
			return "", err
		}
	}
	if err := cmp.Or(os.MkdirAll(b.work, 0o700), os.MkdirAll(string(b.cache), 0o700)); err != nil {
		return "", err
	}
	b.cache.expire()
	folder, err := os.MkdirTemp(b.work, "")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(folder)
	files := tree(filepath.Join(folder, "context"))
	dockerfile, err := readContext(archive, cmp.Or(request.GetDockerfile(), "Dockerfile"), files)
	if err != nil {
		return "", err
	}
	in := interpreter{backend: &job{b, owner, request, output, folder, map[string]bool{}}, request: request, files: files, folder: folder, output: output}
	id, err := in.do(ctx, dockerfile)
	if err != nil {
		return "", err
	}
	if len(names) == 0 {
		names = []string{untagged(id)}
	}
	for _, name := range names {
		if err := b.images.Tag(ctx, namespace, id, name); err != nil {
			return "", err
		}
	}
	return id, nil
}

// Load takes what `docker save` wrote, and makes the tags in it the owner's.
func (b *Builder) Load(ctx context.Context, owner *messages.Identity, saved io.Reader) ([]*berthv1.Image, error) {
	namespace := images.NamespaceOf(owner)
	ctx, end, err := b.begin(ctx, namespace)
	if err != nil {
		return nil, err
	}
	defer end()
	reader, writer := io.Pipe()
	loaded := make(chan error, 1)
	go func() {
		err := b.images.Load(ctx, reader)
		reader.Close()
		loaded <- err
	}()
	// An archive that is cut short has no manifest, so the engine makes nothing of it.
	tags, err := retag(writer, saved, namespace.Tag)
	writer.CloseWithError(err)
	if loadErr := <-loaded; err == nil || errors.Is(err, io.ErrClosedPipe) {
		err = loadErr
	}
	if err != nil {
		return nil, err
	}
	listed, err := b.images.List(ctx, owner)
	return slices.DeleteFunc(listed, func(image *berthv1.Image) bool {
		tag, _ := namespace.Tag(image.GetName())
		return owner != nil && !image.GetOwn() || !slices.Contains(tags, tag)
	}), err
}

// begin applies the limits on builds and loads.
func (b *Builder) begin(ctx context.Context, namespace images.Namespace) (limited context.Context, end func(), err error) {
	shared, _ := b.active.LoadOrStore(namespace, semaphore.NewWeighted(maxBuilds))
	turns := shared.(*semaphore.Weighted)
	if !turns.TryAcquire(1) {
		return nil, nil, fmt.Errorf("you have %d builds or loads under way, which is the limit; wait for one to end", maxBuilds)
	}
	limited, cancel := context.WithTimeoutCause(ctx, buildLimit, fmt.Errorf("it took more than %s, which is the limit", buildLimit))
	return limited, func() {
		cancel()
		turns.Release(1)
	}, nil
}
