package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/render"
)

func (a *app) traceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "trace [flags] TASK",
		Short:             "Draw the steps of a task's launch and destroy",
		Args:              oneTask,
		ValidArgsFunction: a.completeTasks(anyTask),
	}
	return a.listingCommand(cmd, "the spans as a JSON array", func(ctx context.Context, args []string) (listing, error) {
		task, err := a.daemon.Task(ctx, args[0])
		if err != nil {
			return listing{}, err
		}
		trace, err := a.daemon.Trace(ctx, task.GetId())
		return listing{json: render.Array(trace.GetSpans()), text: render.Waterfall(trace, task.GetGpus(), time.Now())}, err
	})
}
