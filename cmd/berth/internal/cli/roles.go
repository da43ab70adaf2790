package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/containerizer/client"
)

func (a *app) rolesCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:        "roles",
		Short:      "Draw the tree of roles, with their shares, use and limits",
		SuggestFor: []string{"quota", "quotas"},
		Args:       noArguments,
		RunE: a.withClient(func(ctx context.Context, daemon *client.Client, _ []string) error {
			listing, err := daemon.Roles(ctx)
			if err != nil {
				return err
			}
			if problem := listing.GetProblem(); problem != "" {
				defer a.status.Notice("the last good roles file is still in force: " + problem)
			}
			if asJSON {
				return render.JSON(a.stdout, render.Array(listing.GetRoles()))
			}
			return a.print(render.Roles(listing.GetRoles()))
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	return cmd
}
