package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/display"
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

	cmd.RunE = a.withClient(func(ctx context.Context, _ []string) error {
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

		if format == nil && !*asJSON && !*all && *array == "" && len(filter) == 0 {
			return a.printTasks(ctx)
		}
		tasks, err := a.daemon.ArrayTasks(ctx, *array, *all || filter.asksForEnded())
		if err != nil {
			return err
		}
		tasks = slices.DeleteFunc(tasks, filter.excludes)
		switch {
		case *asJSON:
			return render.JSON(a.stdout, render.Array(tasks))
		case format == nil:
			return a.print(render.Tasks(tasks, render.InFleet(tasks), time.Now()))
		}
		text, err := format.Tasks(tasks, time.Now())
		if err != nil {
			return fmt.Errorf("invalid --format: %w", err)
		}
		return a.print(text)
	})
	return cmd
}

// firstScreen is how many tasks are printed before the rest are asked for.
const firstScreen = 100

func (a *app) printTasks(ctx context.Context) error {
	first, err := a.daemon.NewestTasks(ctx, firstScreen+1)
	if err != nil {
		return err
	}
	if len(first) <= firstScreen {
		return a.print(render.Tasks(first, render.InFleet(first), time.Now()))
	}
	// The columns must suit the rest too, and a fleet's newest tasks may all lack a node.
	info, err := a.daemon.Info(ctx)
	if err != nil {
		return err
	}
	first, inFleet := first[:firstScreen], info.GetNode() != ""
	if err := a.print(render.Tasks(first, inFleet, time.Now())); err != nil {
		return err
	}
	rest, err := a.daemon.Tasks(ctx, false)
	if err != nil {
		return err
	}
	rest = slices.DeleteFunc(rest, func(task *berthv1.Task) bool { return display.NewestFirst(task, first[firstScreen-1]) <= 0 })
	// Drawn with the first, no column is narrower than it was.
	lines := strings.SplitAfterN(render.Tasks(append(first, rest...), inFleet, time.Now()), "\n", 1+firstScreen+1)
	return a.print(lines[1+firstScreen])
}

// ownTasks is ArrayTasks less other users'. Only the daemon knows whom a certificate stands for.
func (a *app) ownTasks(ctx context.Context, array string, all bool) ([]*berthv1.Task, error) {
	info, err := a.daemon.Info(ctx)
	if err != nil {
		return nil, err
	}
	tasks, err := a.daemon.ArrayTasks(ctx, array, all)
	return slices.DeleteFunc(tasks, func(task *berthv1.Task) bool { return task.GetUid() != info.GetCallerUid() }), err
}
