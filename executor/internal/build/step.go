package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/berth/berth/executor/internal/driver/docker"
	"github.com/berth/berth/executor/internal/engine"
	"github.com/berth/berth/executor/internal/subids"
	"github.com/berth/berth/messages"
)

const maxAccountBytes = 1 << 20

// enclose gives a step a user namespace whose ids are all from its caller's range.
// So it is nobody on the node, and no account there can reach it.
func (j *job) enclose(ctx context.Context, host *container.HostConfig, user string) error {
	if why := j.engine.Info.NoRootInside; why != "" && j.owner != nil {
		return fmt.Errorf("a user's RUN needs a user namespace, but %s. Until an admin has done that, build elsewhere and use `berth load`", why)
	} else if why != "" {
		// Not the default runtime, which may be NVIDIA's and hand out the GPUs that the image asks for.
		host.Runtime, host.CapDrop, host.SecurityOpt = "runc", []string{"MKNOD", "NET_RAW"}, []string{"no-new-privileges"}
		return nil
	}
	caller := j.caller()
	first, err := j.ranges.Of(ctx, caller.UID)
	if err != nil {
		return err
	}
	// Many an image makes an account with its builder's own ids, however large.
	var numbered subids.User
	_, _ = fmt.Sscanf(user, "%d:%d", &numbered.UID, &numbered.GID) // A name leaves 0.
	ns := subids.Namespace(messages.Identity{UID: first, GID: first, Range: first}, subids.User{}, subids.User{UID: caller.UID, GID: caller.GID}, numbered)
	ns.MappedFolder = filepath.Dir(j.work)
	engine.Enclose(host, ns)
	return nil
}

// caller is root for an admin.
func (j *job) caller() *messages.Identity { return cmp.Or(j.owner, &messages.Identity{}) }

// withInput has a shell carry out its input before a command. That is how a step gets its
// variables: the container's own would end up in the image, and its command line in `ps`.
var withInput = []string{"/bin/sh", "-c", `berth_text=; while IFS= read -r berth_line; do berth_text="$berth_text$berth_line
"; done; eval "$berth_text"; exec "$@"`, "sh"}

// setVariable leaves to env those that bash will not set, such as UID.
const setVariable = `if (export %[1]s) 2>/dev/null; then export %[1]s; else set -- env %[1]s "$@"; fi` + "\n"

// runStep runs a command on an image, and returns the id of the image that results.
func (j *job) runStep(ctx context.Context, s step) (id string, err error) {
	defaults, err := j.defaults(ctx, s.Image)
	if err != nil {
		return "", err
	}
	config := &container.Config{Image: s.Image, Entrypoint: s.Command}
	host := &container.HostConfig{IpcMode: "private", LogConfig: container.LogConfig{Type: "none"}}
	if err := j.enclose(ctx, host, defaults.User); err != nil {
		return "", err
	}
	network, err := j.networks.Prepare(ctx, j.owner, s.Network)
	if err != nil {
		return "", err
	}
	host.NetworkMode = container.NetworkMode(network)
	var stubs []string
	var input strings.Builder
	err = j.engine.WithFiles(ctx, s.Image, func(api *client.Client, files string) error {
		if stubs = findStubs(ctx, api, files, s.Mounts); len(stubs)+len(s.Args)+len(s.secrets)+len(s.proxies) == 0 {
			return checkAccounts(ctx, api, files)
		}
		if _, err := api.ContainerStatPath(ctx, files, withInput[0]); err == nil {
			config.Entrypoint, config.OpenStdin, config.StdinOnce = slices.Concat(withInput, s.Command), true, true
			for _, pair := range slices.Concat(s.proxies, s.Args, s.secrets) {
				fmt.Fprintf(&input, setVariable, quote(pair))
			}
		} else if len(s.Args)+len(s.secrets) > 0 {
			return errors.New("a step needs /bin/sh to be given variables; declare the ARG after it, or use another base")
		}
		return checkAccounts(ctx, api, files)
	})
	if err != nil {
		return "", err
	}
	err = j.withMounts(ctx, s.Mounts, host, func() error {
		edits, remove, err := j.prepareStep(ctx, j.caller().UID)
		if err != nil {
			return err
		}
		defer remove()
		docker.Place(host, edits, 0)
		return j.engine.WithScratch(ctx, config, host, func(api *client.Client, scratch string) error {
			if err := j.runToEnd(ctx, api, scratch, config.OpenStdin, input.String(), stubs); err != nil {
				return err
			}
			// The engine fills in the rest from the container, and a nil entrypoint too.
			config := &container.Config{Entrypoint: append([]string{}, defaults.Entrypoint...), Cmd: defaults.Cmd, Shell: defaults.Shell}
			committed, err := api.ContainerCommit(ctx, scratch, container.CommitOptions{Config: config, Comment: s.comment})
			id = committed.ID
			return err
		})
	})
	return id, err
}

func (j *job) runToEnd(ctx context.Context, api *client.Client, id string, stdin bool, input string, stubs []string) error {
	attached, err := api.ContainerAttach(ctx, id, container.AttachOptions{Stream: true, Stdin: stdin, Stdout: true, Stderr: true})
	if err != nil {
		return err
	}
	defer attached.Close()
	if err := api.ContainerStart(ctx, id, container.StartOptions{}); err != nil {
		return err
	}
	ended := func() {}
	// The step waits for its input meanwhile. One with no shell may be gone, and then keeps its stubs.
	if root, err := openRoot(ctx, api, id); err == nil {
		defer root.Close()
		ended = func() { removeStubs(root, stubs) }
	}
	go func() {
		// A step that takes no input says why by its exit.
		if _, err := io.WriteString(attached.Conn, input); err == nil && stdin {
			_ = attached.CloseWrite()
		}
	}()
	if _, err := stdcopy.StdCopy(j.output, j.output, attached.Reader); err != nil {
		return err
	}
	code, err := j.engine.Wait(ctx, id)
	if code != 0 {
		return fmt.Errorf("the command exited with code %d", code)
	}
	if err == nil {
		ended()
	}
	return err
}

func (j *job) checkAccounts(ctx context.Context, imageID string) error {
	return j.engine.WithFiles(ctx, imageID, func(api *client.Client, id string) error { return checkAccounts(ctx, api, id) })
}

func checkAccounts(ctx context.Context, api *client.Client, id string) error {
	for _, file := range []string{"/etc/passwd", "/etc/group"} {
		stat, err := api.ContainerStatPath(ctx, id, file)
		switch {
		case errdefs.IsNotFound(err):
		case err != nil:
			return err
		case !stat.Mode.IsRegular() || stat.Size > maxAccountBytes:
			return fmt.Errorf("the image's %s is not a plain file of up to %d MiB, and the engine would read it as root; COPY one over it", file, maxAccountBytes>>20)
		}
	}
	return nil
}
