package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth/berth/messages/berthv1"
)

func (a *app) attachCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "attach [flags] TASK",
		Short: "Join a task's output from now on, and its stdin and terminal",
		Long: `Join a task's output from now on, and its stdin and terminal if it was run with
-i and -t. From there on it is as "berth run" is: Ctrl-C stops a task that has no
terminal, the detach keys leave one that has, and the exit code is the task's.`,
		Args:              oneTask,
		ValidArgsFunction: a.completeTasks(notEnded),
		Annotations:       passesOnExitCode,
	}
	noStdin := cmd.Flags().Bool("no-stdin", false, "only watch: pass on no input")
	detachKeys := addDetachKeys(cmd)

	cmd.RunE = a.withClient(func(ctx context.Context, args []string) error {
		task, err := a.daemon.Task(ctx, args[0])
		if err != nil {
			return err
		}
		spec := task.GetSpec()
		interactive := spec.GetStdin() && !*noStdin
		switch {
		case task.Ended():
			return fmt.Errorf("task %s has ended: `berth logs %[1]s` shows its output", args[0])
		case interactive && spec.GetTty() && !isTerminal(a.stdin):
			return errors.New("the input device is not a TTY, and the task has one: attach from a terminal, or add --no-stdin")
		}
		return a.attach(ctx, task, spec.GetTty() && !*noStdin, interactive, *detachKeys, func(context.Context) (*berthv1.Task, error) { return task, nil })
	})
	return cmd
}

// attach stays with a task from the present end of its log.
func (a *app) attach(ctx context.Context, task *berthv1.Task, tty, interactive bool, detachKeys string, begin func(context.Context) (*berthv1.Task, error)) (err error) {
	at := attachment{app: a, spec: task.GetSpec(), begin: begin}
	if at.console, err = a.newConsole(tty, interactive, detachKeys); err != nil {
		return err
	}
	// Before any input is sent, so that no answer to it can be missed.
	if at.offset, err = a.daemon.LogEnd(ctx, task.GetId()); err != nil {
		return err
	}
	return at.run(ctx)
}
