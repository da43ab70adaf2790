package cli

import (
	"context"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/containerizer/runflags"
)

func (a *app) updateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "update [flags] TASK...",
		Short: "Change a task's GPUs, CPUs, memory, time limit or priority",
		Long: `Change a task's GPUs, CPUs, memory, time limit or priority.

A task that waits keeps its time of submission. Of an array, the indexes that
have yet to start are changed.

If what a running task needs is not free, nothing changes. A GPU that one of its
processes has open is not given up, and the error names that process.`,
		Example: `  berth update notebook --gpus 2
  berth update train --time-limit 12h
  berth update sweep --priority 10`,
		SuggestFor:        []string{"resize", "extend"},
		Args:              someTasks,
		ValidArgsFunction: a.completeTasks(notEnded),
	}
	runflags.AddUpdate(cmd.Flags())
	runflags.AddPriority(cmd.Flags())
	cmd.RunE = a.withClient(func(ctx context.Context, args []string) error {
		change, err := runflags.Update(cmd.Flags())
		if err != nil {
			return err
		}
		return a.changeEach(args, func(arg string) error {
			change := proto.CloneOf(change)
			change.Task = arg
			_, err := a.daemon.Update(ctx, change)
			return err
		})
	})
	return cmd
}
