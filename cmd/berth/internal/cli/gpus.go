package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/containerizer/client"
)

func (a *app) gpusCommand() *cobra.Command {
	var topology, asJSON bool
	cmd := &cobra.Command{
		Use:   "gpus",
		Short: "List the GPUs, with their state, holder and readings",
		Args:  subcommandsOnly,
		RunE: a.withClient(func(ctx context.Context, daemon *client.Client, _ []string) error {
			listing, err := daemon.GPUs(ctx)
			if err != nil {
				return err
			}
			if problem := listing.GetProblem(); problem != "" {
				defer a.status.Notice(problem)
			}
			switch {
			case topology && asJSON:
				return render.JSON(a.stdout, render.Array(listing.GetTopology()))
			case topology:
				return a.print(render.Topology(listing))
			case asJSON:
				return render.JSON(a.stdout, render.Array(listing.GetGpus()))
			}
			return a.print(render.GPUs(listing.GetGpus()))
		}),
	}
	cmd.Flags().BoolVar(&topology, "topology", false, "draw the links between the GPUs")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	const what = "a GPU's index or UUID"
	cmd.AddCommand(
		a.stateCommand("drain [NODE:]GPU...", "Keep GPUs from new tasks; a task that holds one goes on", what, (*client.Client).Drain),
		a.stateCommand("undrain [NODE:]GPU...", "Return drained or unhealthy GPUs to service", what, (*client.Client).Undrain),
	)
	return cmd
}

// stateCommand makes one change to each GPU or node that it is given.
func (a *app) stateCommand(use, short, what string, change func(*client.Client, context.Context, string) error) *cobra.Command {
	return &cobra.Command{
		Use:   use,
		Short: short,
		Args:  atLeastOne(what),
		RunE: a.withClient(func(ctx context.Context, daemon *client.Client, args []string) error {
			return a.each(args, func(arg string) (string, error) {
				return echo(arg), change(daemon, ctx, arg)
			})
		}),
	}
}
