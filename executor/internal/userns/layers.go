package userns

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// enginesRoot is the engine's own mount of the layers, in a folder that is root's alone.
const enginesRoot = private + "/engine/root"

// Check says why the kernel can't give a namespace to containers whose layers are in folder.
func Check(folder string) error {
	var name unix.Utsname
	var major, minor int
	_ = unix.Uname(&name)
	_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &major, &minor)
	if major < 5 || major == 5 && minor < 19 {
		return fmt.Errorf("Linux %d.%d has no overlayfs on id-mapped layers; upgrade to 5.19 or later", major, minor)
	}
	const nobody = 65534
	some := Map{{HostID: nobody, Size: 1}}
	mapping, err := (&Namespace{UIDs: some, GIDs: some}).open()
	if err != nil {
		return fmt.Errorf("%w; run berth on the host itself, with the sysctl user.max_user_namespaces above 0", err)
	}
	defer mapping.Close()
	tree, err := cloneMapped(folder, mapping)
	if err != nil {
		return fmt.Errorf("%s takes no id-mapped mount (%w); keep Docker's files on ext4, XFS or Btrfs", folder, err)
	}
	return unix.Close(tree)
}

// open returns a user namespace for id-mapped mounts. Only a new process can make one.
func (ns *Namespace) open() (*os.File, error) {
	convert := func(m Map) (runs []syscall.SysProcIDMap) {
		for _, run := range m.withRoot() {
			runs = append(runs, syscall.SysProcIDMap{ContainerID: int(run.ContainerID), HostID: int(run.HostID), Size: int(run.Size)})
		}
		return runs
	}
	input, feed, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer input.Close()
	holder, err := os.StartProcess("/bin/sh", []string{"sh"}, &os.ProcAttr{ // It waits for input.
		Files: []*os.File{input}, Sys: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER, UidMappings: convert(ns.UIDs), GidMappings: convert(ns.GIDs)},
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the kernel makes no user namespace: %w", err), feed.Close())
	}
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/user", holder.Pid))
	_ = feed.Close()
	_, _ = holder.Wait()
	return namespace, err
}

func cloneMapped(source string, mapping *os.File) (tree int, err error) {
	if tree, err = unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC); err != nil {
		return 0, err
	}
	attributes := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(mapping.Fd()), Propagation: unix.MS_PRIVATE}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &attributes); err != nil {
		return 0, errors.Join(err, unix.Close(tree))
	}
	return tree, nil
}

// mountMapped shows at point, which it makes, files that hold the container's own ids.
func mountMapped(source, point string, mapping *os.File) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if info.IsDir() {
		err = os.Mkdir(point, 0o700)
	} else {
		err = os.WriteFile(point, nil, 0o600)
	}
	if err != nil {
		return err
	}
	tree, err := cloneMapped(source, mapping)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	return unix.MoveMount(tree, "", unix.AT_FDCWD, point, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

// mountLayers mounts the engine's overlay again, from id-mapped layers, and returns where. So
// the upper layer holds the container's own ids, as a commit needs. It changes the working folder.
func mountLayers(engines string, mapping *os.File) (string, error) {
	const layers, root = private + "/layers", private + "/root"
	if err := os.Chdir(engines); err != nil {
		return "", err
	}
	engines, err := unix.Getwd() // It has no links.
	if err != nil {
		return "", err
	}
	table, err := os.ReadFile("/proc/thread-self/mountinfo")
	if err != nil {
		return "", err
	}
	home, work, options, err := overlayAt(string(table), engines)
	if err != nil {
		return "", err
	}
	err = errors.Join(os.MkdirAll(path.Join(home, work), 0o700), os.Mkdir(root, 0o700), os.MkdirAll(enginesRoot, 0o700),
		unix.Mount(engines, enginesRoot, "", unix.MS_BIND, ""), mountMapped(home, layers, mapping), os.Chdir(layers))
	if err != nil {
		return "", err
	}
	return root, errors.Join(unix.Mount("overlay", root, "overlay", 0, options), unix.Unmount(layers, unix.MNT_DETACH))
}

// overlayAt finds a mount in a mountinfo. It returns the folder that holds its layers and,
// relative to that, a work folder and the options for a second mount of them.
func overlayAt(table, point string) (home, work, options string, err error) {
	var given []string
	unescape := strings.NewReplacer(`\040`, " ").Replace
	for line := range strings.Lines(table) {
		if fields := strings.Fields(line); len(fields) >= 10 && unescape(fields[4]) == point && fields[len(fields)-3] == "overlay" {
			given = strings.Split(unescape(fields[len(fields)-1]), ",")
		}
	}
	at := slices.IndexFunc(given, func(option string) bool { return strings.HasPrefix(option, "upperdir=") })
	if at < 0 {
		return "", "", "", fmt.Errorf("%s is not a writable overlayfs", point)
	}
	upper := strings.TrimPrefix(given[at], "upperdir=")
	if !path.IsAbs(upper) { // The classic store writes it so when there are many layers.
		upper = path.Join(point, "../..", upper)
	}
	own := path.Dir(upper)
	home, work = path.Dir(own), path.Join(path.Base(own), "work-berth")
	given = slices.DeleteFunc(given, func(option string) bool {
		name, _, _ := strings.Cut(option, "=")
		return slices.Contains([]string{"rw", "workdir", "index", "nfs_export"}, name)
	})
	return home, work, strings.ReplaceAll(strings.Join(given, ","), home+"/", "") + ",index=off,workdir=" + work, nil
}

// Refresh drops what the engine's own mount has cached of a running container's files, whose
// changes it does not see. pid is the first process. It does nothing for one with no namespace.
func Refresh(pid int) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, found := strings.Cut(string(status), "\nPPid:\t")
	shim, _, _ := strings.Cut(rest, "\n")
	if !found {
		return
	}
	if system, err := unix.Fspick(unix.AT_FDCWD, "/proc/"+shim+"/root"+enginesRoot, unix.FSPICK_CLOEXEC); err == nil {
		_ = errors.Join(unix.FsconfigReconfigure(system), unix.Close(system))
	}
}
