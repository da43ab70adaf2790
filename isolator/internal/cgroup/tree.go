// Package cgroup keeps the cgroups that Docker makes its containers under, and
// the device filter on each. It hides which version of cgroups the host has,
// and whether they are made by hand or by systemd.
package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/containerd/cgroups/v3"
	"golang.org/x/sys/unix"

	"github.com/berth/berth/gpu"
	"github.com/berth/berth/messages/clock"
)

const mountPoint = "/sys/fs/cgroup"

// A Tree holds one daemon's cgroups, each known by a name with no dash. The
// name "outer/inner" is a cgroup nested in another, under that one's filter.
type Tree struct {
	kernel  kernel
	manager manager
	systemd bool
}

// A kernel is a version of cgroups. Its paths are relative to a hierarchy.
type kernel interface {
	// hierarchies lists the mounts, ending with the one that filters devices.
	hierarchies() []string
	restrict(path string, filter Filter) error
	// passDown opens nodes that the cgroup has just been granted to those below it.
	passDown(path string, nodes []gpu.Node) error
	populated(path string) (bool, error)
	// kill sends SIGKILL to the cgroup's processes and its descendants', once.
	kill(path string) error
}

// A manager is one of Docker's cgroup drivers: it names and owns the cgroups.
// The empty name stands for the instance's own cgroup, which holds the others.
type manager interface {
	// parent is the cgroup as Docker's CgroupParent takes it.
	parent(name string) string
	path(name string) string
	// name finds the last part of the name in a cgroup's folder.
	name(folder string) (string, bool)
	// acquire and release come before the folders are made and removed.
	acquire(ctx context.Context, name string) error
	release(ctx context.Context, name string) error
}

var rootPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$`)

// Open returns the tree of an instance, for an engine with the given cgroup
// driver. It makes nothing.
func Open(root, instance, driver string) (*Tree, error) {
	if !rootPattern.MatchString(root) {
		return nil, fmt.Errorf("--cgroups-root %q is not a cgroup's name: use up to 64 letters, digits and '_.-', starting with a letter or digit", root)
	}
	var other manager
	var tree Tree
	byHand, bySystemd := cgroupfs{base: filepath.Join("/", root, instance)}, systemd{root: root, instance: instance}
	switch driver {
	case "cgroupfs":
		tree.manager, other = byHand, bySystemd
	case "systemd":
		if strings.Contains(root, "-") {
			return nil, fmt.Errorf("--cgroups-root %q has a dash, which systemd reads as a level of slices: use %q", root, strings.ReplaceAll(root, "-", "_"))
		}
		tree.manager, other, tree.systemd = bySystemd, byHand, true
	default:
		return nil, fmt.Errorf("the engine's cgroup driver is %q, so tasks can't be isolated: run Docker as root, with the systemd or cgroupfs driver", driver)
	}
	var err error
	if tree.kernel, err = openKernel(); err != nil {
		return nil, err
	}
	if former := (&Tree{kernel: tree.kernel, manager: other}); former.Exists("") {
		tree.manager = switched{tree.manager, former}
	}
	return &tree, nil
}

func openKernel() (kernel, error) {
	if cgroups.Mode() == cgroups.Unified {
		return v2{}, nil
	}
	return openV1()
}

// Unified reports whether the host has cgroup v2.
func (t *Tree) Unified() bool {
	_, is := t.kernel.(v2)
	return is
}

// Systemd reports whether the cgroups are systemd's slices.
func (t *Tree) Systemd() bool { return t.systemd }

// Parent is the cgroup as Docker's CgroupParent takes it.
func (t *Tree) Parent(name string) string {
	return t.manager.parent(name)
}

// Folder is the cgroup's folder in the hierarchy that filters devices.
func (t *Tree) Folder(name string) string {
	hierarchies := t.kernel.hierarchies()
	return filepath.Join(hierarchies[len(hierarchies)-1], t.manager.path(name))
}

// Exists reports whether the cgroup has been made.
func (t *Tree) Exists(name string) bool {
	_, err := os.Stat(t.Folder(name))
	return err == nil
}

// Create makes the cgroup, unless it exists.
func (t *Tree) Create(ctx context.Context, name string) error {
	if t.Exists(name) {
		return nil
	}
	if err := t.manager.acquire(ctx, name); err != nil {
		return err
	}
	if strings.Contains(name, "/") {
		// Never the outer one too, which would have no filter.
		if err := os.Mkdir(t.Folder(name), 0o755); !errors.Is(err, fs.ErrExist) {
			return err
		}
		return nil
	}
	err := os.MkdirAll(t.Folder(name), 0o755)
	if errors.Is(err, fs.ErrNotExist) {
		// Another daemon removed the shared root as it stopped.
		err = os.MkdirAll(t.Folder(name), 0o755)
	}
	return err
}

// Restrict replaces the cgroup's filter. A device that both the old and the
// new filter grant is open throughout, and one that neither grants never is.
func (t *Tree) Restrict(name string, filter Filter) error {
	return t.kernel.restrict(t.manager.path(name), filter)
}

// PassDown opens nodes that the cgroup's filter grants to the containers already in it.
func (t *Tree) PassDown(name string, nodes []gpu.Node) error {
	return t.kernel.passDown(t.manager.path(name), nodes)
}

// Processes lists those in or under the cgroup.
func (t *Tree) Processes(name string) ([]int, error) {
	return processes(t.kernel, t.manager.path(name))
}

// Populated reports whether there is any.
func (t *Tree) Populated(name string) (bool, error) {
	return t.kernel.populated(t.manager.path(name))
}

// Path is the cgroup as /proc/PID/cgroup has it.
func (t *Tree) Path(name string) string { return t.manager.path(name) }

// Nested lists the names of what lies directly in a cgroup, containers included.
func (t *Tree) Nested(outer string) ([]string, error) {
	hierarchies := t.kernel.hierarchies()
	return t.list(outer, hierarchies[len(hierarchies)-1:])
}

// Names lists the top-level cgroups that exist in any hierarchy, in order.
func (t *Tree) Names() ([]string, error) { return t.list("", t.kernel.hierarchies()) }

func (t *Tree) list(outer string, hierarchies []string) (names []string, err error) {
	m := t.manager
	if s, is := m.(switched); is {
		if names, err = s.former.Nested(outer); err != nil {
			return nil, err
		}
		m = s.manager
	}
	for _, hierarchy := range hierarchies {
		entries, err := os.ReadDir(filepath.Join(hierarchy, m.path(outer)))
		if err != nil && !vanished(err) {
			return nil, err
		}
		for _, entry := range entries {
			if name, ok := m.name(entry.Name()); ok && entry.IsDir() {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// Drain kills every process in and under the cgroup, and waits until none is left.
func (t *Tree) Drain(ctx context.Context, name string) error {
	path := t.manager.path(name)
	for pause := time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		if populated, err := t.kernel.populated(path); err != nil || !populated {
			return err
		}
		if err := t.kernel.kill(path); err != nil {
			return err
		}
		if !clock.Sleep(ctx, pause) {
			pids, _ := processes(t.kernel, path)
			return fmt.Errorf("waiting for killed processes to exit (%s): %w", describe(pids), context.Cause(ctx))
		}
	}
}

// Remove removes an empty cgroup from every hierarchy. The filter goes last.
func (t *Tree) Remove(ctx context.Context, name string) error {
	if err := t.manager.release(ctx, name); err != nil {
		return err
	}
	for _, hierarchy := range t.kernel.hierarchies() {
		folders, err := descend(filepath.Join(hierarchy, t.manager.path(name)))
		if err != nil {
			return err
		}
		for _, folder := range slices.Backward(folders) {
			if err := unix.Rmdir(folder); err != nil && !vanished(err) {
				return fmt.Errorf("removing %s: %w", folder, err)
			}
		}
	}
	return nil
}

// Close removes the instance's cgroup, and the root, if they hold no others.
func (t *Tree) Close(ctx context.Context) error {
	if names, err := t.Names(); err != nil || len(names) > 0 {
		return err
	}
	if err := t.Remove(ctx, ""); err != nil {
		return err
	}
	if t.Systemd() {
		// Stopping the root's slice would stop another daemon's tasks with it.
		return nil
	}
	for _, hierarchy := range t.kernel.hierarchies() {
		root := filepath.Join(hierarchy, filepath.Dir(t.manager.path("")))
		if err := unix.Rmdir(root); err != nil && !vanished(err) && !errors.Is(err, unix.EBUSY) {
			return fmt.Errorf("removing %s: %w", root, err)
		}
	}
	return nil
}

// cgroupfs makes cgroups as plain folders.
type cgroupfs struct{ base string }

func (c cgroupfs) parent(name string) string           { return c.path(name) }
func (c cgroupfs) path(name string) string             { return filepath.Join(c.base, name) }
func (cgroupfs) name(folder string) (string, bool)     { return folder, true }
func (cgroupfs) acquire(context.Context, string) error { return nil }
func (cgroupfs) release(context.Context, string) error { return nil }

// switched is the manager after a change of the engine's driver. The tasks that have
// outlived it stay in the former's cgroups, where they must still be filtered and killed.
type switched struct {
	manager
	former *Tree
}

func (s switched) of(name string) manager {
	if outer, _, _ := strings.Cut(name, "/"); outer != "" && s.former.Exists(outer) {
		return s.former.manager
	}
	return s.manager
}

func (s switched) parent(name string) string { return s.of(name).parent(name) }
func (s switched) path(name string) string   { return s.of(name).path(name) }
func (s switched) acquire(ctx context.Context, name string) error {
	return s.of(name).acquire(ctx, name)
}
func (s switched) release(ctx context.Context, name string) error {
	return s.of(name).release(ctx, name)
}
