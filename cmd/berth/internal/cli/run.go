package cli

import (
	"context"

	"github.com/spf13/cobra"
	"go.opentelemetry.io/otel/propagation"

	"github.com/berth/berth/containerizer/runflags"
	"github.com/berth/berth/messages/berthv1"
)

func (a *app) runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] IMAGE [COMMAND...]",
		Short: "Run a task, when its GPUs are free",
		Long: `Run a task, when its GPUs are free. Its output is streamed, and its exit code is
this command's: 125 if berth itself failed, 126 if the command cannot be run, and
127 if it was not found.

Ctrl-C stops the task, queued or running, and a second one kills it. A dropped
connection or a killed client leaves it running, and so do the detach keys of -it.

The flags are Docker's, where it has them. Those of its flags that berth cannot
honour are refused.`,
		Example: `  berth run --gpus 2 pytorch/pytorch python train.py
  berth run --no-image --gpus 1 python train.py
  berth run -d --name sweep --gpus 1 --gpu-memory 40g -v .:/src -w /src IMAGE ./sweep.sh
  berth run -it --rm --gpu-share 0.25 -p 8888:8888 IMAGE bash
  berth run -d --gpus 1 --time-limit 2h --array 0-199%4 IMAGE ./trial.sh`,
		Args:        atLeastOne("an image, or --no-image and a command"),
		Annotations: passesOnExitCode,
	}
	specOf := a.addTaskFlags(cmd)
	detach := cmd.Flags().BoolP("detach", "d", false, "print the task's id and leave it to run")
	detachKeys := addDetachKeys(cmd)
	addLongHelp(cmd)
	cmd.RunE = a.withClient(func(ctx context.Context, args []string) error {
		spec, err := specOf(args)
		if err != nil {
			return err
		}
		return a.launch(ctx, spec, *detach, *detachKeys)
	})
	return cmd
}

// addTaskFlags declares the flags that describe a task. specOf reads them, with the command's arguments.
func (a *app) addTaskFlags(cmd *cobra.Command) (specOf func(args []string) (*berthv1.TaskSpec, error)) {
	cmd.Flags().SetInterspersed(false) // what follows the image is the task's
	flags := runflags.Add(cmd.Flags())
	for _, flag := range []string{"parent", "after"} {
		_ = cmd.RegisterFlagCompletionFunc(flag, a.completeTasks(anyTask)) // fails only for an unknown flag
	}
	return func(args []string) (*berthv1.TaskSpec, error) {
		spec, err := flags.Spec(args[0], args[1:], a.lookupEnv)
		if caution := flags.Caution(); err == nil && caution != "" {
			a.status.Notice(caution)
		}
		return spec, err
	}
}

// addLongHelp leaves -h to Docker's --hostname.
func addLongHelp(cmd *cobra.Command) { cmd.Flags().Bool("help", false, "print this help") }

// Run is `berth run` for a front that has made the spec itself. It returns the exit code.
func Run(spec *berthv1.TaskSpec) int {
	a := newApp("")
	cmd := &cobra.Command{SilenceErrors: true, SilenceUsage: true, Annotations: passesOnExitCode}
	detachKeys := addDetachKeys(cmd)
	cmd.RunE = a.withClient(func(ctx context.Context, _ []string) error {
		return a.launch(ctx, spec, false, *detachKeys)
	})
	return a.executeTree(context.Background(), cmd, []string{})
}

func (a *app) launch(ctx context.Context, spec *berthv1.TaskSpec, detach bool, detachKeys string) error {
	console, err := a.newConsole(spec.GetTty() && !detach, spec.GetStdin() && !detach, detachKeys)
	if err != nil {
		return err
	}
	size := console.size()
	spec.Rows, spec.Columns = size.GetRows(), size.GetColumns()
	at := attachment{app: a, spec: spec, detach: detach, console: console}
	at.begin = func(ctx context.Context) (*berthv1.Task, error) { return a.daemon.Launch(ctx, spec) }
	return at.run(a.inheritTrace(ctx))
}

// inheritTrace puts the launch into the trace of whatever started this process.
func (a *app) inheritTrace(ctx context.Context) context.Context {
	parent, _ := a.lookupEnv("TRACEPARENT")
	state, _ := a.lookupEnv("TRACESTATE")
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": parent, "tracestate": state})
}
