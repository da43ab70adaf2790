package cli

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/berth/berth/containerizer/client"
)

const maxSignal = 64

func (a *app) killCommand() *cobra.Command {
	var signalName string
	cmd := &cobra.Command{
		Use:               "kill [flags] TASK...",
		Short:             "Kill tasks at once, or send them a signal",
		Args:              someTasks,
		ValidArgsFunction: a.completeTasks(notEnded),
		RunE: a.withClient(func(ctx context.Context, daemon *client.Client, args []string) error {
			signal, err := parseSignal(signalName)
			if err != nil {
				return err
			}
			return a.each(args, func(arg string) (string, error) {
				if signal != syscall.SIGKILL {
					return echo(arg), daemon.Signal(ctx, arg, signal)
				}
				// Unlike a signal, this ends a queued task too, and needs no engine.
				_, err := daemon.Stop(ctx, arg, 0)
				return echo(arg), err
			})
		}),
	}
	cmd.Flags().StringVarP(&signalName, "signal", "s", "KILL", "send `SIGNAL`, a name or a number, to the task's first process")
	return cmd
}

func parseSignal(text string) (syscall.Signal, error) {
	if number, err := strconv.Atoi(text); err == nil && number >= 1 && number <= maxSignal {
		return syscall.Signal(number), nil
	}
	if signal := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(text), "SIG")); signal != 0 {
		return signal, nil
	}
	return 0, fmt.Errorf("invalid --signal %q: give a name such as TERM or USR1, or a number from 1 to %d", text, maxSignal)
}
