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

func second(n int64) time.Time { return time.Unix(n, 0) }

// held makes a hold whose GPUs are the letters of gpus. It lasts if to is 0.
func held(id string, attempt int32, gpus string, from, to int64) *berthv1.Hold {
	hold := &berthv1.Hold{Task: &berthv1.Task{Id: id, Attempt: attempt}, Gpus: strings.Split(gpus, ""), Start: timestamppb.New(second(from))}
	if to != 0 {
		hold.End = timestamppb.New(second(to))
	}
	return hold
}

func TestAnAttemptsHoldsAreJoinedAndNoneIsDrawnTwice(t *testing.T) {
	var got []string
	for slot, holds := range holdsBySlot([]*berthv1.Hold{
		held("a", 1, "XY", 4, 5), held("a", 1, "XY", 4, 0), held("a", 1, "X", 1, 2), held("a", 1, "XY", 2, 3), held("a", 1, "X", 3, 4),
		held("a", 1, "X", 3, 4), held("a", 2, "X", 5, 0),
	}, second(9)) {
		for _, h := range holds {
			got = append(got, fmt.Sprintf("%s %d-%d", slot.uuid, h.from.Unix(), h.to.Unix()))
		}
	}
	if slices.Sort(got); !slices.Equal(got, []string{"X 1-5", "X 5-9", "Y 2-3", "Y 4-5"}) {
		t.Errorf("got %q", got)
	}
}

func TestTimelineFitsItsHoldsAndKeepsSharersApart(t *testing.T) {
	history := history{GetHistoryResponse: &berthv1.GetHistoryResponse{
		Holds: []*berthv1.Hold{held("a", 1, "X", 600, 900), held("b", 1, "X", 840, 0), held("c", 1, "X", 960, 0)}, WholeSince: timestamppb.New(second(500)),
	}}
	for _, hold := range history.GetHolds() {
		hold.Share = 0.5
	}
	gpus := []*berthv1.Gpu{{Uuid: "X"}}

	fitted := newTimeline(gpus, history, pageKey{}, second(1200))
	lanes := fitted.Tracks[0].Lanes
	if fitted.Shown != "20m" || !fitted.Partial || len(lanes) != 2 || len(lanes[0]) != 2 || lanes[0][0].extent != (extent{50, 25}) {
		t.Errorf("got %+v", fitted)
	}
	short := newTimeline(gpus, history, pageKey{Window: "2m"}, second(1200))
	if lanes := short.Tracks[0].Lanes; short.Partial || len(lanes[0]) != 1 || lanes[0][0].extent != (extent{0, 100}) {
		t.Errorf("the last two minutes are %+v", short)
	}
}
