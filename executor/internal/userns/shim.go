package userns

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

const (
	// Runtime has the engine run ShimName from its PATH, with no configuration.
	Runtime = "io.containerd.berth.v2"
	// ShimName is a link to berth.
	ShimName = "containerd-shim-berth-v2"
	// Annotation holds a container's Namespace, as JSON.
	Annotation = "berth.namespace"

	runcShim = "containerd-shim-runc-v2"
	// deletedFile is in the bundle once runc has deleted the container.
	deletedFile = "berth-deleted"
	// deleteResponse is what runc's shim would answer, as protobuf: an exit_status of 137.
	deleteResponse = "\x10\x89\x01"
	// private is a tmpfs in each shim's own mount namespace. So it is out of every
	// user's reach, and all that is mounted in it goes when the shim does.
	private = "/run/berth-shim"
)

// init takes over a program that was started as the shim. The engine waits for that at
// each container's start and end, so it must not wait for the other packages to be ready.
func init() {
	if path.Base(os.Args[0]) == ShimName {
		fmt.Fprintf(os.Stderr, "%s: %v\n", ShimName, runShim())
		os.Exit(1)
	}
}

// runShim turns into containerd's own shim for runc, having first given a container that is to
// start its namespace. It returns only if it fails, and then the container does not start.
func runShim() error {
	deleting := os.Args[len(os.Args)-1] == "delete"
	if _, err := os.Stat(deletedFile); deleting && err == nil {
		// containerd asks after every container, in case its shim had died, and the task's end waits for that.
		fmt.Print(deleteResponse)
		os.Exit(0)
	}
	runtime.LockOSThread() // The thread's namespaces become the next program's.
	containerd, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", os.Getppid()))
	if err := os.Setenv("PATH", os.Getenv("PATH")+":"+path.Dir(containerd)); err != nil {
		return err
	}
	next, err := lookPath(runcShim)
	if err != nil {
		return err
	}
	if !deleting && !slices.Contains(os.Args, "-info") {
		if err := editBundle(); err != nil {
			return fmt.Errorf("make the user namespace: %w; an admin's `berth doctor` tries the same", err)
		}
	}
	return unix.Exec(next, append([]string{next}, os.Args[1:]...), os.Environ())
}

func lookPath(program string) (string, error) {
	for folder := range strings.SplitSeq(os.Getenv("PATH"), ":") {
		if file := path.Join(folder, program); path.IsAbs(file) && unix.Access(file, unix.X_OK) == nil {
			return file, nil
		}
	}
	return "", fmt.Errorf("%s is not on containerd's PATH", program)
}

// editBundle rewrites the config.json of the working folder.
func editBundle() error {
	bundle, err := os.Getwd()
	if err != nil {
		return err
	}
	text, err := os.ReadFile("config.json")
	if err != nil {
		return err
	}
	var spec specs.Spec
	var ns Namespace
	if json.Unmarshal(text, &spec) != nil || json.Unmarshal([]byte(spec.Annotations[Annotation]), &ns) != nil || len(ns.UIDs) == 0 {
		return errors.New("this runtime is only for the containers that berth makes")
	}
	umask := unix.Umask(0)
	defer unix.Umask(umask)
	if err := enterPrivate(); err != nil {
		return fmt.Errorf("mount %s: %w", private, err)
	}
	// runc would count the container's keyring among its owner's, of which the kernel allows 200.
	if _, err := unix.KeyctlInt(unix.KEYCTL_JOIN_SESSION_KEYRING, 0, 0, 0, 0); err != nil && !errors.Is(err, unix.ENOSYS) {
		return fmt.Errorf("make a keyring: %w", err)
	}
	if err := errors.Join(ns.enclose(&spec, path.Base(bundle)), os.Chdir(bundle)); err != nil {
		return err
	}
	if text, err = json.Marshal(spec); err != nil {
		return err
	}
	// Hooks read the copy, since they run as the container's root.
	return errors.Join(os.WriteFile("config.json", text, 0o600), os.WriteFile(private+"/config.json", text, 0o644), ns.wrapRunc(&spec))
}

