package cli

import (
	"context"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/buildcontext"
	"github.com/berth/berth/containerizer/client"
)

func (a *app) buildCommand() *cobra.Command {
	var options client.BuildOptions
	var dockerfile string
	var buildArgs []string
	var quiet bool
	cmd := &cobra.Command{
		Use:   "build [flags] FOLDER",
		Short: "Build an image from a Dockerfile, under your own tags",
		Long: "Build an image from a Dockerfile, and print its id. The steps' output goes to standard error.\n" +
			"If FOLDER is -, standard input is a tar archive of the folder, or a Dockerfile alone.",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return usageError(cmd, "build takes one folder, such as ., and got %d", len(args))
			}
			return nil
		},
		RunE: a.withClient(func(ctx context.Context, daemon *client.Client, args []string) error {
			files, name, err := buildcontext.Open(args[0], dockerfile, a.stdin)
			if err != nil {
				return err
			}
			defer files.Close()
			options.Dockerfile, options.Args = name, a.buildArgs(buildArgs)
			output := a.stderr
			if quiet {
				output = io.Discard
			}
			id, err := daemon.Build(ctx, files, options, output)
			if err != nil {
				return err
			}
			return a.print(echo(id))
		}),
	}
	flags := cmd.Flags()
	flags.StringArrayVarP(&options.Tags, "tag", "t", nil, "call the image `NAME[:TAG]`")
	flags.StringVarP(&dockerfile, "file", "f", "", "the Dockerfile's `PATH`, or - for standard input (default FOLDER/Dockerfile)")
	flags.StringArrayVar(&buildArgs, "build-arg", nil, "set an ARG: `NAME[=VALUE]`, by default from your environment")
	flags.BoolVar(&options.NoCache, "no-cache", false, "run every step again")
	flags.BoolVarP(&quiet, "quiet", "q", false, "print only the id")
	return cmd
}

func (a *app) buildArgs(given []string) map[string]string {
	args := map[string]string{}
	for _, arg := range given {
		name, value, set := strings.Cut(arg, "=")
		if !set {
			value, set = a.lookupEnv(name)
		}
		if set {
			args[name] = value
		}
	}
	return args
}
