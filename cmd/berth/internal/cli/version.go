package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/containerizer/client"
)

func (a *app) versionCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print this program's version, and the daemon's if one is running",
		Args:  noArguments,
		RunE: a.withClient(func(ctx context.Context, daemon *client.Client, _ []string) error {
			info, err := daemon.Info(ctx)
			if err != nil && !errors.Is(err, client.ErrNoDaemon) {
				a.status.Notice(err.Error())
			}
			switch {
			case asJSON:
				return render.JSON(a.stdout, map[string]string{"client": a.version, "daemon": info.GetVersion()})
			case errors.Is(err, client.ErrNoDaemon):
				return a.print(fmt.Sprintf("client: %s\ndaemon: not running\n", a.version))
			case err != nil:
				return a.print(fmt.Sprintf("client: %s\ndaemon: unknown\n", a.version))
			}
			return a.print(fmt.Sprintf("client: %s\ndaemon: %s\n", a.version, render.Escape(info.GetVersion())))
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object")
	return cmd
}
