package main

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/berth/berth/executor/enginetest"
)

// image is the engine's busybox under another tag, because Nomad pulls any that is "latest".
const image = "berth-test/busybox:bench"

// patience bounds a wait that has no other limit.
const patience = 2 * time.Minute

// A rig is the engine that all contenders share. Whatever a row starts on it is
// stopped and removed when the row ends.
type rig struct {
	berth       string
	repetitions int
	tiny        bool

	engine *enginetest.Engine
	undo   []func() error
}

func (r *rig) build() (err error) {
	if r.berth, err = filepath.Abs(r.berth); err != nil {
		return err
	}
	if r.engine, err = enginetest.New(enginetest.Options{}); err != nil {
		return err
	}
	r.later(r.engine.Close)
	_, err = r.engine.Docker("tag", enginetest.Image, image)
	return err
}

// later has undo called when the row ends, the latest first.
func (r *rig) later(undo func() error) { r.undo = append(r.undo, undo) }

// unwind undoes all but the first depth things.
func (r *rig) unwind(depth int) error {
	var errs []error
	for _, undo := range slices.Backward(r.undo[depth:]) {
		errs = append(errs, undo())
	}
	r.undo = r.undo[:depth]
	return errors.Join(errs...)
}

// folder makes one that lasts as long as the row. Its path is short enough for sockets.
func (r *rig) folder() (string, error) {
	dir, err := os.MkdirTemp("/tmp", "berthbench")
	if err == nil {
		r.later(func() error { return os.RemoveAll(dir) })
	}
	return dir, err
}

// size picks a row's size: full, or tiny under -tiny.
func (r *rig) size(full, tiny int) int {
	if r.tiny {
		return tiny
	}
	return full
}

// A trial measures one contender once, and leaves the machine at rest.
type trial func(context.Context) (float64, error)

// interleave runs the trials in turn, for as many rounds as -n says or else
// usual, and returns a sample for each. The order is shuffled, so that none
// always follows the same one, and then reversed, which cancels a drift in the
// machine's speed. A nil trial has an empty sample.
func (r *rig) interleave(ctx context.Context, usual int, trials ...trial) ([]sample, error) {
	samples := make([]sample, len(trials))
	shuffler := rand.New(rand.NewPCG(1, 1))
	var order []int
	for round := range cmp.Or(r.repetitions, r.size(usual, 1)) {
		if slices.Reverse(order); round%2 == 0 {
			order = shuffler.Perm(len(trials))
		}
		for _, i := range order {
			if trials[i] == nil {
				continue
			}
			value, err := trials[i](ctx)
			if err != nil {
				return nil, err
			}
			samples[i] = append(samples[i], value)
		}
	}
	return samples, nil
}

// until asks again and again until the answer is nil, and otherwise returns the last.
func until(ctx context.Context, interval time.Duration, ask func() error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := ask()
		if err == nil || pause(ctx, interval) != nil {
			return err
		}
	}
}

func pause(ctx context.Context, length time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(length):
		return nil
	}
}

// cleanUpContext outlasts an interruption.
func cleanUpContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), patience)
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
