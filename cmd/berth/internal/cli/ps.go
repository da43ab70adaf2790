package cli

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/containerizer/client"
)

func (a *app) psCommand() *cobra.Command {
	var all, quiet, asJSON bool
	cmd := &cobra.Command{
		Use:        "ps",
		Short:      "List tasks, newest first",
		SuggestFor: []string{"list", "ls", "tasks", "queue"},
		Args:       noArguments,
		RunE: a.withClient(func(ctx context.Context, daemon *client.Client, _ []string) error {
			if quiet && asJSON {
				return errors.New("--quiet and --json ask for different output: give one of them")
			}
			tasks, err := daemon.Tasks(ctx, all)
			switch {
			case err != nil:
				return err
			case asJSON:
				return render.JSON(a.stdout, render.Array(tasks))
			case quiet:
				var ids strings.Builder
				for _, task := range tasks {
					ids.WriteString(task.GetId() + "\n")
				}
				return a.print(ids.String())
			}
			return a.print(render.Tasks(tasks, time.Now()))
		}),
	}
	cmd.Flags().BoolVarP(&all, "all", "a", false, "include tasks that have ended")
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only the ids")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	return cmd
}
