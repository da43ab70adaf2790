package images

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/client"
	"github.com/google/renameio/v2"

	"github.com/berth/berth/executor/internal/catalog"
	"github.com/berth/berth/executor/internal/rootfs"
)

const scanLimit = 30 * time.Minute

// Scan reads all of an image's files the first time that a user needs it,
// calling slow first. After that the result is on disk.
func (s *Store) Scan(ctx context.Context, imageID string, slow func()) (*rootfs.Scan, error) {
	file, scan := s.scanFile(imageID), new(rootfs.Scan)
	// Not JSON, which would change a name that isn't UTF-8.
	if kept, err := os.ReadFile(file); err == nil && gob.NewDecoder(bytes.NewReader(kept)).Decode(scan) == nil {
		return scan, nil
	}
	slow()
	// One scan serves all who ask meanwhile, and is finished even if they leave.
	done := s.scans.DoChan(imageID, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), scanLimit)
		defer cancel()
		var scan *rootfs.Scan
		err := s.engine.WithFiles(ctx, imageID, func(api *client.Client, id string) error {
			files, err := api.ContainerExport(ctx, id)
			if err != nil {
				return err
			}
			defer files.Close()
			if scan, err = rootfs.Read(files); err != nil {
				return catalog.Errorf(errors.Join(err, errdefs.ErrInvalidArgument), "%v", err)
			}
			return nil
		})
		var encoded bytes.Buffer
		if err == nil && gob.NewEncoder(&encoded).Encode(scan) == nil && os.MkdirAll(s.folder, 0o700) == nil {
			_ = renameio.WriteFile(file, encoded.Bytes(), 0o600) // It only saves time.
		}
		return scan, err
	})
	select {
	case result := <-done:
		return result.Val.(*rootfs.Scan), result.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *Store) scanFile(imageID string) string {
	return filepath.Join(s.folder, strings.TrimPrefix(imageID, idPrefix)+".v1")
}

// LoaderCache is where the driver may keep a copy of the image's own.
func (s *Store) LoaderCache(imageID string) string { return s.scanFile(imageID) + ".ld.so.cache" }

func (s *Store) checkForUser(ctx context.Context, request Request, imageID string, say func(line string)) error {
	if request.Owner == nil {
		return nil
	}
	release := func() {}
	_, err := s.Scan(ctx, imageID, func() {
		say("checking " + request.Image)
		release = s.holdMeanwhile(imageID) // It can take minutes, in which the owner may rebuild.
	})
	if release(); err != nil {
		return fmt.Errorf("cannot use %s: %w", request.Image, err)
	}
	return nil
}
