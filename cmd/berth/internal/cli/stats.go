package cli

import (
	"context"
	"slices"
	"time"

	"connectrpc.com/connect"
	"github.com/charmbracelet/x/ansi"
	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/clock"
)

func (a *app) statsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "stats [flags] [TASK...]",
		Short:             "Show each second the CPU and memory that tasks use, by default all of yours",
		ValidArgsFunction: a.completeTasks(isRunning),
	}
	once := cmd.Flags().Bool("no-stream", false, "print one table, and leave")
	cmd.RunE = a.withClient(func(ctx context.Context, args []string) error {
		before, err := a.sample(ctx, args)
		for err == nil {
			clock.Sleep(ctx, time.Second)
			var now []render.Sample
			if now, err = a.sample(ctx, args); err != nil {
				break
			}
			text := render.Stats(before, now)
			if *once {
				return a.print(text)
			}
			if isTerminal(a.stdout) {
				text = ansi.CursorHomePosition + ansi.EraseEntireScreen + text
			}
			before, err = now, a.print(text)
		}
		return err
	})
	return cmd
}

// sample leaves out the tasks that are not running.
func (a *app) sample(ctx context.Context, names []string) (samples []render.Sample, err error) {
	var tasks []*berthv1.Task
	for _, name := range names {
		task, err := a.daemon.Task(ctx, name)
		named := []*berthv1.Task{task}
		if task.GetGang() != nil {
			named, err = a.daemon.ArrayTasks(ctx, task.GetId(), false)
		}
		if err != nil {
			return nil, err
		}
		tasks = append(tasks, named...)
	}
	if len(names) == 0 {
		if tasks, err = a.ownTasks(ctx, client.EveryArray, false); err != nil {
			return nil, err
		}
		tasks = slices.DeleteFunc(tasks, func(task *berthv1.Task) bool { return task.RunsOthers() || !isRunning(task) })
	}
	for _, task := range tasks {
		switch used, err := a.daemon.Stats(ctx, task.GetId()); {
		case err == nil:
			samples = append(samples, render.Sample{Task: task, Used: used})
		case connect.CodeOf(err) != connect.CodeFailedPrecondition && connect.CodeOf(err) != connect.CodeNotFound:
			return nil, err
		}
	}
	return samples, nil
}
