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
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print this program's version, and the daemon's if one is running",
		Args:  noArguments,
	}
	return a.listingCommand(cmd, "a JSON object", func(ctx context.Context, _ []string) (listing, error) {
		info, err := a.daemon.Info(ctx)
		version := render.Escape(info.GetVersion())
		if errors.Is(err, client.ErrNoDaemon) {
			version = "not running"
		} else if err != nil {
			version = "unknown"
			a.status.Notice(err.Error())
		}
		return listing{
			json: map[string]string{"client": a.version, "daemon": info.GetVersion()},
			text: fmt.Sprintf("client: %s\ndaemon: %s\n", a.version, version),
		}, nil
	})
}
