package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/render"
)

func (a *app) portCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "port TASK [PORT[/udp]]",
		Short: "Print the node's address for each port that a task publishes, or for one",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 2 {
				return usageError(cmd, "port takes a task, and at most one port")
			}
			return someTasks(cmd, args)
		},
		ValidArgsFunction: firstOnly(a.completeTasks(isRunning)),
		RunE: a.withClient(func(ctx context.Context, args []string) error {
			task, err := a.daemon.Task(ctx, args[0])
			if err != nil {
				return err
			}
			var lines strings.Builder
			for _, port := range task.GetPorts() {
				if inside, outside := render.Port(port); len(args) == 1 {
					lines.WriteString(line(inside + " -> " + outside))
				} else if inside == args[1] || inside == args[1]+"/tcp" {
					lines.WriteString(line(outside))
				}
			}
			if len(args) == 2 && lines.Len() == 0 {
				return fmt.Errorf("task %s publishes no port %q now; `berth port %[1]s` lists those that it does", args[0], args[1])
			}
			return a.print(lines.String())
		}),
	}
}
