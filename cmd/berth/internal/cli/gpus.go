package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/containerizer/client"
)

func (a *app) gpusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "gpus",
		Short: "List the GPUs, with their state, holder and readings",
		Args:  subcommandsOnly,
	}
	topology := cmd.Flags().Bool("topology", false, "draw the links between the GPUs")
	const what = "a GPU's index or UUID"
	cmd.AddCommand(
		a.changeCommand("drain [NODE:]GPU...", "Keep GPUs from new tasks; a task that holds one goes on", what, (*client.Client).Drain),
		a.changeCommand("undrain [NODE:]GPU...", "Return drained or unhealthy GPUs to service", what, (*client.Client).Undrain),
	)
	return a.listingCommand(cmd, jsonArray, func(ctx context.Context, _ []string) (listing, error) {
		gpus, err := a.daemon.GPUs(ctx)
		if *topology {
			return listing{render.Array(gpus.GetTopology()), render.Topology(gpus), gpus.GetProblem()}, err
		}
		return listing{render.Array(gpus.GetGpus()), render.GPUs(gpus.GetGpus()), gpus.GetProblem()}, err
	})
}
