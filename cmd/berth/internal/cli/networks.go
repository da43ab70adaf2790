package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/containerizer/client"
)

func (a *app) networkCommand() *cobra.Command {
	return ownCommand(a, "network", "Manage your own networks, on which tasks find each other by name",
		(*client.Client).CreateNetwork, (*client.Client).RemoveNetwork, (*client.Client).Networks, render.Networks)
}

func (a *app) volumeCommand() *cobra.Command {
	return ownCommand(a, "volume", "Manage your own named volumes",
		(*client.Client).CreateVolume, (*client.Client).RemoveVolume, (*client.Client).Volumes, render.Volumes)
}

type named interface {
	proto.Message
	GetName() string
}

// ownCommand has the subcommands that networks and volumes share.
func ownCommand[T named](a *app, kind, short string,
	create func(*client.Client, context.Context, string, map[string]string) error, remove func(*client.Client, context.Context, string) error,
	list func(*client.Client, context.Context) ([]T, error), table func([]T) string,
) *cobra.Command {
	what := "a " + kind + "'s name"
	var pairs []string
	creating := a.changeCommand("create NAME...", "Make a "+kind, what, func(daemon *client.Client, ctx context.Context, name string) error {
		labels := map[string]string{}
		for _, pair := range pairs {
			key, value, _ := strings.Cut(pair, "=")
			labels[key] = value
		}
		return create(daemon, ctx, name, labels)
	})
	creating.Flags().StringArrayVar(&pairs, "label", nil, "set a label: `KEY=VALUE`")

	ls := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List your " + kind + "s", Args: noArguments}
	quietListing(a, ls, "names", list, T.GetName, table)

	inspect := &cobra.Command{Use: "inspect NAME...", Short: "Print " + kind + "s, as one JSON object each", Args: atLeastOne(what)}
	inspect.RunE = a.withClient(func(ctx context.Context, args []string) error {
		all, err := list(a.daemon, ctx)
		if err != nil {
			return err
		}
		return a.each(args, func(name string) (string, error) {
			at := slices.IndexFunc(all, func(one T) bool { return one.GetName() == name })
			if at < 0 {
				return "", fmt.Errorf("you have no %s %q; see `berth %[1]s ls`", kind, name)
			}
			return indented(all[at])
		})
	})

	cmd := &cobra.Command{Use: kind, Short: short, Args: subcommandsOnly, RunE: showHelp}
	cmd.AddCommand(creating, ls, inspect, a.changeCommand("rm NAME...", "Remove "+kind+"s that no task needs", what, remove))
	return cmd
}
