package rig

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/messages/berthv1"
)

// A Node is a berth daemon with a folder, a socket and cgroups of its own.
type Node struct {
	API *client.Client
	// Daemon is the latest one.
	Daemon               *Server
	Dir, WorkDir, Socket string

	rig     *Rig
	flags   []string
	prepare func(*exec.Cmd)
}

// StartNode runs a daemon until the scope ends, and then removes its tasks.
// prepare, if set, may change the daemon's command.
func (r *Rig) StartNode(ctx context.Context, prepare func(*exec.Cmd), flags ...string) *Node {
	dir := r.Folder()
	n := &Node{Dir: dir, WorkDir: filepath.Join(dir, "work"), rig: r, Socket: filepath.Join(dir, "berth.sock"), flags: flags, prepare: prepare}
	n.API = Must(client.New(client.Config{Host: "unix://" + n.Socket}))
	n.Start(ctx)
	r.Later(func(ctx context.Context) error {
		defer func() { n.Daemon.Stop() }()
		return Try(func() {
			select {
			case <-n.Daemon.exited:
				n.Start(ctx)
			default:
			}
			n.RemoveTasks(ctx)
		})
	})
	return n
}

// Start runs the daemon, and returns within a few milliseconds of its first answer.
func (n *Node) Start(ctx context.Context) {
	cmd := n.Command(context.WithoutCancel(ctx), append([]string{
		"daemon", "--socket", n.Socket, "--work-dir", n.WorkDir, "--cgroups-root", filepath.Base(n.Dir), "--docker-host", n.rig.DockerHost,
	}, n.flags...)...)
	if n.prepare != nil {
		n.prepare(cmd)
	}
	n.Daemon = StartServer(ctx, cmd, filepath.Join(n.Dir, "daemon.log"), 5*time.Millisecond, func() error {
		_, err := n.API.Info(ctx)
		return err
	})
}

// Command prepares berth to run against this node.
func (n *Node) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, n.rig.Berth, args...)
	cmd.Dir, cmd.Env = n.Dir, []string{"PATH=" + os.Getenv("PATH"), "TERM=" + os.Getenv("TERM"), "HOME=" + n.Dir, "BERTH_HOST=unix://" + n.Socket}
	return cmd
}

// Docker prepares the docker command to run against this node, with no settings of the user's.
func (n *Node) Docker(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "docker", args...)
	cmd.Dir, cmd.Env = n.Dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + n.Dir, "DOCKER_HOST=unix://" + n.Socket}
	return cmd
}

// Finish waits for a task that has to succeed.
func (n *Node) Finish(ctx context.Context, reference string) *berthv1.Task {
	task := Must(n.API.Wait(ctx, reference))
	if task.GetState() != berthv1.TaskFinished {
		Check(fmt.Errorf("task %s is %s: %s", reference, task.GetState(), task.GetReason()))
	}
	return task
}

// RemoveTasks goes from the newest to the oldest, so that no queued task gets its turn.
func (n *Node) RemoveTasks(ctx context.Context) {
	var group errgroup.Group
	group.SetLimit(32)
	for _, task := range Must(n.API.Tasks(ctx, true)) {
		group.Go(func() error { return n.API.Remove(ctx, task.GetId(), true) })
	}
	Check(group.Wait())
}
