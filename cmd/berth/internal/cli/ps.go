package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/messages/berthv1"
)

func (a *app) psCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ps",
		Short: "List tasks, newest first",
		Example: `  berth ps -f user=$USER -f status=queued
  berth ps -a --array sweep -f status=failed
  berth ps --format 'table {{.Names}}\t{{.GPUs}}\t{{.Ports}}'`,
		SuggestFor: []string{"list", "ls", "tasks", "queue"},
		Args:       noArguments,
	}
	all := cmd.Flags().BoolP("all", "a", false, "include tasks that have ended")
	array := cmd.Flags().String("array", "", "list the tasks of `ARRAY`, which otherwise share one row")
	conditions := cmd.Flags().StringArrayP("filter", "f", nil, "list only tasks with `KEY=VALUE`, by "+filterKeyList())
	quiet := cmd.Flags().BoolP("quiet", "q", false, "print only the ids")
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	template := cmd.Flags().String("format", "", "print each task by a Go `TEMPLATE`; \"table \" before it adds a header")
	_ = cmd.RegisterFlagCompletionFunc("array", a.completeTasks(func(task *berthv1.Task) bool { return task.GetArray() != nil }))

	cmd.RunE = a.withClient(func(ctx context.Context, daemon *client.Client, _ []string) error {
		if err := oneOutput(cmd, "quiet", "json", "format"); err != nil {
			return err
		}
		filter, err := parseFilter(*conditions)
		if err != nil {
			return err
		}
		if *quiet {
			*template = "{{.ID}}"
		}
		var format *render.Format
		if *template != "" && *template != "table" {
			if format, err = render.ParseFormat(*template); err != nil {
				return fmt.Errorf("invalid --format: %w", err)
			}
		}

		tasks, err := daemon.ArrayTasks(ctx, *array, *all || filter.asksForEnded())
		if err != nil {
			return err
		}
		tasks = slices.DeleteFunc(tasks, filter.excludes)
		switch {
		case *asJSON:
			return render.JSON(a.stdout, render.Array(tasks))
		case format == nil:
			return a.print(render.Tasks(tasks, time.Now()))
		}
		text, err := format.Tasks(tasks, time.Now())
		if err != nil {
			return fmt.Errorf("invalid --format: %w", err)
		}
		return a.print(text)
	})
	return cmd
}
