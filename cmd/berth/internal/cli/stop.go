package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/containerizer/client"
)

func (a *app) stopCommand() *cobra.Command {
	var seconds int32
	cmd := &cobra.Command{
		Use:        "stop [flags] TASK...",
		Short:      "Stop tasks, queued or running, and wait until their GPUs are free",
		SuggestFor: []string{"cancel"},
		Args:       someTasks,
		RunE: a.withClient(func(ctx context.Context, daemon *client.Client, args []string) error {
			if seconds < 0 {
				return fmt.Errorf("invalid --timeout %d: give the seconds to wait before SIGKILL, or 0 to kill at once", seconds)
			}
			return a.each(args, func(arg string) (string, error) {
				_, err := daemon.Stop(ctx, arg, time.Duration(seconds)*time.Second)
				return echo(arg), err
			})
		}),
	}
	cmd.Flags().Int32VarP(&seconds, "timeout", "t", int32(client.DefaultGrace/time.Second), "the `SECONDS` between the stop signal and SIGKILL")
	return cmd
}
