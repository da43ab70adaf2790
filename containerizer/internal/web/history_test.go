package web

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/berth/berth/messages/berthv1"
)

func second(n int) time.Time { return time.Unix(int64(n), 0) }

// onGPUs makes a task whose GPUs are the letters of gpus.
func onGPUs(id string, attempt int32, state, gpus string) *berthv1.Task {
	task := &berthv1.Task{Id: id, Attempt: attempt, State: state}
	for uuid := range strings.SplitSeq(gpus, "") {
		task.Gpus = append(task.Gpus, &berthv1.Gpu{Uuid: uuid})
	}
	return task
}

func (h *history) hear(at int, task *berthv1.Task) {
	h.record(&berthv1.WatchEventsResponse{Time: timestamppb.New(second(at)), Type: task.GetState(), Task: task})
}

func wantHolds(t *testing.T, h *history, want ...string) {
	t.Helper()
	holds, _ := h.read()
	var got []string
	for _, held := range holds {
		line := fmt.Sprintf("%s %s %d-", held.task.GetId(), held.gpu, held.from.Unix())
		if !held.to.IsZero() {
			line += fmt.Sprint(held.to.Unix())
		}
		got = append(got, line)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestHistoryKeepsWhatARecordForgets(t *testing.T) {
	h := newHistory()
	h.hear(1, onGPUs("a", 1, berthv1.TaskStarting, "X"))
	h.hear(2, onGPUs("a", 1, berthv1.TaskRunning, "XY"))
	h.hear(3, onGPUs("a", 1, berthv1.TaskRunning, "Y"))
	h.hear(4, onGPUs("a", 1, berthv1.TaskQueued, "Y"))
	h.hear(5, onGPUs("a", 2, berthv1.TaskRunning, "Z"))
	nested := onGPUs("nested", 1, berthv1.TaskRunning, "Z")
	nested.Parent = "a"
	h.hear(5, nested)
	h.hear(6, onGPUs("a", 2, berthv1.TaskFinished, "Z"))
	if _, ended := h.read(); len(ended) != 1 {
		t.Errorf("%d tasks have ended, want 1", len(ended))
	}
	h.record(&berthv1.WatchEventsResponse{Type: "removed", Task: &berthv1.Task{Id: "a"}})
	wantHolds(t, h, "a X 1-3", "a Y 2-4", "a Z 5-6")
	if _, ended := h.read(); len(ended) != 0 {
		t.Error("a removed task is still listed")
	}
}

func TestHistoryCatchesUpWithoutDrawingTwice(t *testing.T) {
	ran := func(task *berthv1.Task, from, to int) *berthv1.Task {
		task.StartedAt = timestamppb.New(second(from))
		if task.Ended() {
			task.EndedAt = timestamppb.New(second(to))
		}
		return task
	}
	old, lasting := ran(onGPUs("old", 1, berthv1.TaskFinished, "X"), 1, 2), ran(onGPUs("lasting", 1, berthv1.TaskRunning, "X"), 3, 0)
	h := newHistory()
	h.catchUp([]*berthv1.Task{old, lasting}, time.Time{}, second(4))
	h.hear(5, onGPUs("ended", 1, berthv1.TaskRunning, "Y"))
	h.hear(5, onGPUs("removed", 1, berthv1.TaskRunning, "Z"))
	h.catchUp([]*berthv1.Task{
		old, lasting, ran(onGPUs("ended", 1, berthv1.TaskKilled, "Y"), 5, 7), ran(onGPUs("missed", 1, berthv1.TaskFailed, "Y"), 8, 9),
	}, second(6), second(10))
	wantHolds(t, h, "ended Y 5-7", "lasting X 3-", "missed Y 8-9", "old X 1-2", "removed Z 5-10")
}

func TestHistoryIsBounded(t *testing.T) {
	h := newHistory()
	for i := range 2 * maxHolds {
		h.hear(i, onGPUs(fmt.Sprint(i), 1, berthv1.TaskRunning, "X"))
		h.hear(i+1, onGPUs(fmt.Sprint(i), 1, berthv1.TaskFinished, "X"))
	}
	if holds, ended := h.read(); len(holds) != maxHolds || !holds[0].from.Equal(second(maxHolds)) || len(ended) != maxEnded || len(h.open) != 0 {
		t.Errorf("kept %d holds from %v, %d ended tasks and %d open ones", len(holds), holds[0].from, len(ended), len(h.open))
	}
}

func TestTimelineFitsItsHoldsAndKeepsSharersApart(t *testing.T) {
	sharer := &berthv1.Task{Spec: &berthv1.TaskSpec{Gpus: &berthv1.GpuRequest{Share: 0.5}}}
	holds := []hold{{"X", sharer, second(600), second(900)}, {"X", sharer, second(840), time.Time{}}, {"X", sharer, second(960), time.Time{}}}
	gpus := []*berthv1.Gpu{{Uuid: "X"}}

	fitted := newTimeline(gpus, holds, "", second(1200))
	lanes := fitted.Tracks[0].Lanes
	if fitted.Shown != "20m" || len(lanes) != 2 || len(lanes[0]) != 2 || lanes[0][0].extent != (extent{50, 25}) {
		t.Errorf("got %+v", fitted)
	}
	if lanes := newTimeline(gpus, holds, "2m", second(1200)).Tracks[0].Lanes; len(lanes[0]) != 1 || lanes[0][0].extent != (extent{0, 100}) {
		t.Errorf("the last two minutes are %+v", lanes)
	}
}
