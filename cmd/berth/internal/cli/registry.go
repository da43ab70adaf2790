package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"
)

func (a *app) pullCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "pull [flags] IMAGE", Short: "Fetch an image under your own tag, and print its id", Args: exactly(1, "takes one image")}
	platform := cmd.Flags().String("platform", "", "the node's own `PLATFORM`, such as linux/amd64")
	quiet := cmd.Flags().BoolP("quiet", "q", false, "show no progress")
	cmd.RunE = a.withClient(func(ctx context.Context, args []string) error {
		id, err := a.daemon.Pull(ctx, args[0], *platform, func(progress string) {
			if !*quiet {
				a.status.Progress("pulling", progress)
			}
		})
		if err != nil {
			return err
		}
		a.status.MakeWay([]byte(line(id)))
		return a.print(line(id))
	})
	return cmd
}

func (a *app) tagCommand() *cobra.Command {
	return &cobra.Command{
		Use: "tag IMAGE NAME[:TAG]", Short: "Give an image a further name, of your own", Args: exactly(2, "takes an image and its new name"),
		RunE: a.withClient(func(ctx context.Context, args []string) error {
			return a.daemon.Tag(ctx, args[0], args[1])
		}),
	}
}

func (a *app) pushCommand() *cobra.Command {
	return &cobra.Command{
		Use: "push IMAGE", Short: "Send an image to the registry in its name, and print its digest", Args: exactly(1, "takes one image"),
		RunE: a.withClient(func(ctx context.Context, args []string) error {
			digest, err := a.daemon.Push(ctx, args[0])
			if err != nil {
				return err
			}
			return a.print(line(digest))
		}),
	}
}

func (a *app) saveCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "save [flags] IMAGE...", Short: "Write images to an archive, for `berth load` or `docker load`", Args: atLeastOne("an image")}
	output := cmd.Flags().StringP("output", "o", "", "write to `FILE`, and not to standard output")
	cmd.RunE = a.withClient(func(ctx context.Context, args []string) error {
		if *output == "" {
			if isTerminal(a.stdout) {
				return errors.New("an archive is not for a terminal: redirect it, or name a file with -o")
			}
			return a.daemon.Save(ctx, args, a.stdout)
		}
		// The rename would put a file in the place of /dev/null, or of the link /dev/stdout.
		if info, err := os.Lstat(*output); err == nil && !info.Mode().IsRegular() {
			return fmt.Errorf("%s is not a plain file: name one, or drop -o and redirect the output", *output)
		}
		file, err := renameio.NewPendingFile(*output, renameio.WithTempDir(filepath.Dir(*output)))
		if err != nil {
			return err
		}
		defer func() { _ = file.Cleanup() }()
		if err := a.daemon.Save(ctx, args, file); err != nil {
			return err
		}
		return file.CloseAtomicallyReplace()
	})
	return cmd
}
