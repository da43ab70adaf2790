package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/executor"
)

func (a *app) cpCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "cp SOURCE DESTINATION",
		Short: "Copy a file or folder into a task, or out of one",
		Long: `Copy a file or folder into a task, or out of one. One side is TASK:PATH.

As with Docker, it goes inside a DESTINATION that is a folder, and otherwise takes
that name. A SOURCE that ends in /. gives only the folder's contents. The other
side may be -, for a tar archive on stdin or stdout.`,
		Example: `  berth cp train:/workspace/model.pt .
  berth cp train:/workspace/runs/. ./runs
  berth cp config.yaml train:/workspace`,
		SuggestFor:        []string{"copy"},
		Args:              exactly(2, "needs TASK:PATH and a destination, or a source and TASK:PATH"),
		ValidArgsFunction: firstOnly(a.completeSources),
		RunE: a.withClient(func(ctx context.Context, args []string) error {
			task, path := splitTaskPath(args[0])
			destination := args[1]
			switch target, inside := splitTaskPath(destination); {
			case task == "" && target != "" && inside != "" && path != "":
				return a.copyIn(ctx, path, target, inside)
			case target != "" && !strings.Contains(target, "/"):
				return errors.New("one side must be TASK:PATH and the other local: write a local path that has a colon as ./NAME")
			case task == "" || path == "" || destination == "":
				return errors.New("write the source as TASK:PATH and then a local path, as in `berth cp train:/out/model.pt .`")
			case destination != "-":
				return a.copyOut(ctx, task, path, destination)
			case isTerminal(a.stdout):
				return errors.New("a tar archive is not for a terminal: redirect stdout, or name a destination")
			}
			return a.daemon.CopyOut(ctx, task, path, a.stdout)
		}),
	}
}

// splitTaskPath gives no task for what can only be a local path. USER/NAME could be either.
func splitTaskPath(arg string) (task, path string) {
	task, path, found := strings.Cut(arg, ":")
	if !found || strings.HasPrefix(task, ".") || strings.HasPrefix(task, "/") || strings.Count(task, "/") > 1 {
		return "", arg
	}
	return task, path
}

func (a *app) copyOut(ctx context.Context, task, path, destination string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	archive, writer := io.Pipe()
	defer archive.Close()
	go func() { writer.CloseWithError(a.daemon.CopyOut(ctx, task, path, writer)) }()
	return executor.Unpack(destination, path, archive, func(name string) {
		a.status.Notice(fmt.Sprintf("left out %s, which is a device or a pipe", name))
	})
}

func (a *app) completeSources(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	offers, directive := a.completeTasks(anyTask)(cmd, args, prefix)
	for i, offer := range offers {
		offers[i] = strings.Replace(offer, "\t", ":\t", 1)
	}
	return offers, directive | cobra.ShellCompDirectiveNoSpace
}
