package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/pack"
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
			task, source := splitTaskPath(args[0])
			destination := args[1]
			switch target, inside := splitTaskPath(destination); {
			case task == "" && target != "" && inside != "" && source != "":
				return a.copyIn(ctx, source, target, inside)
			case target != "" && !strings.Contains(target, "/"):
				return errors.New("one side must be TASK:PATH and the other local: write a local path that has a colon as ./NAME")
			case task == "" || source == "" || destination == "":
				return errors.New("write the source as TASK:PATH and then a local path, as in `berth cp train:/out/model.pt .`")
			case destination != "-":
				return a.copyOut(ctx, task, source, destination)
			case isTerminal(a.stdout):
				return errors.New("a tar archive is not for a terminal: redirect stdout, or name a destination")
			}
			return a.daemon.CopyOut(ctx, task, source, a.stdout)
		}),
	}
}

// splitTaskPath gives no task for what can only be a local path. USER/NAME could be either.
func splitTaskPath(arg string) (task, inside string) {
	task, inside, found := strings.Cut(arg, ":")
	if !found || strings.HasPrefix(task, ".") || strings.HasPrefix(task, "/") || strings.Count(task, "/") > 1 {
		return "", arg
	}
	return task, inside
}

// copyIn follows `docker cp`: source goes inside a destination that is a folder, and otherwise takes its name.
func (a *app) copyIn(ctx context.Context, source, reference, destination string) error {
	task, err := a.daemon.Task(ctx, reference)
	if err != nil {
		return err
	}
	if source == "-" {
		return a.daemon.CopyIn(ctx, task.GetId(), destination, a.stdin)
	}
	info, err := os.Lstat(source)
	if err != nil {
		return err
	}
	send := func(folder, name string) error {
		archive := pack.Path(source, name)
		defer archive.Close()
		return a.daemon.CopyIn(ctx, task.GetId(), folder, archive)
	}
	name := filepath.Base(source)
	if name == ".." || name == "/" {
		name = "."
	}
	err = send(destination, name)
	if connect.CodeOf(err) != connect.CodeNotFound || strings.HasSuffix(destination, "/") && !info.IsDir() {
		return err
	}
	return send(path.Split(path.Join("/", destination)))
}

func (a *app) copyOut(ctx context.Context, task, source, destination string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	archive, writer := io.Pipe()
	defer archive.Close()
	go func() { writer.CloseWithError(a.daemon.CopyOut(ctx, task, source, writer)) }()
	return executor.Unpack(destination, source, archive, func(name string) {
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
