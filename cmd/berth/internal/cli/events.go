package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/messages/berthv1"
)

func (a *app) eventsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "events",
		Short: "Print each change of any task's state, from now on",
		Args:  noArguments,
		RunE: a.withClient(func(ctx context.Context, _ []string) error {
			var connected bool
			var missing []string
			return a.daemon.Events(ctx, func(event *berthv1.WatchEventsResponse) error {
				switch {
				case event.GetTask() == nil:
					if connected || len(event.GetMissing()) > 0 {
						a.status.Notice(describeGap(missing, event.GetMissing()))
					}
					connected, missing = true, event.GetMissing()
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

func describeGap(wasMissing, missing []string) string {
	const since = "; changes in the meantime are not shown, but `berth ps -a` has their results"
	switch {
	case len(missing) > 0:
		return "some changes are not shown for now: " + strings.Join(missing, "; ")
	case len(wasMissing) > 0:
		return "every node is heard again" + since
	}
	return "the daemon is back" + since
}
