package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth/berth/messages/berthv1"
)

func (a *app) waitCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "wait TASK...",
		Short:             "Wait for tasks to end, and print their exit codes",
		Args:              someTasks,
		ValidArgsFunction: a.completeTasks(anyTask),
		RunE: a.withClient(func(ctx context.Context, args []string) error {
			return a.each(args, func(arg string) (string, error) {
				task, err := a.daemon.Wait(ctx, arg)
				return fmt.Sprintln(task.GetExitCode()), err
			})
		}),
	}
}

// watchUntil returns the task once it is as wanted, or has ended.
func (a *app) watchUntil(ctx context.Context, task *berthv1.Task, wanted func(*berthv1.Task) bool) (*berthv1.Task, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var found *berthv1.Task
	task, err := a.daemon.Watch(ctx, task.GetId(), func(now *berthv1.Task) {
		if found == nil && wanted(now) {
			found = now
			cancel()
		}
	})
	if found != nil {
		return found, nil
	}
	return task, err
}
