package userns

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

const (
	devFolder = private + "/dev"
	sysFolder = private + "/sys"
)

// enterNetwork moves the shim to the container's network namespace, for runc to inherit, and mounts its /sys.
// That namespace is the node's: in one of the container's own, its root could forge packets on the bridge.
func enterNetwork(linux *specs.Linux) (err error) {
	if network := find(linux, specs.NetworkNamespace); network != nil && network.Path != "" {
		err = joinNetwork(network.Path)
	} else if network != nil {
		err = unix.Unshare(unix.CLONE_NEWNET)
		for name, value := range linux.Sysctl {
			if err == nil && strings.HasPrefix(name, "net.") {
				err = os.WriteFile("/proc/sys/"+strings.ReplaceAll(name, ".", "/"), []byte(value), 0)
				delete(linux.Sysctl, name)
			}
		}
	}
	linux.Namespaces = slices.DeleteFunc(linux.Namespaces, func(ns specs.LinuxNamespace) bool { return ns.Type == specs.NetworkNamespace })
	return cmp.Or(err, os.Mkdir(sysFolder, 0o755), unix.Mount("sysfs", sysFolder, "sysfs", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""))
}

func joinNetwork(file string) error {
	theirs, err := os.Open(file)
	if err != nil {
		return err
	}
	defer theirs.Close()
	return unix.Setns(int(theirs.Fd()), unix.CLONE_NEWNET)
}

// These are what runc would add to a /dev of its own making.
var (
	usualDevices = map[string][2]int64{"null": {1, 3}, "zero": {1, 5}, "full": {1, 7}, "random": {1, 8}, "urandom": {1, 9}, "tty": {5, 0}}
	usualLinks   = map[string]string{"fd": "/proc/self/fd", "stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2", "ptmx": "pts/ptmx"}
)

// makeDevices makes /dev here, since no node opens on a user namespace's own tmpfs. The nodes keep
// their owners on the node, and the sticky bit keeps the container from renaming them.
func (ns *Namespace) makeDevices(linux *specs.Linux) error {
	_, gid := ns.Root()
	if err := cmp.Or(os.Mkdir(devFolder, 0o755), unix.Mount("tmpfs", devFolder, "tmpfs", unix.MS_NOSUID, fmt.Sprint("mode=1775,size=65536k,gid=", gid))); err != nil {
		return err
	}
	for name, number := range usualDevices {
		linux.Devices = append(linux.Devices, specs.LinuxDevice{Path: "/dev/" + name, Major: number[0], Minor: number[1]})
	}
	for _, device := range linux.Devices {
		name, inDev := strings.CutPrefix(path.Clean(device.Path), "/dev/")
		if !inDev {
			return fmt.Errorf("the device %.300q must be under /dev", device.Path)
		}
		node, kind := path.Join(devFolder, name), uint32(unix.S_IFCHR)
		if device.Type == "b" {
			kind = unix.S_IFBLK
		}
		mode := kind | uint32(cmp.Or(device.FileMode, new(os.FileMode(0o666))).Perm())
		err := cmp.Or(os.MkdirAll(path.Dir(node), 0o755), unix.Mknod(node, mode, int(unix.Mkdev(uint32(device.Major), uint32(device.Minor)))))
		if err == nil {
			err = os.Chown(node, int(*cmp.Or(device.UID, new(uint32))), int(*cmp.Or(device.GID, new(uint32))))
		}
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return err
		}
	}
	linux.Devices = nil
	for name, target := range usualLinks {
		if err := os.Symlink(target, path.Join(devFolder, name)); err != nil {
			return err
		}
	}
	return nil
}

func isEnginesVolume(source string) bool {
	return path.Base(source) == "_data" && path.Base(path.Dir(path.Dir(source))) == "volumes"
}

// suit makes a mount one that runc can make in the namespace. It may use the name spare.
func (ns *Namespace) suit(m *specs.Mount, spare, id string, mapping *os.File) (err error) {
	switch {
	case m.Destination == "/dev":
		m.Type, m.Source, m.Options = "bind", devFolder, []string{"rbind"}
	case m.Type == "sysfs":
		m.Type, m.Source, m.Options = "bind", sysFolder, []string{"rbind"}
	case !slices.Contains(m.Options, "bind") && !slices.Contains(m.Options, "rbind"):
		return nil
	case isEnginesVolume(m.Source), ns.MappedFolder != "" && strings.HasPrefix(m.Source, ns.MappedFolder+"/"):
		m.Source, err = spare, mountMapped(m.Source, spare, mapping)
	case path.Base(path.Dir(m.Source)) == id: // The engine's hosts, hostname and resolv.conf.
		uid, gid := ns.Root()
		err = os.Lchown(m.Source, uid, gid)
	}
	if !slices.Contains(m.Options, "ro") {
		return err
	}
	// runc mounts it again to make it read-only, and may not clear a flag as it does.
	var system unix.Statfs_t
	if unix.Statfs(m.Source, &system) != nil {
		system.Flags = unix.ST_NOSUID | unix.ST_NODEV // It is a user's, on a file system that refuses root.
	}
	for flag, option := range map[int64]string{unix.ST_NOSUID: "nosuid", unix.ST_NODEV: "nodev", unix.ST_NOEXEC: "noexec"} {
		if system.Flags&flag != 0 {
			m.Options = append(m.Options, option)
		}
	}
	return err
}
