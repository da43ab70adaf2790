package inject

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/berth/berth/messages"
)

// native mounts the host's driver at /usr/local/nvidia. The folder is a frame of
// links and empty files, and each of the driver's files is mounted over its
// place. So nothing is copied, the work folder may be noexec, and a running
// task keeps its files when an upgrade deletes them from the host.
type native struct{ root, workDir string }

func (native) String() string { return "native" }

func (n native) inject(_ context.Context, request Request, equipment *messages.Equipment) error {
	// Looking afresh takes milliseconds, and is never out of date.
	driver, err := findDriver(n.root, request.Inventory.DriverVersion)
	if err != nil {
		return err
	}
	frame, err := n.buildFrame(driver)
	if err != nil {
		return fmt.Errorf("laying out the driver's files: %w", err)
	}
	mounts := []messages.DriverMount{{Source: frame, Target: driverHome}}
	for _, name := range slices.Sorted(maps.Keys(driver.files)) {
		mounts = append(mounts, messages.DriverMount{Source: driver.files[name], Target: filepath.Join(driverHome, name)})
	}
	equipment.DriverMounts = slices.Concat(mounts, driver.extras)
	addSearchPaths(equipment, request.Env)
	return nil
}

// buildFrame names the folder after its contents and only ever adds to it, so
// concurrent launches agree, and one that a crash cut short is finished.
func (n native) buildFrame(driver driver) (string, error) {
	contents := sha256.Sum256(fmt.Append(nil, slices.Sorted(maps.Keys(driver.files)), driver.links))
	frame := filepath.Join(n.workDir, "driver", fmt.Sprintf("%s-%x", driver.version, contents[:4]))
	for _, folder := range []string{frame, frame + "/bin", frame + "/lib64"} {
		if err := os.MkdirAll(folder, 0o755); err != nil {
			return "", err
		}
		// Whatever the daemon's umask, a task may run as any user.
		if err := os.Chmod(folder, 0o755); err != nil {
			return "", err
		}
	}
	for name := range driver.files {
		place, err := os.OpenFile(filepath.Join(frame, name), os.O_RDONLY|os.O_CREATE, 0o644)
		if err != nil {
			return "", err
		}
		place.Close()
	}
	for name, target := range driver.links {
		if err := os.Symlink(target, filepath.Join(frame, name)); err != nil && !errors.Is(err, fs.ErrExist) {
			return "", err
		}
	}
	return frame, nil
}
