package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/berth/berth/messages/berthv1"
)

func (a *app) execCommand() *cobra.Command {
	request := new(berthv1.ExecRequest)
	cmd := &cobra.Command{
		Use:   "exec [flags] TASK COMMAND...",
		Short: "Run a command inside a running task",
		Long: `Run a command inside a running task, with its user, environment, files, limits and
GPUs. The exit code is the command's, or 125 if berth itself failed.`,
		Example: `  berth exec train nvidia-smi
  berth exec -it train bash`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) < 2 {
				return usageError(cmd, "exec needs a task and a command")
			}
			if slices.ContainsFunc(args, func(arg string) bool { return !utf8.ValidString(arg) }) {
				return errors.New("an argument is not UTF-8, the only text that the engine can pass on")
			}
			return nil
		},
		ValidArgsFunction: firstOnly(a.completeTasks(isRunning)),
		Annotations:       passesOnExitCode,
	}
	cmd.Flags().SetInterspersed(false) // what follows the task is the command's
	cmd.Flags().BoolVarP(&request.Stdin, "interactive", "i", false, "pass stdin on")
	cmd.Flags().BoolVarP(&request.Tty, "tty", "t", false, "give the command a terminal")
	cmd.Flags().BoolVarP(&request.Detach, "detach", "d", false, "leave the command to run, and drop its output")
	cmd.Flags().StringVarP(&request.WorkingDir, "workdir", "w", "", "start in `DIR`, inside the container")
	cmd.Flags().StringVarP(&request.User, "user", "u", "", "run as `USER[:GROUP]`")
	env := cmd.Flags().StringArrayP("env", "e", nil, "set a variable: `NAME=VALUE`, or NAME to pass yours on")
	detachKeys := addDetachKeys(cmd)

	cmd.RunE = a.withClient(func(ctx context.Context, args []string) error {
		if request.GetDetach() && request.GetStdin() {
			return errors.New("a command that is left to run gets no input: drop -i or -d")
		}
		request.Env = a.variables(*env)
		console, err := a.newConsole(request.GetTty() && !request.GetDetach(), request.GetStdin(), *detachKeys)
		if err != nil {
			return err
		}
		request.Task, request.Command, request.Input = args[0], args[1:], console.size()
		if len(request.GetCommand()) > 1 && request.GetCommand()[0] == "--" { // kubectl's habit
			request.Command = request.GetCommand()[1:]
		}
		return a.exec(ctx, request, console)
	})
	return cmd
}

func (a *app) exec(ctx context.Context, request *berthv1.ExecRequest, console *console) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	signals := a.catchSignals(console)
	defer console.restore()
	if err := console.open(ctx); err != nil {
		return err
	}

	ended := make(chan error, 1)
	go func() {
		code, err := a.daemon.Exec(ctx, request, console.inputs, func(stream string, data []byte) error {
			return a.writeOutput(&berthv1.ReadLogsResponse{Stream: stream, Data: data})
		})
		switch {
		case errors.As(err, new(outputError)) && errors.Is(err, syscall.EPIPE):
			err = exitError(exitSignalled + syscall.SIGPIPE)
		case err == nil:
			err = exitError(code)
		}
		ended <- err
	}()
	select {
	case err := <-ended:
		return err
	case err := <-console.unreadable:
		return err
	case received := <-signals:
		number, _ := received.(syscall.Signal)
		return exitError(exitSignalled + number)
	case <-console.detached:
		a.status.Notice(fmt.Sprintf("left the command; task %s goes on", request.GetTask()))
		return nil
	}
}
