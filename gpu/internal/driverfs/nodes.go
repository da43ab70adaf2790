package driverfs

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const modprobeLimit = 20 * time.Second

// GPUMinors lists each N that has a dev/nvidiaN.
func (t Tree) GPUMinors() []int {
	var minors []int
	for _, path := range glob(t.Root, "dev/nvidia[0-9]*") {
		if minor, err := strconv.Atoi(strings.TrimPrefix(filepath.Base(path), "nvidia")); err == nil {
			minors = append(minors, minor)
		}
	}
	return minors
}

// UVMMajor returns the major number of the module that CUDA needs and NVML does
// not. It is loaded on demand, so this may be the first demand since boot.
func (t Tree) UVMMajor(ctx context.Context) (uint32, error) {
	if major, loaded := t.Major("nvidia-uvm"); loaded {
		return major, nil
	}
	loadErr := t.loadUVM(ctx)
	if major, loaded := t.Major("nvidia-uvm"); loaded {
		return major, nil
	}
	// A root of its own may come with nodes and no proc/.
	path := filepath.Join(t.Root, "dev/nvidia-uvm")
	if major, _, found := Numbers(path); found && t.Root != "/" && t.proc == "/proc" {
		return major, nil
	}
	if loadErr == nil {
		loadErr = errors.New("the module did not appear")
	}
	return 0, fmt.Errorf("Failed to load '/dev/nvidia-uvm': %w; run `modprobe nvidia-uvm`", loadErr)
}

func (t Tree) loadUVM(ctx context.Context) error {
	program := "nvidia-modprobe"
	if t.Root != "/" {
		program = filepath.Join(t.Root, "usr/bin", program)
	}
	ctx, cancel := context.WithTimeout(ctx, modprobeLimit)
	defer cancel()
	done := make(chan error, 1)
	go func() {
		output, err := exec.CommandContext(ctx, program, "-u", "-c=0").CombinedOutput()
		if output = bytes.TrimSpace(output); err != nil && len(output) > 0 {
			err = fmt.Errorf("%w: %.200q", err, output)
		}
		done <- err
	}()
	// A process that is stuck in the driver outlives SIGKILL.
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return fmt.Errorf("%s: %w", program, ctx.Err())
	}
}

// Numbers returns those of the character device at path.
func Numbers(path string) (major, minor uint32, found bool) {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFCHR {
		return 0, 0, false
	}
	return unix.Major(stat.Rdev), unix.Minor(stat.Rdev), true
}

// MakeNode sees that path is the given character device. It replaces a node with
// stale numbers in one step, and leaves a right one as it is.
func MakeNode(path string, major, minor uint32, mode os.FileMode) error {
	if hasMajor, hasMinor, found := Numbers(path); found && hasMajor == major && hasMinor == minor {
		return nil
	}
	dir := filepath.Dir(path)
	draft := filepath.Join(dir, ".berth-"+rand.Text())
	err := os.MkdirAll(dir, 0o755)
	if err == nil {
		err = unix.Mknod(draft, unix.S_IFCHR, int(unix.Mkdev(major, minor)))
	}
	if err == nil {
		defer os.Remove(draft)
		err = os.Chmod(draft, mode)
	}
	if err == nil {
		err = os.Rename(draft, path)
	}
	if errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("make device node %s: %w; run as root", path, err)
	}
	if err != nil {
		return fmt.Errorf("make device node %s: %w", path, err)
	}
	return nil
}
