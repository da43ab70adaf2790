package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/messages/berthv1"
)

var contenders = []string{"alpha", "beta", "gamma", "delta", "epsilon"}

func (s *stage) showQueue(ctx context.Context) error {
	heading("More tasks than fit")
	if err := s.show(ctx, "gpus"); err != nil {
		return err
	}
	share := strconv.Itoa(max(len(s.gpus)/2, 1))
	for _, name := range contenders {
		if err := s.show(ctx, "run", "-d", "--name", name, "--gpus", share, s.image, "sleep", "3"); err != nil {
			return err
		}
	}
	if err := s.show(ctx, "ps"); err != nil {
		return err
	}

	heading("They take their turns")
	var origin time.Time
	for _, name := range contenders {
		task, err := s.api.Wait(ctx, name)
		if err != nil {
			return err
		}
		if task.GetState() != berthv1.TaskFinished {
			return fmt.Errorf("%s %s: %s", name, task.GetState(), task.GetReason())
		}
		if origin.IsZero() {
			origin = task.GetCreatedAt().AsTime()
		}
		fmt.Println(turn(task, origin))
	}
	return nil
}

// turn draws the time that a task waited, and the time that it ran.
func turn(task *berthv1.Task, origin time.Time) string {
	column := func(t time.Time) int { return int(t.Sub(origin) / (250 * time.Millisecond)) }
	created, started, ended := column(task.GetCreatedAt().AsTime()), column(task.GetStartedAt().AsTime()), column(task.GetEndedAt().AsTime())
	var indexes []string
	for _, gpu := range task.GetGpus() {
		indexes = append(indexes, strconv.Itoa(int(gpu.GetIndex())))
	}
	return fmt.Sprintf("%-8s GPU %-8s %s%s%s", task.GetName(), strings.Join(indexes, ","),
		strings.Repeat(" ", created), strings.Repeat("·", started-created), strings.Repeat("█", ended-started))
}

func (s *stage) showIsolation(ctx context.Context) error {
	heading("A task cannot open another's GPU, even by making the device itself")
	gpu := s.gpus[0]
	if err := s.show(ctx, "run", "-d", "--name", "owner", "--gpus", fmt.Sprint("device=", gpu.GetIndex()), s.image, "sleep", "600"); err != nil {
		return err
	}
	breakIn := fmt.Sprintf("mknod /tmp/gpu c 195 %d && cat /tmp/gpu", gpu.GetMinor())
	err := s.show(ctx, "run", "--name", "intruder", "--gpus", strconv.Itoa(min(len(s.gpus)-1, 1)), s.image, "sh", "-c", breakIn)
	if _, failed := errors.AsType[*exec.ExitError](err); !failed {
		return errors.Join(errors.New("the intruder was not refused"), err)
	}

	var said strings.Builder
	if err := s.api.Logs(ctx, "intruder", client.LogOptions{}, func(chunk *berthv1.ReadLogsResponse) error {
		said.Write(chunk.GetData())
		return nil
	}); err != nil {
		return err
	}
	if !strings.Contains(said.String(), "Operation not permitted") {
		return fmt.Errorf("the intruder failed, but not because the kernel refused it: %q", said.String())
	}
	return s.show(ctx, "gpus")
}

func (s *stage) showTrace(ctx context.Context) error {
	heading("The trace of a task that had to wait")
	return s.show(ctx, "trace", contenders[len(contenders)-1])
}

// show prints a command as one would type it, and runs it.
func (s *stage) show(ctx context.Context, args ...string) error {
	line := []string{"$ berth"}
	for _, arg := range args {
		if strings.Contains(arg, " ") {
			arg = "'" + arg + "'"
		}
		line = append(line, arg)
	}
	fmt.Println(strings.Join(line, " "))

	cmd := exec.CommandContext(ctx, s.berth, args...)
	cmd.Env = append(os.Environ(), "BERTH_HOST="+s.host)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("berth %s: %w", args[0], err)
	}
	return nil
}
