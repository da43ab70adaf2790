package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/berth/berth/cmd/berth/internal/e2e/rig"
	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/executor"
	"github.com/berth/berth/messages/berthv1"
)

const admin, user, neighbour rig.User = 0, 61101, 61102

// install puts berth where users can run it, and its runtime shim on the PATH of an engine that starts later.
func install(r *rig.Rig) {
	r.Berth = r.OpenProgram()
	folder := filepath.Dir(r.Berth)
	rig.Check(os.Symlink(r.Berth, filepath.Join(folder, executor.ShimName)), os.Setenv("PATH", folder+":"+os.Getenv("PATH")))
}

// A node has one simulated GPU, and is used by one caller.
type node struct {
	*rig.Node
	bench  *bench
	caller rig.User
	api    *client.Client
}

// startNode returns a plain user's node.
func (b *bench) startNode(ctx context.Context, flags ...string) node {
	flags = append(flags, "--simulate-gpus=1", fmt.Sprint("--socket-group=", rig.UsersGID))
	return node{Node: b.StartNode(ctx, nil, flags...), bench: b}.as(user)
}

func (n node) as(caller rig.User) node {
	if n.caller, n.api = caller, n.API; caller != admin {
		socket := filepath.Join(n.Dir, fmt.Sprint("relay", caller))
		listener := rig.Must(net.ListenUnix("unix", &net.UnixAddr{Name: socket}))
		n.bench.CloseLater(listener)
		go caller.Relay(listener, n.Socket)
		n.api = rig.Must(client.New(client.Config{Host: "unix://" + socket}))
	}
	return n
}

// launch returns the task's id.
func (n node) launch(ctx context.Context, spec *berthv1.TaskSpec) string {
	return rig.Must(n.api.Launch(ctx, spec)).GetId()
}

// berth and docker prepare the caller's commands, both for this node.
func (n node) berth(ctx context.Context, args ...string) *exec.Cmd {
	return n.own(n.Command(ctx, args...))
}

func (n node) docker(ctx context.Context, args ...string) *exec.Cmd {
	return n.own(n.Docker(ctx, args...))
}

func (n node) own(cmd *exec.Cmd) *exec.Cmd {
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: n.caller.Credential()}
	return cmd
}