func enterPrivate() error {
	if err := errors.Join(os.MkdirAll(private, 0o755), unix.Unshare(unix.CLONE_NEWNS)); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return err
	}
	return unix.Mount("berth", private, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=0711")
}

// enclose adds the user namespace, and does for runc what that forbids it.
func (ns *Namespace) enclose(spec *specs.Spec, id string) error {
	linux := spec.Linux
	user := specs.LinuxNamespace{Type: specs.UserNamespace}
	if processes := find(linux, specs.PIDNamespace); processes != nil && processes.Path != "" {
		user.Path = path.Join(path.Dir(processes.Path), "user") // Only from there can their /proc be mounted.
	}
	linux.Namespaces = append(linux.Namespaces, user)
	linux.UIDMappings, linux.GIDMappings, spec.Process.User.Umask = ns.UIDs, ns.GIDs, ns.Umask
	spec.Root.Readonly = ns.ReadOnly

	mapping, err := ns.open()
	if err != nil {
		return err
	}
	defer mapping.Close()
	if spec.Root.Path, err = mountLayers(spec.Root.Path, mapping); err != nil {
		return fmt.Errorf("mount the layers: %w", err)
	}
	if err := enterNetwork(linux); err != nil {
		return fmt.Errorf("make the network namespace: %w", err)
	}
	if err := ns.makeDevices(linux); err != nil {
		return fmt.Errorf("make /dev: %w", err)
	}
	if ipc := find(linux, specs.IPCNamespace); ipc == nil || ipc.Path != "" {
		spec.Mounts = slices.DeleteFunc(spec.Mounts, func(m specs.Mount) bool { return m.Type == "mqueue" })
	}
	for i := range spec.Mounts {
		if err := ns.suit(&spec.Mounts[i], fmt.Sprint(private, "/mount", i), id, mapping); err != nil {
			return fmt.Errorf("mount %s: %w", spec.Mounts[i].Destination, err)
		}
	}
	return nil
}

func find(linux *specs.Linux, kind specs.LinuxNamespaceType) *specs.LinuxNamespace {
	if i := slices.IndexFunc(linux.Namespaces, func(ns specs.LinuxNamespace) bool { return ns.Type == kind }); i >= 0 {
		return &linux.Namespaces[i]
	}
	return nil
}

// runcScript stands in for the options that the engine gives its own runtime and no other: the cgroup
// driver, and the owner of the pipes, without which /dev/stdout can't be opened.
const runcScript = `#!/bin/sh
for argument; do
	shift
	case $argument in
	create | exec)
		for fd in 0 1 2; do [ ! -p /proc/$$/fd/$fd ] || pipes="$pipes /proc/$$/fd/$fd"; done
		[ -z "$pipes" ] || chown %d:%d $pipes || exit
		[ $argument = create ] || umask %03o ;;
	delete) deleting=1 ;;
	esac
	[ "$last" != --bundle ] || argument=%s
	set -- "$@" "$argument"
	[ "$argument" != create ] || set -- "$@" --no-new-keyring
	last=$argument
done
set -- '%s' %s "$@"
[ "$deleting" ] || exec "$@"
"$@" && { true >%s || true; }
`

func (ns *Namespace) wrapRunc(spec *specs.Spec) error {
	runc, err := lookPath("runc")
	if err != nil {
		return err
	}
	flag, umask := "", uint32(0o022)
	if strings.Count(spec.Linux.CgroupsPath, ":") == 2 {
		flag = "--systemd-cgroup"
	}
	if ns.Umask != nil {
		umask = *ns.Umask
	}
	uid, gid := ns.Root()
	return errors.Join(os.WriteFile(private+"/runc", fmt.Appendf(nil, runcScript, uid, gid, umask, private, runc, flag, deletedFile), 0o700),
		os.Setenv("PATH", private+":"+os.Getenv("PATH")))
}
