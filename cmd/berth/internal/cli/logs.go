package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/messages/berthv1"
)

func (a *app) logsCommand() *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use:   "logs [flags] TASK",
		Short: "Print a task's stdout and stderr, each to its own",
		Args:  oneTask,
		RunE: a.withClient(func(ctx context.Context, daemon *client.Client, args []string) error {
			return daemon.Logs(ctx, args[0], client.LogOptions{Follow: follow}, a.writeOutput)
		}),
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on until the task has ended")
	return cmd
}

// An outputError means that nobody can be shown the task's output.
type outputError struct{ cause error }

func (e outputError) Error() string { return "cannot pass on the task's output: " + e.cause.Error() }
func (e outputError) Unwrap() error { return e.cause }

// writeOutput passes a task's output on, byte for byte.
func (a *app) writeOutput(chunk *berthv1.ReadLogsResponse) error {
	if missed := chunk.GetMissedBytes(); missed > 0 {
		a.status.Notice(fmt.Sprintf("missed %d bytes of output here, which the log's rotation had already dropped", missed))
	}
	if len(chunk.GetData()) == 0 {
		return nil
	}
	stream := a.stderr
	switch chunk.GetStream() {
	case berthv1.StreamNotice:
		a.status.Notice(strings.TrimPrefix(strings.TrimSpace(string(chunk.GetData())), "berth: "))
		return nil
	case berthv1.StreamStdout:
		stream = a.stdout
	}
	a.status.MakeWay(chunk.GetData())
	if _, err := stream.Write(chunk.GetData()); err != nil {
		return outputError{err}
	}
	return nil
}
