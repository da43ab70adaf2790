package inside

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/gpu"
)

// folderFlags open a folder of the task's, never through a link that it made.
const folderFlags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC

// SetNodes makes and removes device nodes in the /dev of each container that
// one of the processes, which must still be under cgroup, runs in.
func SetNodes(pids []int, cgroup string, wanted, unwanted []gpu.Node) error {
	// A container may have the host's /dev, as runc's own process has while it sets one up.
	var host unix.Stat_t
	if err := unix.Stat("/dev", &host); err != nil {
		return err
	}
	done := map[uint64]bool{host.Dev: true}
	for _, pid := range pids {
		dev, ok := openDev(pid, cgroup)
		if !ok {
			continue
		}
		var (
			folder unix.Stat_t
			kind   unix.Statfs_t
		)
		err := errors.Join(unix.Fstat(dev, &folder), unix.Fstatfs(dev, &kind))
		if err == nil && !done[folder.Dev] && kind.Type == unix.TMPFS_MAGIC {
			done[folder.Dev] = true
			err = errors.Join(each(dev, unwanted, remove), each(dev, wanted, create))
		}
		_ = unix.Close(dev)
		if err != nil {
			return err
		}
	}
	return nil
}

// openDev works from one descriptor of the process, so its pid can't pass to another meanwhile.
func openDev(pid int, cgroup string) (fd int, ok bool) {
	process, err := unix.Open("/proc/"+strconv.Itoa(pid), folderFlags, 0)
	if err != nil {
		return 0, false
	}
	defer unix.Close(process)
	if fd, err = unix.Openat(process, "cgroup", unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
		return 0, false
	}
	file := os.NewFile(uintptr(fd), "cgroup")
	defer file.Close()
	if membership, _ := io.ReadAll(file); !bytes.Contains(membership, []byte(cgroup+"/")) {
		return 0, false
	}
	fd, err = unix.Openat(process, "root/dev", folderFlags, 0)
	return fd, err == nil
}

func each(dev int, nodes []gpu.Node, act func(folder int, name string, number uint64) error) error {
	for _, node := range nodes {
		if err := within(dev, strings.TrimPrefix(node.Path, "/dev/"), func(folder int, name string) error {
			return act(folder, name, unix.Mkdev(node.Major, node.Minor))
		}); err != nil {
			return fmt.Errorf("changing %s in the task: %w", node.Path, err)
		}
	}
	return nil
}

// within walks to the folder of path, making what is missing.
func within(folder int, path string, act func(folder int, name string) error) error {
	first, rest, deeper := strings.Cut(path, "/")
	if !deeper {
		return act(folder, path)
	}
	if err := unix.Mkdirat(folder, first, 0o755); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	next, err := unix.Openat(folder, first, folderFlags, 0)
	if err != nil {
		return err
	}
	defer unix.Close(next)
	return within(next, rest, act)
}

func is(folder int, name string, number uint64) bool {
	var file unix.Stat_t
	return unix.Fstatat(folder, name, &file, unix.AT_SYMLINK_NOFOLLOW) == nil && file.Mode&unix.S_IFMT == unix.S_IFCHR && file.Rdev == number
}

func create(folder int, name string, number uint64) error {
	if is(folder, name, number) {
		return nil
	}
	if err := unix.Mknodat(folder, name, unix.S_IFCHR|0o666, int(number)); err != nil {
		return err
	}
	// The umask has taken bits. The task may have swapped the name for a link
	// since, so the mode is set through a descriptor of what is there.
	node, err := unix.Openat(folder, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(node)
	var file unix.Stat_t
	if err := unix.Fstat(node, &file); err != nil || file.Mode&unix.S_IFMT != unix.S_IFCHR || file.Rdev != number {
		return errors.Join(errors.New("the task has replaced it"), err)
	}
	return os.Chmod("/proc/self/fd/"+strconv.Itoa(node), 0o666)
}

// remove leaves a node that is mounted in place. The filter denies it all the same.
func remove(folder int, name string, number uint64) error {
	if !is(folder, name, number) {
		return nil
	}
	if err := unix.Unlinkat(folder, name, 0); err != nil && !errors.Is(err, unix.EBUSY) {
		return err
	}
	return nil
}
