package cli

import (
	"context"

	"github.com/spf13/cobra"
)

func (a *app) rmCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:               "rm [flags] TASK...",
		Short:             "Remove ended tasks, with their containers, logs and sandboxes",
		SuggestFor:        []string{"remove", "delete"},
		Args:              someTasks,
		ValidArgsFunction: a.completeTasks(anyTask),
		RunE: a.withClient(func(ctx context.Context, args []string) error {
			return a.changeEach(args, func(arg string) error { return a.daemon.Remove(ctx, arg, force) })
		}),
	}
	cmd.Flags().BoolVarP(&force, "force", "f", false, "first kill a task that has not ended")
	return cmd
}
