package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/messages/berthv1"
)

func (a *app) eventsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "events",
		Short: "Print each change of any task's state, from now on",
		Args:  noArguments,
		RunE: a.withClient(func(ctx context.Context, daemon *client.Client, _ []string) error {
			connections := 0
			return daemon.Events(ctx, func(event *berthv1.WatchEventsResponse) error {
				switch {
				case event.GetTask() == nil:
					if connections++; connections > 1 {
						a.status.Notice("the daemon is back; changes in the meantime are not shown, but `berth ps -a` has their results")
					}
					return nil
				case asJSON:
					return render.JSONLine(a.stdout, render.Object(event))
				}
				return a.print(render.Event(event))
			})
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object on each line")
	return cmd
}
