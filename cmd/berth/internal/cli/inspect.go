package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/render"
)

func (a *app) inspectCommand() *cobra.Command {
	var format string
	cmd := &cobra.Command{
		Use:               "inspect [flags] TASK...",
		Short:             "Print all that is known of tasks, as one JSON object each",
		Args:              someTasks,
		ValidArgsFunction: a.completeTasks(anyTask),
		RunE: a.withClient(func(ctx context.Context, args []string) error {
			return a.each(args, func(arg string) (string, error) {
				task, err := a.daemon.Task(ctx, arg)
				if err != nil {
					return "", err
				}
				if format == "" {
					return indented(task)
				}
				text, err := render.Inspect(format, task)
				if err != nil {
					err = fmt.Errorf("invalid --format: %w; use the keys that `berth inspect` prints", err)
				}
				return text, err
			})
		}),
	}
	cmd.Flags().StringVarP(&format, "format", "f", "", "print each by a Go `TEMPLATE`, such as {{.state}} or {{.State.ExitCode}}")
	return cmd
}
