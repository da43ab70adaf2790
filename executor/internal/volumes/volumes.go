// Package volumes makes, lists and removes named volumes. A user's is a folder of
// theirs. An owner, here, is nil for an admin, whose volumes are the engine's.
package volumes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/volume"
	"github.com/docker/docker/client"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/berth/berth/executor/internal/catalog"
	"github.com/berth/berth/executor/internal/engine"
	"github.com/berth/berth/executor/internal/rundir"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/clock"
)

const maxVolumes = 1000

// A Store is the volumes of one work folder and its engine.
type Store struct {
	Root   rundir.Root
	Engine *engine.Client
}

// folderOf holds a user's volumes. It is theirs, so root must follow no link in it.
func folderOf(root rundir.Root, owner messages.Identity) (string, error) {
	folder := root.Beside("volumes", strconv.Itoa(int(owner.UID)))
	if err := os.MkdirAll(filepath.Dir(folder), 0o711); err != nil {
		return "", err
	}
	return folder, rundir.MakeOwned(folder, owner)
}

func (s Store) catalog() catalog.Catalog { return catalog.Catalog(s.Root.Beside("volume-labels")) }

// Create leaves a volume that exists as it is.
func (s Store) Create(ctx context.Context, owner *messages.Identity, name string, labels map[string]string) error {
	if err := catalog.CheckName(name); err != nil {
		return err
	}
	if owner == nil {
		return s.Engine.Call(ctx, func(api *client.Client) error {
			_, err := api.VolumeCreate(ctx, volume.CreateOptions{Name: name, Labels: labels})
			return err
		})
	}
	folder, names, err := s.names(*owner)
	if err != nil || slices.Contains(names, name) {
		return err
	}
	// The owner can delete a folder themselves, which leaves its labels.
	labelled, err := s.catalog().Names(owner.UID)
	for _, gone := range labelled {
		if _, missing := os.Lstat(filepath.Join(folder, gone)); errors.Is(missing, fs.ErrNotExist) {
			err = errors.Join(err, s.catalog().Delete(owner.UID, gone))
		}
	}
	if err != nil {
		return err
	}
	if len(names) >= maxVolumes {
		return fmt.Errorf("you have %d volumes, which is the limit; remove some with `berth volume rm`", maxVolumes)
	}
	if err := s.catalog().Put(owner.UID, name, labels); err != nil {
		return err
	}
	return makeFolder(filepath.Join(folder, name), *owner)
}

// makeFolder gives it away before it is in the owner's reach, where they could swap it for another file.
func makeFolder(path string, owner messages.Identity) error {
	made, err := os.MkdirTemp(filepath.Dir(filepath.Dir(path)), "new")
	if err != nil {
		return err
	}
	defer os.Remove(made)
	if err := errors.Join(os.Chmod(made, 0o755), rundir.MakeOwned(made, owner)); err != nil {
		return err
	}
	return os.Rename(made, path)
}

func (s Store) names(owner messages.Identity) (folder string, names []string, err error) {
	if folder, err = folderOf(s.Root, owner); err != nil {
		return "", nil, err
	}
	opened, err := os.Open(folder)
	if err != nil {
		return "", nil, err
	}
	defer opened.Close()
	if names, err = opened.Readdirnames(maxVolumes); errors.Is(err, io.EOF) {
		err = nil
	}
	return folder, names, err
}

// List is in the order of their names.
func (s Store) List(ctx context.Context, owner *messages.Identity) (all []*berthv1.Volume, err error) {
	if owner == nil {
		var listed volume.ListResponse
		listed, err = engine.Ask(ctx, s.Engine, func(api *client.Client) (volume.ListResponse, error) {
			return api.VolumeList(ctx, volume.ListOptions{})
		})
		for _, found := range listed.Volumes {
			created, _ := time.Parse(time.RFC3339, found.CreatedAt) // A plugin may give none.
			all = append(all, describe(found.Name, found.Mountpoint, catalog.Entry{Labels: found.Labels, CreatedAt: created}))
		}
	} else {
		var folder string
		var names []string
		folder, names, err = s.names(*owner)
		for _, name := range names {
			if entry, err := s.catalog().Get(owner.UID, name); !errors.Is(err, fs.ErrInvalid) { // One that a mount made has no entry.
				all = append(all, describe(name, filepath.Join(folder, name), entry))
			}
		}
	}
	slices.SortFunc(all, func(a, b *berthv1.Volume) int { return strings.Compare(a.GetName(), b.GetName()) })
	return all, err
}

func describe(name, path string, entry catalog.Entry) *berthv1.Volume {
	described := &berthv1.Volume{Name: name, Path: path, Labels: entry.Labels}
	if !entry.CreatedAt.IsZero() {
		described.CreatedAt = timestamppb.New(entry.CreatedAt)
	}
	return described
}

// removalLag is how long the container of a task with --rm may outlast it.
const removalLag = 3 * time.Second

// Remove deletes a volume's files, whichever of a container's ids made them.
func (s Store) Remove(ctx context.Context, owner *messages.Identity, name string) error {
	if err := catalog.CheckName(name); err != nil {
		return err
	}
	if owner == nil {
		return s.Engine.Call(ctx, func(api *client.Client) error {
			for began := time.Now(); ; {
				err := api.VolumeRemove(ctx, name, false)
				if !errdefs.IsConflict(err) || time.Since(began) > removalLag || !clock.Sleep(ctx, removalLag/50) {
					return err
				}
			}
		})
	}
	folder, err := folderOf(s.Root, *owner)
	if err != nil {
		return err
	}
	if _, err := os.Lstat(filepath.Join(folder, name)); errors.Is(err, fs.ErrNotExist) {
		return catalog.Errorf(fs.ErrNotExist, "you have no volume %s; see `berth volume ls`", name)
	}
	if err := os.RemoveAll(filepath.Join(folder, name)); err != nil {
		return err
	}
	return s.catalog().Delete(owner.UID, name)
}
