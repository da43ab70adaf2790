package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/messages/berthv1"
)

// A node is a berth daemon with one simulated GPU, and a folder, a socket and
// cgroups of its own.
type node struct {
	rig *rig
	api *client.Client
	// daemon is the latest one.
	daemon               *server
	dir, workDir, socket string
	flags                []string
}

// startNode runs a daemon until the row ends, and then removes its tasks.
func (r *rig) startNode(ctx context.Context, flags ...string) (*node, error) {
	dir, err := r.folder()
	if err != nil {
		return nil, err
	}
	n := &node{rig: r, dir: dir, workDir: filepath.Join(dir, "work"), socket: filepath.Join(dir, "berth.sock"), flags: flags}
	if n.api, err = client.New(client.Config{Host: "unix://" + n.socket}); err != nil {
		return nil, err
	}
	if err := n.start(ctx); err != nil {
		return nil, err
	}
	r.later(func() error {
		ctx, cancel := cleanUpContext()
		defer cancel()
		var err error
		select {
		case <-n.daemon.exited:
			err = n.start(ctx)
		default:
		}
		if err == nil {
			err = n.removeTasks(ctx)
		}
		n.daemon.stop()
		return err
	})
	return n, nil
}

// start runs the daemon, and returns within a few milliseconds of its first answer.
func (n *node) start(ctx context.Context) error {
	cmd := n.command(append([]string{
		"daemon", "--socket", n.socket, "--work-dir", n.workDir, "--cgroups-root", filepath.Base(n.dir),
		"--docker-host", n.rig.engine.Host(), "--simulate-gpus", "1",
	}, n.flags...)...)
	daemon, err := startServer(ctx, cmd, filepath.Join(n.dir, "daemon.log"), 5*time.Millisecond, func(*server) error {
		_, err := n.api.Info(ctx)
		return err
	})
	if err == nil {
		n.daemon = daemon
	}
	return err
}

// command prepares berth to run against this node.
func (n *node) command(args ...string) *exec.Cmd {
	cmd := exec.Command(n.rig.berth, args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + n.dir, "BERTH_HOST=unix://" + n.socket}
	return cmd
}

// finish waits for a task that has to succeed.
func (n *node) finish(ctx context.Context, id string) error {
	task, err := n.api.Wait(ctx, id)
	if err == nil && task.GetState() != berthv1.TaskFinished {
		return fmt.Errorf("task %s is %s: %s", id, task.GetState(), task.GetReason())
	}
	return err
}

// removeTasks goes from the newest to the oldest, so that no queued task gets its turn.
func (n *node) removeTasks(ctx context.Context) error {
	tasks, err := n.api.Tasks(ctx, true)
	var group errgroup.Group
	group.SetLimit(32)
	for _, task := range tasks {
		group.Go(func() error { return n.api.Remove(ctx, task.GetId(), true) })
	}
	return errors.Join(err, group.Wait())
}

// shellTask runs a script, on as many GPUs as given.
func shellTask(gpus float64, script string, mounts ...*berthv1.Mount) *berthv1.TaskSpec {
	return &berthv1.TaskSpec{Image: image, Command: []string{"sh", "-c", script}, Gpus: &berthv1.GpuRequest{Count: gpus}, Mounts: mounts}
}
