package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/messages/berthv1"
)

func (a *app) createCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create [flags] IMAGE [COMMAND...]",
		Short: "Make a task that waits for `berth start`, and stays until it is removed",
		Args:  atLeastOne("an image"),
	}
	specOf := a.addTaskFlags(cmd)
	addLongHelp(cmd)
	cmd.RunE = a.withClient(func(ctx context.Context, args []string) error {
		spec, err := specOf(args)
		if err != nil {
			return err
		}
		task, err := a.daemon.Create(a.inheritTrace(ctx), spec)
		if err != nil {
			return err
		}
		task, err = a.daemon.Watch(ctx, task.GetId(), func(now *berthv1.Task) {
			if a.status.InPlace() {
				a.status.Progress(now.GetState(), render.Reason(now))
			}
		})
		if a.status.Progress("", ""); err != nil {
			return err
		}
		if task.GetState() != berthv1.TaskCreated {
			return errors.New(render.Reason(task))
		}
		return a.print(line(task.GetId()))
	})
	return cmd
}

func (a *app) startCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "start [flags] TASK...",
		Short: "Queue tasks that have ended or were created, with their files as they were",
		Example: `  berth run -it --name dev --gpus 1 IMAGE bash
  berth start -ai dev`,
		Args:              someTasks,
		ValidArgsFunction: a.completeTasks((*berthv1.Task).Ended),
		Annotations:       passesOnExitCode,
	}
	attach := cmd.Flags().BoolP("attach", "a", false, "stay with the task as run does, and take its exit code")
	interactive := cmd.Flags().BoolP("interactive", "i", false, "attach, and pass on stdin if the task was made with -i")
	detachKeys := addDetachKeys(cmd)
	cmd.RunE = a.withClient(func(ctx context.Context, args []string) error {
		if !*attach && !*interactive {
			return a.changeEach(args, func(arg string) error {
				task, err := a.daemon.Start(ctx, arg)
				if err != nil {
					return err
				}
				return a.awaitStart(ctx, arg, task)
			})
		}
		if len(args) > 1 {
			return errors.New("only one task can be attached to: drop -a and -i, or start them one by one")
		}
		task, err := a.daemon.Task(ctx, args[0])
		if err != nil {
			return err
		}
		stdin := *interactive && task.GetSpec().GetStdin()
		start := func(ctx context.Context) (*berthv1.Task, error) { return a.daemon.Start(ctx, task.GetId()) }
		return a.attach(ctx, task, stdin && task.GetSpec().GetTty(), stdin, *detachKeys, start)
	})
	return cmd
}

func (a *app) restartCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "restart [flags] TASK...",
		Short:             "Stop tasks and start them, at the back of the queue",
		Args:              someTasks,
		ValidArgsFunction: a.completeTasks(anyTask),
	}
	return a.stopping(cmd, func(ctx context.Context, arg string, grace time.Duration) error {
		task, err := a.daemon.Restart(ctx, arg, grace)
		if err != nil {
			return err
		}
		return a.awaitStart(ctx, arg, task)
	})
}

// awaitStart returns when a task runs, so that an exec can follow, or has to wait in the queue.
func (a *app) awaitStart(ctx context.Context, name string, task *berthv1.Task) error {
	task, err := a.watchUntil(ctx, task, func(now *berthv1.Task) bool {
		return isRunning(now) || now.GetState() == berthv1.TaskUnreachable || now.GetQueuePosition() > 0
	})
	if task.Ended() && task.GetStartedAt() == nil {
		return fmt.Errorf("task %s did not start: %s", name, render.Reason(task))
	}
	return err
}

func (a *app) renameCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "rename TASK NAME",
		Short:             "Give a task another name",
		Args:              exactly(2, "needs a task and its new name"),
		ValidArgsFunction: firstOnly(a.completeTasks(anyTask)),
		RunE: a.withClient(func(ctx context.Context, args []string) error {
			return a.daemon.Rename(ctx, args[0], args[1])
		}),
	}
}

func (a *app) commitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "commit [flags] TASK IMAGE",
		Short:             "Make an image of a task's files, less its mounts, under a tag of your own",
		Args:              exactly(2, "needs a task and a name for the image"),
		ValidArgsFunction: firstOnly(a.completeTasks(anyTask)),
	}
	changes := cmd.Flags().StringArrayP("change", "c", nil, "apply a Dockerfile's `INSTRUCTION` that runs nothing, such as ENV or CMD")
	cmd.RunE = a.withClient(func(ctx context.Context, args []string) error {
		id, err := a.daemon.Commit(ctx, args[0], args[1], *changes...)
		if err != nil {
			return err
		}
		return a.print(line(id))
	})
	return cmd
}
