package web

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/typed"
)

// maxLanes is how many tasks that share a GPU are drawn apart. More overlap.
const maxLanes = 4

// A window is a length of timeline, with the time between its ticks.
type window struct {
	Name         string
	length, tick time.Duration
}

var windows = []window{
	{"2m", 2 * time.Minute, 30 * time.Second},
	{"20m", 20 * time.Minute, 5 * time.Minute},
	{"2h", 2 * time.Hour, 30 * time.Minute},
	{"24h", 24 * time.Hour, 6 * time.Hour},
}

// An extent is a place on a time axis, in percent of it.
type extent struct{ X, Width float64 }

func extentOf(from, to, axisFrom, axisTo time.Time) extent {
	place := func(t time.Time) float64 {
		return min(max(100*float64(t.Sub(axisFrom))/float64(max(axisTo.Sub(axisFrom), 1)), 0), 100)
	}
	const thinnest = 0.3
	x := min(place(from), 100-thinnest)
	return extent{X: x, Width: max(place(to)-x, thinnest)}
}

// A hold is one attempt's time on one GPU.
type hold struct {
	*berthv1.Hold
	from, to time.Time
}

// A slot is a GPU. Simulated ones have the same UUIDs on every node.
type slot struct{ node, uuid string }

// holdsBySlot has each GPU's in order. It joins those of one attempt that meet, as at a resize.
func holdsBySlot(all []*berthv1.Hold, now time.Time) map[slot][]hold {
	type attemptOn struct {
		slot
		task    string
		attempt int32
	}
	// Of a hold that is told both as it lasts and as over, the end counts.
	all = slices.SortedFunc(slices.Values(all), func(a, b *berthv1.Hold) int {
		return cmp.Or(a.GetStart().AsTime().Compare(b.GetStart().AsTime()),
			cmp.Compare(a.GetTask().GetId(), b.GetTask().GetId()), a.GetEnd().AsTime().Compare(b.GetEnd().AsTime()))
	})
	holds, latest := map[slot][]hold{}, map[attemptOn]int{}
	for _, each := range all {
		next, task := hold{each, each.GetStart().AsTime(), now}, each.GetTask()
		if each.GetEnd() != nil {
			next.to = each.GetEnd().AsTime()
		}
		for _, uuid := range each.GetGpus() {
			key := attemptOn{slot{task.GetNode(), uuid}, task.GetId(), task.GetAttempt()}
			if i, held := latest[key]; held && !holds[key.slot][i].to.Before(next.from) {
				holds[key.slot][i] = hold{each, holds[key.slot][i].from, next.to}
			} else {
				latest[key], holds[key.slot] = len(holds[key.slot]), append(holds[key.slot], next)
			}
		}
	}
	return holds
}

type timeline struct {
	Key     pageKey
	Windows []window
	Shown   string
	Ticks   []string
	Tracks  []track
	// Partial is set if holds in the window have been forgotten, so that a gap may not be an idle GPU.
	Partial bool
}

// A track is one GPU's row. It has a lane for each task that held the GPU at once.
type track struct {
	GPU   *berthv1.Gpu
	Lanes [][]bar
}

type bar struct {
	extent
	Task   *berthv1.Task
	Length time.Duration
}

// newTimeline shows the named window, or else the shortest that has room for every hold.
func newTimeline(gpus []*berthv1.Gpu, history history, key pageKey, now time.Time) timeline {
	holds, longest := holdsBySlot(history.GetHolds(), now), time.Duration(0)
	for _, ofSlot := range holds {
		longest = max(longest, now.Sub(ofSlot[0].from))
	}
	shown := windows[len(windows)-1]
	if i := slices.IndexFunc(windows, func(w window) bool { return w.Name == key.Window || key.Window == "" && longest <= w.length }); i >= 0 {
		shown = windows[i]
	}
	t := timeline{Key: key, Windows: windows, Shown: shown.Name, Partial: now.Sub(history.GetWholeSince().AsTime()) < shown.length}
	for ago := shown.length; ago > 0; ago -= shown.tick {
		t.Ticks = append(t.Ticks, typed.FormatDuration(ago)+" ago")
	}
	for _, gpu := range gpus {
		t.Tracks = append(t.Tracks, newTrack(gpu, holds[slot{gpu.GetNode(), gpu.GetUuid()}], history.wholes, now.Add(-shown.length), now))
	}
	return t
}

func newTrack(gpu *berthv1.Gpu, holds []hold, names wholes, from, now time.Time) track {
	t := track{GPU: gpu, Lanes: make([][]bar, 1)}
	var freeAt [maxLanes]time.Time
	for _, held := range holds {
		if held.to.Before(from) {
			continue
		}
		// Only sharers overlap. A sole holder's end may be noted after its successor's start.
		lane := 0
		for held.GetShare() > 0 && lane < maxLanes-1 && freeAt[lane].After(held.from) {
			lane++
		}
		if lane == len(t.Lanes) {
			t.Lanes = append(t.Lanes, nil)
		}
		freeAt[lane] = held.to
		t.Lanes[lane] = append(t.Lanes[lane], bar{extentOf(held.from, held.to, from, now), names.shown(held.GetTask()), held.to.Sub(held.from)})
	}
	return t
}
