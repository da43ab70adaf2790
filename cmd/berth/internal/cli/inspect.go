package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/containerizer/client"
)

func (a *app) inspectCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "inspect TASK...",
		Short:             "Print all that is known of tasks, as one JSON object each",
		Args:              someTasks,
		ValidArgsFunction: a.completeTasks(anyTask),
		RunE: a.withClient(func(ctx context.Context, daemon *client.Client, args []string) error {
			return a.each(args, func(arg string) (string, error) {
				task, err := daemon.Task(ctx, arg)
				if err != nil {
					return "", err
				}
				var object strings.Builder
				err = render.JSON(&object, render.Object(task))
				return object.String(), err
			})
		}),
	}
}
