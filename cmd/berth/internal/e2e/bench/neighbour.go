package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/cmd/berth/internal/e2e/rig"
	"github.com/berth/berth/messages/berthv1"
)

// betweenLaunches spreads them over the array's first starts, and the time when its tasks also end.
const betweenLaunches = time.Second

// measureNeighbour times one user's whole command, again and again, for as long as another's array lasts.
func measureNeighbour(ctx context.Context, b *bench) []result {
	n := b.startNode(ctx)
	other := n.as(neighbour)
	launch := func() float64 { return timeCommand(other.berth(ctx, "run", "--rm", image, "true")) }
	launch() // A user's first task also has the image scanned.

	count := b.size(100, 2)
	spec := shellTask(0, fmt.Sprint("sleep ", b.size(5, 0)))
	spec.Array = &berthv1.ArraySpec{Last: int32(count - 1)}
	array := n.launch(ctx, spec)
	var times sample
	for len(times) == 0 || !rig.Must(n.API.Task(ctx, array)).Ended() {
		times = append(times, launch())
		rig.Check(rig.Pause(ctx, betweenLaunches))
	}
	n.Finish(ctx, array)
	what := fmt.Sprintf("`berth run --rm … true` beside another user's array of %d", count)
	return []result{
		{what: what, unit: "ms", berth: times, atMost: 2000},
		{what: what + ": the slowest", unit: "ms", berth: sample{slices.Max(times)}, atMost: 2000},
	}
}
