package cli

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/messages/berthv1"
)

func (a *app) logsCommand() *cobra.Command {
	var options client.LogOptions
	var tail, since string
	var timestamps bool
	cmd := &cobra.Command{
		Use:   "logs [flags] TASK",
		Short: "Print a task's stdout and stderr, each to its own",
		Long: `Print a task's stdout and stderr, each to its own. For an array or a gang, print those
of all its tasks, with the index or rank before each line.`,
		Args:              oneTask,
		ValidArgsFunction: a.completeTasks(anyTask),
		RunE: a.withClient(func(ctx context.Context, args []string) (err error) {
			if options.Since, err = parseMoment("since", since, time.Now()); err != nil {
				return err
			}
			if tail != "all" && tail != "-1" {
				lines, err := strconv.ParseUint(tail, 10, 32)
				if err != nil {
					return fmt.Errorf("invalid --tail %q: give a number of lines, or all", tail)
				}
				options.Tail = new(uint32(lines))
			}
			task, err := a.daemon.Task(ctx, args[0])
			if err != nil {
				return err
			}
			read := func(ctx context.Context, id string, emit emitFunc) error {
				if timestamps {
					emit = withTimestamps(emit)
				}
				return a.readLog(ctx, id, options, emit)
			}
			if task.GetArray() != nil {
				return a.arrayLogs(ctx, task, options.Follow, read)
			}
			if task.GetGang() != nil {
				return a.gangLogs(ctx, task, options.Follow, a.writeOutput, read)
			}
			return read(ctx, task.GetId(), a.writeOutput)
		}),
	}
	cmd.Flags().BoolVarP(&options.Follow, "follow", "f", false, "go on until the task has ended")
	cmd.Flags().StringVarP(&tail, "tail", "n", "all", "begin `N` lines from the end, with only the last state of a progress bar")
	cmd.Flags().StringVar(&since, "since", "", "begin at `TIME`: "+momentForms)
	cmd.Flags().BoolVarP(&timestamps, "timestamps", "t", false, "begin each line with the time when it was written")
	return cmd
}

// An emitFunc takes a piece of a task's output.
type emitFunc = func(*berthv1.ReadLogsResponse) error

// A readFunc passes the log of the task with that id to emit.
type readFunc = func(ctx context.Context, id string, emit emitFunc) error

// readLog gives a tail's lines as a terminal would show them now, and all else byte for byte.
func (a *app) readLog(ctx context.Context, id string, options client.LogOptions, emit emitFunc) error {
	if options.Tail == nil || *options.Tail == 0 {
		return a.daemon.Logs(ctx, id, options, emit)
	}
	past, tail := options, lastDrawn{emit: emit}
	past.Follow = false
	err := a.daemon.Logs(ctx, id, past, func(chunk *berthv1.ReadLogsResponse) error {
		options.Offset = chunk.GetNextOffset()
		return tail.take(chunk)
	})
	if err = cmp.Or(err, tail.flush()); err != nil || !options.Follow {
		return err
	}
	options.Tail = nil
	return a.daemon.Logs(ctx, id, options, emit)
}

func withTimestamps(emit emitFunc) emitFunc {
	midLine := map[string]bool{} // by stream: a line can span chunks
	return func(chunk *berthv1.ReadLogsResponse) error {
		if stream := chunk.GetStream(); stream != berthv1.StreamNotice {
			stamp := render.Timestamp(chunk.GetTime().AsTime()) + " "
			var stamped []byte
			for line := range bytes.Lines(chunk.GetData()) {
				if !midLine[stream] {
					stamped = append(stamped, stamp...)
				}
				stamped, midLine[stream] = append(stamped, line...), !bytes.HasSuffix(line, []byte("\n"))
			}
			chunk.Data = stamped
		}
		return emit(chunk)
	}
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
