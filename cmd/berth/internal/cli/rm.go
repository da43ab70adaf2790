package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/berth/berth/containerizer/client"
)

func (a *app) rmCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:               "rm [flags] TASK...",
		Short:             "Remove ended tasks, with their containers, logs and sandboxes",
		SuggestFor:        []string{"remove", "delete"},
		Args:              someTasks,
		ValidArgsFunction: a.completeTasks(anyTask),
		RunE: a.withClient(func(ctx context.Context, daemon *client.Client, args []string) error {
			return a.each(args, func(arg string) (string, error) {
				return echo(arg), daemon.Remove(ctx, arg, force)
			})
		}),
	}
	cmd.Flags().BoolVarP(&force, "force", "f", false, "first kill a task that has not ended")
	return cmd
}
