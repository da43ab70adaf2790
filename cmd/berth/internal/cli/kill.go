package cli

import (
	"context"
	"fmt"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/berth/berth/containerizer/runflags"
)

func (a *app) killCommand() *cobra.Command {
	var signalName string
	cmd := &cobra.Command{
		Use:               "kill [flags] TASK...",
		Short:             "Kill tasks at once, or send them a signal",
		Args:              someTasks,
		ValidArgsFunction: a.completeTasks(notEnded),
		RunE: a.withClient(func(ctx context.Context, args []string) error {
			signal, err := runflags.ParseSignal(signalName)
			if err != nil {
				return fmt.Errorf("invalid --signal %q: %w", signalName, err)
			}
			return a.changeEach(args, func(arg string) error {
				if signal != syscall.SIGKILL {
					return a.daemon.Signal(ctx, arg, signal)
				}
				// Unlike a signal, this ends a queued task too, and needs no engine.
				_, err := a.daemon.Stop(ctx, arg, 0)
				return err
			})
		}),
	}
	cmd.Flags().StringVarP(&signalName, "signal", "s", "KILL", "send `SIGNAL`, a name or a number, to the task's program")
	return cmd
}
