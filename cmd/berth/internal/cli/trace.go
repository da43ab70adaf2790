package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/containerizer/client"
)

func (a *app) traceCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:               "trace [flags] TASK",
		Short:             "Draw the steps of a task's launch and destroy",
		Args:              oneTask,
		ValidArgsFunction: a.completeTasks(anyTask),
		RunE: a.withClient(func(ctx context.Context, daemon *client.Client, args []string) error {
			task, err := daemon.Task(ctx, args[0])
			if err != nil {
				return err
			}
			trace, err := daemon.Trace(ctx, task.GetId())
			switch {
			case err != nil:
				return err
			case asJSON:
				return render.JSON(a.stdout, render.Array(trace.GetSpans()))
			}
			return a.print(render.Waterfall(trace, task.GetGpus(), time.Now()))
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the spans as a JSON array")
	return cmd
}
