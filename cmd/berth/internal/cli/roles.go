package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/render"
)

func (a *app) rolesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:        "roles",
		Short:      "Draw the tree of roles, with their shares, use and limits",
		SuggestFor: []string{"quota", "quotas"},
		Args:       noArguments,
	}
	return a.listingCommand(cmd, jsonArray, func(ctx context.Context, _ []string) (listing, error) {
		roles, err := a.daemon.Roles(ctx)
		answer := listing{json: render.Array(roles.GetRoles()), text: render.Roles(roles.GetRoles())}
		if roles.GetProblem() != "" {
			answer.notice = "the last good roles file is still in force: " + roles.GetProblem()
		}
		return answer, err
	})
}
