package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/render"
)

func (a *app) dfCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:        "df",
		Short:      "Show how full the node's disks are, and what each user has on them",
		SuggestFor: []string{"du", "disk", "system"},
		Args:       noArguments,
	}
	node := cmd.Flags().String("node", "", "measure the node of this `NAME` (default: the one that is called)")
	return a.listingCommand(cmd, "JSON", func(ctx context.Context, _ []string) (listing, error) {
		usage, err := a.daemon.DiskUsage(ctx, *node)
		return listing{json: render.Object(usage), text: render.DiskUsage(usage)}, err
	})
}
