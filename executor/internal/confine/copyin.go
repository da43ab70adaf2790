package confine

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"

	"github.com/berth/berth/executor/internal/confine/userfs"
	"github.com/berth/berth/executor/internal/driver"
	"github.com/berth/berth/executor/internal/rootfs"
	"github.com/berth/berth/executor/internal/rundir"
	"github.com/berth/berth/executor/internal/subids"
	"github.com/berth/berth/executor/internal/unpack"
	"github.com/berth/berth/messages"
)

// ErrNoFolder refuses a copy into a task before anything is read.
var ErrNoFolder = userfs.ErrNoFolder

// CopyIntoRunning writes to a user's container as one of their processes in it could.
func (c *Confiner) CopyIntoRunning(ctx context.Context, owner *messages.Identity, state driver.State, folder string, archive io.Reader) error {
	if folder = path.Join("/", folder); owner == nil {
		return at(folder, c.unpackAsRoot(ctx, state.ID, folder, func(string) io.Reader { return archive }))
	}
	return at(folder, c.threads.ExtractBelow(ctx, *owner, func() (*os.File, error) {
		root, err := os.Open(fmt.Sprintf("/proc/%d/root", state.PID))
		if _, ours := state.Cgroups(state.PID); !ours {
			_ = root.Close() // Its pid is another's by now.
			return nil, errors.New("the task has just ended; try again")
		}
		return root, err
	}, folder, archive))
}

// CopyIntoStopped writes to a user's mounts as that user, and has the engine write to the
// container itself, which inContainer reports. It is the attempt's own, or has none of their mounts.
func (c *Confiner) CopyIntoStopped(ctx context.Context, task *messages.Launch, id string, own bool, folder string, archive io.Reader) (inContainer bool, err error) {
	if folder = path.Join("/", folder); task.Owner == nil {
		return true, at(folder, c.unpackAsRoot(ctx, id, folder, func(string) io.Reader { return archive }))
	}
	if own {
		if _, _, err := c.userSources(task.Attempt); err != nil {
			return false, err
		}
	}
	mounts, err := c.restingMounts(task)
	if err != nil {
		return false, err
	}
	for _, m := range slices.Backward(mounts) {
		switch target := m.Targets[0]; {
		case !rootfs.Within(folder, target):
		case m.unwritable:
			return false, fmt.Errorf("cannot copy into %.300q, which is a tmpfs or mounted read-only", target)
		default:
			if err := c.fillFirst(ctx, task, m); err != nil {
				return false, err
			}
			return false, at(folder, c.threads.Extract(ctx, *task.Owner, m.Source, path.Join(".", folder[len(target):]), archive))
		}
	}
	user, err := c.ownerInLayers(ctx, task)
	if err != nil {
		return false, err
	}
	reader, writer := io.Pipe()
	defer reader.Close()
	refused := make(chan error, 1)
	err = c.unpackAsRoot(ctx, id, folder, func(resolved string) io.Reader {
		go func() {
			err := tame(archive, writer, user, resolved, mounts)
			refused <- err
			writer.CloseWithError(err)
		}()
		return reader
	})
	select {
	case refusal := <-refused:
		if !errors.Is(refusal, io.ErrClosedPipe) {
			err = cmp.Or(refusal, err)
		}
	default:
	}
	return true, at(folder, err)
}

// fillFirst is for a copy into a volume, which the next launch would no longer find empty.
func (c *Confiner) fillFirst(ctx context.Context, task *messages.Launch, m restingMount) error {
	if !m.volume {
		return nil
	}
	defaults, scan, err := c.image(ctx, task.ImageID)
	if err != nil {
		return err
	}
	ns, _, err := c.namespace(task, scan, defaults)
	if err != nil {
		return err
	}
	layout, err := scan.Lay(layoutRequest(task, defaults))
	if err != nil {
		return err
	}
	target, _ := layout.Resolve(m.Targets[0])
	return c.fill(ctx, task, ns, m.Source, target)
}

func at(folder string, err error) error {
	if err != nil {
		return fmt.Errorf("copy into %.300q: %w", folder, err)
	}
	return nil
}

type restingMount struct {
	placed
	unwritable, volume bool
}

