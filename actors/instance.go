package actors

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/berth/berth/actors/internal/store"
)

// The id is kept outside the store too, so that the store's loss is noticed.
const instanceFile = "instance"

var instancePattern = regexp.MustCompile(`^[0-9a-f]{12}$`)

// Instance returns the id that marks a work folder's containers and cgroups as
// its own. A new folder gets a new id, which Start records.
func Instance(workDir string) (string, error) {
	text, err := os.ReadFile(filepath.Join(workDir, instanceFile))
	if id := strings.TrimSpace(string(text)); instancePattern.MatchString(id) {
		return id, nil
	}
	id, storeErr := store.Verify(workDir)
	switch {
	case !errors.Is(storeErr, fs.ErrNotExist):
		return id, storeErr
	case !errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("%s is unreadable and %s is missing; restore them, or use another --work-dir",
			filepath.Join(workDir, instanceFile), store.FileName)
	}
	var fresh [6]byte
	rand.Read(fresh[:])
	return hex.EncodeToString(fresh[:]), nil
}

func (n *Node) openStore(ctx context.Context) (*store.Store, error) {
	dir, instance := n.config.WorkDir, n.config.Instance
	stored, err := store.Verify(dir)
	missing := errors.Is(err, fs.ErrNotExist)
	switch {
	case missing:
		if err := n.refuseIfInUse(ctx); err != nil {
			return nil, err
		}
	case err != nil:
		return nil, err
	case stored != instance:
		return nil, fmt.Errorf("%s belongs to instance %s, but the work folder to %s; nothing was changed: put back this folder's own store",
			filepath.Join(dir, store.FileName), stored, instance)
	}

	// Written only if need be, so that the daemon starts on a full disk.
	path, text := filepath.Join(dir, instanceFile), instance+"\n"
	if old, _ := os.ReadFile(path); string(old) != text {
		if err := renameio.WriteFile(path, []byte(text), 0o644, renameio.WithTempDir(dir)); err != nil {
			return nil, fmt.Errorf("record the instance's id: %w", err)
		}
	} else if missing {
		n.config.Logger.Warn("the store is missing and no container is left; beginning an empty one", "folder", dir)
	}
	if missing {
		if err := store.Create(dir, instance); err != nil {
			return nil, err
		}
	}
	return store.Open(dir)
}

// refuseIfInUse keeps an empty store from making orphans of running tasks.
func (n *Node) refuseIfInUse(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	containers, err := n.executor.Containers(ctx)
	if err != nil || len(containers) == 0 {
		return err
	}
	return fmt.Errorf("%s is missing, but the engine has %d of its containers (docker ps -a --filter label=berth.instance=%s); "+
		"nothing was changed: restore the file, or remove those containers to begin afresh",
		filepath.Join(n.config.WorkDir, store.FileName), len(containers), n.config.Instance)
}
