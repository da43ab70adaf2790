package cli

import (
	"context"

	"github.com/spf13/cobra"
	"go.opentelemetry.io/otel/propagation"

	"github.com/berth/berth/cmd/berth/internal/runflags"
	"github.com/berth/berth/containerizer/client"
)

func (a *app) runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] IMAGE [COMMAND...]",
		Short: "Run a task, when its GPUs are free",
		Long: `Run a task, when its GPUs are free. Its output is streamed, and its exit code is
this command's: 125 if berth itself failed, 126 if the command cannot be run, and
127 if it was not found.

Ctrl-C stops the task, queued or running, and a second one kills it. A dropped
connection or a killed client leaves it running.`,
		Example: `  berth run --gpus 2 pytorch/pytorch python train.py
  berth run -d --name sweep --gpus 1 --gpu-memory 40g -v .:/src -w /src IMAGE ./sweep.sh`,
		Args: atLeastOne("an image"),
	}
	cmd.Flags().SetInterspersed(false) // what follows the image is the task's
	flags := runflags.Add(cmd.Flags())
	detach := cmd.Flags().BoolP("detach", "d", false, "print the task's id and leave it to run")

	cmd.RunE = a.withClient(func(ctx context.Context, daemon *client.Client, args []string) error {
		spec, err := flags.Spec(args[0], args[1:], a.lookupEnv)
		if err != nil {
			return err
		}
		e := escort{app: a, daemon: daemon, spec: spec, detach: *detach}
		return e.run(a.inheritTrace(ctx))
	})
	return cmd
}

// inheritTrace puts the launch into the trace of whatever started this process.
func (a *app) inheritTrace(ctx context.Context) context.Context {
	parent, _ := a.lookupEnv("TRACEPARENT")
	state, _ := a.lookupEnv("TRACESTATE")
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": parent, "tracestate": state})
}
