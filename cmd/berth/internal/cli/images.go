package cli

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/containerizer/client"
)

func (a *app) imagesCommand() *cobra.Command {
	var quiet, asJSON bool
	cmd := &cobra.Command{Use: "images", Short: "List your own images and the node's, newest first", Args: noArguments}
	cmd.RunE = a.withClient(func(ctx context.Context, daemon *client.Client, _ []string) error {
		if err := oneOutput(cmd, "quiet", "json"); err != nil {
			return err
		}
		images, err := daemon.Images(ctx)
		switch {
		case err != nil:
			return err
		case asJSON:
			return render.JSON(a.stdout, render.Array(images))
		case quiet:
			var ids strings.Builder
			for _, image := range images {
				ids.WriteString(render.ImageID(image) + "\n")
			}
			return a.print(ids.String())
		}
		return a.print(render.Images(images, time.Now()))
	})
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only the ids")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	return cmd
}
