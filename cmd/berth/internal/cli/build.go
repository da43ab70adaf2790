package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/pack"
	"github.com/berth/berth/containerizer/client"
)

const maxSecretBytes = 500 << 10

func (a *app) buildCommand() *cobra.Command {
	var options client.BuildOptions
	var dockerfile string
	var buildArgs, secrets []string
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
		RunE: a.withClient(func(ctx context.Context, args []string) error {
			var err error
			if options.Secrets, err = a.secrets(secrets); err != nil {
				return err
			}
			files, name, err := pack.Context(args[0], dockerfile, a.stdin)
			if err != nil {
				return err
			}
			defer files.Close()
			options.Dockerfile, options.Args = name, a.variables(buildArgs)
			output := a.stderr
			if quiet {
				output = io.Discard
			}
			id, err := a.daemon.Build(ctx, files, options, output)
			if err != nil {
				return err
			}
			return a.print(line(id))
		}),
	}
	flags := cmd.Flags()
	flags.StringArrayVarP(&options.Tags, "tag", "t", nil, "call the image `NAME[:TAG]`")
	flags.StringVarP(&dockerfile, "file", "f", "", "the Dockerfile's `PATH`, or - for standard input (default FOLDER/Dockerfile)")
	flags.StringArrayVar(&buildArgs, "build-arg", nil, "set an ARG: `NAME[=VALUE]`, by default from your environment")
	flags.StringArrayVar(&secrets, "secret", nil, "give steps a secret: `id=ID[,src=FILE|,env=NAME]`")
	flags.StringVar(&options.Target, "target", "", "build the stage of this `NAME`, not the last")
	flags.StringVar(&options.Platform, "platform", "", "the node's own `PLATFORM`, such as linux/amd64")
	flags.BoolVar(&options.NoCache, "no-cache", false, "run every step again, with empty cache mounts")
	flags.BoolVarP(&quiet, "quiet", "q", false, "print only the id")
	return cmd
}

// variables reads each NAME=VALUE, and gives a NAME alone the value that it has in this process.
func (a *app) variables(given []string) map[string]string {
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

// secrets reads each --secret. As with Docker, an id alone names a variable, or else a file.
func (a *app) secrets(given []string) (map[string][]byte, error) {
	secrets, left := map[string][]byte{}, maxSecretBytes
	for _, flag := range given {
		fields := map[string]string{}
		for field := range strings.SplitSeq(flag, ",") {
			switch key, value, _ := strings.Cut(field, "="); key {
			case "id", "src", "source", "env", "type":
				fields[key] = value
			default:
				return nil, fmt.Errorf("--secret has no field %q; write id=ID,src=FILE or id=ID,env=NAME", key)
			}
		}
		id, file, variable := fields["id"], cmp.Or(fields["src"], fields["source"]), fields["env"]
		if _, set := a.lookupEnv(id); fields["type"] == "env" || set && file == "" && fields["type"] == "" {
			variable = cmp.Or(variable, file, id)
		}
		value, set := a.lookupEnv(variable)
		switch {
		case id == "":
			return nil, fmt.Errorf("--secret %s has no id; add id=ID", flag)
		case variable == "":
			opened, err := os.Open(cmp.Or(file, id))
			if err == nil {
				secrets[id], err = io.ReadAll(io.LimitReader(opened, maxSecretBytes+1))
				opened.Close()
			}
			if err != nil {
				return nil, fmt.Errorf("cannot read the secret %s: %w; name its file with src=FILE", id, err)
			}
		case !set:
			return nil, fmt.Errorf("the secret %s is to come from %s, which is not set; export that", id, variable)
		default:
			secrets[id] = []byte(value)
		}
		if left -= len(secrets[id]); left < 0 {
			return nil, fmt.Errorf("the secrets come to more than %d KiB, which is the limit", maxSecretBytes>>10)
		}
	}
	return secrets, nil
}
