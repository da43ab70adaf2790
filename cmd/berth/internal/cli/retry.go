package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/messages/berthv1"
)

func (a *app) retryCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "retry ARRAY...",
		Short: "Run again the indexes of ended arrays that did not succeed",
		Args:  atLeastOne("an array's id or name"),
		ValidArgsFunction: a.completeTasks(func(task *berthv1.Task) bool {
			return task.GetArray() != nil && task.Ended() && task.GetState() != berthv1.TaskFinished
		}),
		RunE: a.withClient(func(ctx context.Context, daemon *client.Client, args []string) error {
			return a.each(args, func(arg string) (string, error) {
				_, err := daemon.Retry(ctx, arg)
				return echo(arg), err
			})
		}),
	}
}
