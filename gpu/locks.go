package gpu

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/berth/berth/gpu/internal/hardware"
)

const (
	// lockWait covers a child of a killed daemon, which shares its locks from
	// fork until exec.
	lockWait  = 500 * time.Millisecond
	lockRetry = 20 * time.Millisecond
)

// locks keep other daemons on this host off our GPUs. The keys are UUIDs.
type locks map[string]*flock.Flock

func (l locks) take(ctx context.Context, uuid string) error {
	if l[uuid] != nil {
		return nil
	}
	if err := os.MkdirAll(hardware.LockDir, 0o755); err != nil {
		return fmt.Errorf("lock %s: %w", uuid, err)
	}
	ctx, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	lock := flock.New(filepath.Join(hardware.LockDir, url.PathEscape(uuid)))
	held, err := lock.TryLockContext(ctx, lockRetry)
	switch {
	case held:
		l[uuid] = lock
		return nil
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%s is managed by another berth daemon; stop it, or give each its own GPUs with --nvidia-gpu-devices", uuid)
	}
	return fmt.Errorf("lock %s: %w", uuid, err)
}

func (l locks) release() error {
	var errs []error
	for uuid, lock := range l {
		errs = append(errs, lock.Close())
		delete(l, uuid)
	}
	return errors.Join(errs...)
}
