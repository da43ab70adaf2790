package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/berth/berth/cmd/berth/internal/e2e/rig"
	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/messages/berthv1"
)

// contenders are submitted in this order, and bob's still does not wait for all of alice'd.
var contenders = []struct {
	user
	task string
}{{alice, "alpha"}, {alice, "beta"}, {alice, "gamma"}, {alice, "delta"}, {bob, "epsilon"}}

func (d *demo) showQueue(ctx context.Context) {
	heading("Two plain users, with more tasks than fit")
	d.show(ctx, alice, "gpus")
	share := strconv.Itoa(max(len(d.gpus)/2, 1))
	for _, c := range contenders {
		d.show(ctx, c.user, "run", "-d", "--name", c.task, "--gpus", share, d.image, "sleep", "3")
	}
	d.show(ctx, bob, "ps")

	heading("They take their turns")
	var origin time.Time
	for _, c := range contenders {
		task := d.Finish(ctx, c.task)
		if origin.IsZero() {
			origin = task.GetCreatedAt().AsTime()
		}
		fmt.Println(turn(task, origin))
	}
}

// turn draws the time that a task waited, and the time that it ran.
func turn(task *berthv1.Task, origin time.Time) string {
	column := func(t time.Time) int { return int(t.Sub(origin) / (250 * time.Millisecond)) }
	created, started, ended := column(task.GetCreatedAt().AsTime()), column(task.GetStartedAt().AsTime()), column(task.GetEndedAt().AsTime())
	var indexes []string
	for _, gpu := range task.GetGpus() {
		indexes = append(indexes, strconv.Itoa(int(gpu.GetIndex())))
	}
	return fmt.Sprintf("%-6s %-8s GPU %-8s %s%s%s", task.GetUser(), task.GetName(), strings.Join(indexes, ","),
		strings.Repeat(" ", created), strings.Repeat("·", started-created), strings.Repeat("█", ended-started))
}

func (d *demo) showDocker(ctx context.Context) {
	heading("The docker command, with DOCKER_HOST set to berth's socket, waits its turn too")
	all := strconv.Itoa(len(d.gpus))
	run(alice, d.Docker(ctx, "run", "-d", "--name", "train", "--gpus", all, d.image, "sleep", "4"))
	d.show(ctx, bob, "ps")
	run(bob, d.Docker(ctx, "ps"))
	run(bob, d.Docker(ctx, "run", "--rm", "--gpus", "1", d.image, "sh", "-c", "ls /dev/nvidia*"))
}

func (d *demo) showIsolation(ctx context.Context) {
	heading("A task has only its own GPUs")
	gpu := d.gpus[0]
	d.show(ctx, alice, "run", "-d", "--name", "owner", "--gpus", fmt.Sprint("device=", gpu.GetIndex()), d.image, "sleep", "600")
	others := strconv.Itoa(min(len(d.gpus)-1, 1))
	d.show(ctx, bob, "run", "--gpus", others, d.image, "sh", "-c", "id -un; ls /dev/nvidia*")

	heading("Even root's task cannot open another's GPU, by making the device itself")
	breakIn := fmt.Sprintf("mknod /tmp/gpu c 195 %d && cat /tmp/gpu", gpu.GetMinor())
	err := rig.Try(func() {
		d.show(ctx, admin, "run", "--name", "intruder", "--gpus", others, d.image, "sh", "-c", breakIn)
	})
	if _, failed := errors.AsType[*exec.ExitError](err); !failed {
		rig.Check(errors.New("the intruder was not refused"), err)
	}

	var said strings.Builder
	rig.Check(d.API.Logs(ctx, "intruder", client.LogOptions{}, func(chunk *berthv1.ReadLogsResponse) error {
		said.Write(chunk.GetData())
		return nil
	}))
	if !strings.Contains(said.String(), "Operation not permitted") {
		rig.Check(fmt.Errorf("the intruder failed, but not because the kernel refused it: %q", said.String()))
	}
	d.show(ctx, bob, "gpus")
}

func (d *demo) showTrace(ctx context.Context) {
	heading("The trace of a task that had to wait")
	last := contenders[len(contenders)-1]
	d.show(ctx, last.user, "trace", last.task)
}

func (d *demo) show(ctx context.Context, u user, args ...string) { run(u, d.Command(ctx, args...)) }

// run prints a command as the user would type it, and runs it as them.
func run(u user, cmd *exec.Cmd) {
	program, args := filepath.Base(cmd.Path), cmd.Args[1:]
	line := []string{u.name + "$ " + program}
	for _, arg := range args {
		if strings.Contains(arg, " ") {
			arg = "'" + arg + "'"
		}
		line = append(line, arg)
	}
	fmt.Println(strings.Join(line, " "))

	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: u.uid.Credential()}
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		rig.Check(fmt.Errorf("%s %s: %w", program, args[0], err))
	}
}
