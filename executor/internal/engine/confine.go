package engine

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/client"
)

// FurnishingFile, in an attempt's folder, is a tar archive that is unpacked
// over a user's container before it starts.
const FurnishingFile = "furnishing.tar"

// confine makes the container its owner's, and no more. The Runtime has already
// put sources that can't be swapped in place of the spec's.
func (p Plan) confine(config *container.Config, host *container.HostConfig) {
	if p.Owner == nil {
		return
	}
	gid := p.Owner.GID
	_, group, _ := strings.Cut(p.Spec.GetUser(), ":")
	if chosen, member := p.Owner.Group(group); member {
		gid = chosen
	}
	// With a group named, the engine adds none from the image.
	config.User = fmt.Sprintf("%d:%d", p.Owner.UID, gid)
	host.GroupAdd = nil
	for _, gid := range p.Owner.Groups {
		host.GroupAdd = append(host.GroupAdd, strconv.FormatUint(uint64(gid), 10))
	}
	host.Privileged, host.CapAdd, host.CapDrop = false, nil, []string{"ALL"}
	host.SecurityOpt = append(host.SecurityOpt, "no-new-privileges")
	for i, m := range host.Mounts {
		if m.Type == mount.TypeBind && m.ReadOnly {
			// What is mounted inside a read-only mount keeps its own mode.
			host.Mounts[i].BindOptions = &mount.BindOptions{ReadOnlyNonRecursive: true}
		}
	}
}

// furnish gives a user's new container their account and home.
func (p Plan) furnish(ctx context.Context, api *client.Client, id string) error {
	if p.Owner == nil {
		return nil
	}
	attemptDir := filepath.Dir(filepath.Dir(p.Token))
	archive, err := os.Open(filepath.Join(attemptDir, FurnishingFile))
	if err != nil {
		return err
	}
	defer archive.Close()
	return api.CopyToContainer(ctx, id, "/", archive, container.CopyToContainerOptions{AllowOverwriteDirWithFile: true})
}

// confineExec keeps the runtime from entering the working folder as root: by
// now the task may have made it a link to one that its owner can't reach.
// Whatever the first process is in, the owner did reach.
func confineExec(options *container.ExecOptions) { options.WorkingDir = "/proc/1/cwd" }
