package cli

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"
)

func (a *app) loadCommand() *cobra.Command {
	var input string
	cmd := &cobra.Command{
		Use:   "load [flags]",
		Short: "Add the images that `docker save` wrote, under your own tags",
		Args:  noArguments,
		RunE: a.withClient(func(ctx context.Context, _ []string) (err error) {
			saved := a.stdin
			if input != "" {
				if saved, err = os.Open(input); err != nil {
					return err
				}
				defer saved.Close()
			} else if isTerminal(saved) {
				return errors.New("there is nothing to load: pipe an archive in, or name one with -i")
			}
			images, err := a.daemon.Load(ctx, saved)
			for _, image := range images {
				err = errors.Join(err, a.print("Loaded image: "+line(image.GetName())))
			}
			return err
		}),
	}
	cmd.Flags().StringVarP(&input, "input", "i", "", "read this `FILE`, a tar archive that may be gzipped, and not standard input")
	return cmd
}
