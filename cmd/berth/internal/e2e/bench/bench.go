package main

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/cmd/berth/internal/e2e/rig"
	"github.com/berth/berth/executor/enginetest"
	"github.com/berth/berth/messages/berthv1"
)

// image is the engine's busybox under another tag, because Nomad pulls any that is "latest".
const image = "berth-test/busybox:bench"

// rest follows each trial, since the kernel takes a network namespace apart in the background.
const rest = 100 * time.Millisecond

// A bench is the engine that all contenders share. Whatever a row starts on it is
// stopped and removed when the row ends.
type bench struct {
	*rig.Rig
	engine      *enginetest.Engine
	repetitions int
	tiny        bool
}

// shellTask runs a script, on as many GPUs as given.
func shellTask(gpus float64, script string, mounts ...*berthv1.Mount) *berthv1.TaskSpec {
	return &berthv1.TaskSpec{Image: image, Command: []string{"sh", "-c", script}, Gpus: &berthv1.GpuRequest{Count: gpus}, Mounts: mounts}
}

// size picks a row's size: full, or tiny under -tiny.
func (b *bench) size(full, tiny int) int {
	if b.tiny {
		return tiny
	}
	return full
}

// A trial measures one contender once.
type trial func() float64

// interleave runs the trials in turn, for as many rounds as -n says or else
// usual, and returns a sample for each. The order is shuffled, so that none
// always follows the same one, and then reversed, which cancels a drift in the
// machine's speed. A nil trial has an empty sample.
func (b *bench) interleave(ctx context.Context, usual int, trials ...trial) []sample {
	samples := make([]sample, len(trials))
	shuffler := rand.New(rand.NewPCG(1, 1))
	var order []int
	for round := range cmp.Or(b.repetitions, b.size(usual, 1)) {
		if slices.Reverse(order); round%2 == 0 {
			order = shuffler.Perm(len(trials))
		}
		for _, i := range order {
			if trials[i] != nil {
				samples[i] = append(samples[i], trials[i]())
				rig.Check(rig.Pause(ctx, rest))
			}
		}
	}
	return samples
}

// sideBySide calls do count times, up to limit of them at once.
func sideBySide(count, limit int, do func(int)) {
	var group errgroup.Group
	group.SetLimit(limit)
	for i := range count {
		group.Go(func() error { return rig.Try(func() { do(i) }) })
	}
	rig.Check(group.Wait())
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
