package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/messages/berthv1"
)

func (a *app) imagesCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "images", Short: "List your own images and the node's, newest first", Args: noArguments}
	return quietListing(a, cmd, "ids", (*client.Client).Images,
		func(image *berthv1.Image) string { return render.ImageID(image.GetId()) },
		func(images []*berthv1.Image) string { return render.Images(images, time.Now()) })
}
