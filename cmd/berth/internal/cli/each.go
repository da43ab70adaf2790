package cli

import (
	"context"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/containerizer/client"
)

const maxConcurrentCalls = 64

// each does a command's work for all its arguments at once, so that ten stops
// take one grace period, and prints the results in the arguments' order. One
// failure does not hold up the rest.
func (a *app) each(args []string, do func(arg string) (output string, err error)) error {
	type result struct {
		output string
		err    error
	}
	results := make([]chan result, len(args))
	for i := range results {
		results[i] = make(chan result, 1)
	}
	go func() {
		var calls errgroup.Group
		calls.SetLimit(maxConcurrentCalls)
		for i, arg := range args {
			calls.Go(func() error {
				output, err := do(arg)
				results[i] <- result{output, err}
				return nil
			})
		}
	}()

	var failure error
	said := map[string]bool{} // a missing daemon fails every argument alike
	for _, pending := range results {
		r := <-pending
		if r.err == nil {
			r.err = a.print(r.output)
		}
		if r.err != nil && !said[r.err.Error()] {
			said[r.err.Error()] = true
			a.status.Notice(r.err.Error())
			failure = exitError(exitFailure)
		}
	}
	return failure
}

// changeEach is each for a command that, like Docker's, repeats each argument that it has dealt with.
func (a *app) changeEach(args []string, change func(arg string) error) error {
	return a.each(args, func(arg string) (string, error) { return line(arg), change(arg) })
}

// changeCommand makes one change to each GPU, node, image, network or volume that it is given.
func (a *app) changeCommand(use, short, what string, change func(*client.Client, context.Context, string) error) *cobra.Command {
	return &cobra.Command{
		Use:   use,
		Short: short,
		Args:  atLeastOne(what),
		RunE: a.withClient(func(ctx context.Context, args []string) error {
			return a.changeEach(args, func(arg string) error { return change(a.daemon, ctx, arg) })
		}),
	}
}

// line makes one line of output of any text.
func line(text string) string { return render.Escape(text) + "\n" }
