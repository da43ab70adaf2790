// Demo is `make demo`: it shows berth at work on this machine, and leaves nothing
// behind. Its one argument is the berth binary.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: demo BERTH")
		os.Exit(2)
	}
	if err := run(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(berth string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()

	s := &stage{berth: berth}
	defer func() {
		if ctx.Err() != nil {
			err = errors.New("interrupted")
		}
		heading("Cleaning up")
		err = errors.Join(err, s.strike())
	}()

	heading("Setting up")
	if err := s.build(ctx); err != nil {
		return err
	}
	for _, scene := range []func(context.Context) error{s.showQueue, s.showIsolation, s.showTrace} {
		if err := scene(ctx); err != nil {
			return err
		}
	}
	return nil
}

func heading(text string) { fmt.Printf("\n== %s\n\n", text) }
