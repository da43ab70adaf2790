package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/berth/berth/containerizer/client"
)

func (a *app) rmiCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "rmi IMAGE...",
		Short: "Remove your own tags, and the images that nothing else needs",
		Args:  atLeastOne("an image's name or id"),
		RunE: a.withClient(func(ctx context.Context, daemon *client.Client, args []string) error {
			return a.each(args, func(arg string) (string, error) { return echo(arg), daemon.RemoveImage(ctx, arg) })
		}),
	}
}
