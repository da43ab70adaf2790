package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth/berth/containerizer/client"
)

func (a *app) waitCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "wait TASK...",
		Short:             "Wait for tasks to end, and print their exit codes",
		Args:              someTasks,
		ValidArgsFunction: a.completeTasks(anyTask),
		RunE: a.withClient(func(ctx context.Context, daemon *client.Client, args []string) error {
			return a.each(args, func(arg string) (string, error) {
				task, err := daemon.Wait(ctx, arg)
				return fmt.Sprintln(task.GetExitCode()), err
			})
		}),
	}
}
