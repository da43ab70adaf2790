package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/containerizer/client"
)

func (a *app) stopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "stop [flags] TASK...",
		Short:             "Stop tasks, queued or running, and wait until their GPUs are free",
		SuggestFor:        []string{"cancel"},
		Args:              someTasks,
		ValidArgsFunction: a.completeTasks(notEnded),
	}
	return a.stopping(cmd, func(ctx context.Context, task string, grace time.Duration) error {
		_, err := a.daemon.Stop(ctx, task, grace)
		return err
	})
}

// stopping makes cmd stop each of its tasks, with the grace period that it is given.
func (a *app) stopping(cmd *cobra.Command, stop func(ctx context.Context, task string, grace time.Duration) error) *cobra.Command {
	seconds := cmd.Flags().Int32P("timeout", "t", 0, "the `SECONDS` between the stop signal and SIGKILL (default: the task's --stop-timeout, or 10)")
	cmd.RunE = a.withClient(func(ctx context.Context, args []string) error {
		if *seconds < 0 {
			return fmt.Errorf("invalid --timeout %d: give the seconds to wait before SIGKILL, or 0 to kill at once", *seconds)
		}
		grace := client.DefaultGrace
		if cmd.Flags().Changed("timeout") {
			grace = time.Duration(*seconds) * time.Second
		}
		return a.changeEach(args, func(task string) error { return stop(ctx, task, grace) })
	})
	return cmd
}