// restingMounts are a user's sandbox and mounts, outermost first, as their spec has them.
func (c *Confiner) restingMounts(task *messages.Launch) ([]restingMount, error) {
	dir := c.root.Task(task.Attempt.Task)
	if err := cmp.Or(dir.Create(), dir.CreateFor(*task.Owner)); err != nil {
		return nil, err
	}
	sandbox := userfs.Source{Base: string(dir), Path: filepath.Base(dir.Sandbox())}
	mounts := []restingMount{{placed: placed{sandbox, []string{rundir.SandboxPath(task.SandboxDirectory)}}}}
	for i, m := range task.Spec.GetMounts() {
		next, tmpfs := restingMount{placed: placed{Targets: []string{path.Clean(m.GetTarget())}}}, m.GetType() == "tmpfs"
		if next.unwritable = tmpfs || m.GetReadOnly(); !tmpfs {
			var err error
			if next.Source, err = c.source(task, i); err != nil {
				return nil, err
			}
			next.volume = c.isVolume(task, m)
		}
		mounts = append(mounts, next)
	}
	slices.SortStableFunc(mounts, func(a, b restingMount) int { return len(a.Targets[0]) - len(b.Targets[0]) })
	return mounts, nil
}

// CopyOutOfStandIn is CopyOut for a container that has a task's files, and none of a user's mounts.
func (c *Confiner) CopyOutOfStandIn(ctx context.Context, task *messages.Launch, id, name string, to io.Writer) (err error) {
	var mounts []restingMount
	if task.Owner != nil {
		if mounts, err = c.restingMounts(task); err != nil {
			return err
		}
	}
	var sources []placed
	for _, m := range mounts {
		// A volume that has yet to be made has nothing to add.
		if _, err := os.Lstat(filepath.Join(m.Base, m.Path)); m.Path != "" && (m.Base == "" || err == nil) {
			sources = append(sources, m.placed)
		}
	}
	return c.copyOut(ctx, task.Owner, sources, id, name, to)
}

// unpackAsRoot has the engine do it. archive is told where the folder's links lead.
func (c *Confiner) unpackAsRoot(ctx context.Context, id, folder string, archive func(resolved string) io.Reader) error {
	var isFolder bool
	err := c.engine.Call(ctx, func(api *client.Client) error {
		stat, err := api.ContainerStatPath(ctx, id, folder)
		if err == nil && stat.LinkTarget != "" {
			folder = stat.LinkTarget
			stat, err = api.ContainerStatPath(ctx, id, folder)
		}
		if isFolder = stat.Mode.IsDir(); err != nil || !isFolder {
			return err
		}
		return api.CopyToContainer(ctx, id, folder, archive(folder), container.CopyToContainerOptions{})
	})
	if !isFolder && (err == nil || errdefs.IsNotFound(err)) {
		return ErrNoFolder
	}
	return err
}

// tame copies an archive that root is to unpack in folder, as one that the user could have unpacked:
// all is theirs, and there is no device, set-id bit or attribute. It refuses what a mount would hide.
func tame(from io.Reader, to io.Writer, user subids.User, folder string, mounts []restingMount) error {
	archive := tar.NewWriter(to)
	err := unpack.Each(tar.NewReader(from), func(header *tar.Header, content io.Reader) error {
		name := path.Join("/", header.Name)
		if name == "/" || !slices.Contains([]byte{tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeLink}, header.Typeflag) {
			return nil
		}
		for _, m := range mounts {
			if rootfs.Within(path.Join(folder, name), m.Targets[0]) {
				return fmt.Errorf("%.300q is a mount; while the task is stopped, copy into that by itself", m.Targets[0])
			}
		}
		err := archive.WriteHeader(&tar.Header{
			Typeflag: header.Typeflag, Name: name[1:], Linkname: header.Linkname, Size: header.Size, Mode: header.Mode & 0o777,
			ModTime: header.ModTime, Uid: int(user.UID), Gid: int(user.GID),
		})
		if err == nil {
			_, err = io.Copy(archive, content)
		}
		return err
	})
	if err != nil {
		return err
	}
	return archive.Close()
}
