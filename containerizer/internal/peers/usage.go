package peers

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// Usage sums each user's hours in each role over the nodes.
func (v *View) Usage(ctx context.Context, caller messages.Identity, request *berthv1.GetUsageRequest) (*berthv1.GetUsageResponse, error) {
	since, until := time.Time{}, time.Now()
	if request.GetSince() != nil {
		since = request.GetSince().AsTime()
	}
	if request.GetUntil() != nil {
		until = request.GetUntil().AsTime()
	}
	h, err := gather(ctx, v, caller, func() ([]*berthv1.Usage, error) { return v.own.Usage(ctx, since, until) },
		func(ctx context.Context, node berthv1.BerthServiceClient) ([]*berthv1.Usage, error) {
			response, err := node.GetUsage(ctx, request)
			return response.GetUsage(), err
		})
	if err != nil {
		return nil, err
	}
	type account struct {
		uid  uint32
		role string
	}
	totals := map[account]*berthv1.Usage{}
	for _, node := range slices.Sorted(maps.Keys(h.answers)) {
		for _, row := range h.answers[node] {
			key := account{row.GetUid(), row.GetRole()}
			if totals[key] == nil {
				totals[key] = &berthv1.Usage{User: row.GetUser(), Uid: key.uid, Role: key.role}
			}
			totals[key].GpuHoursHeld += row.GetGpuHoursHeld()
			totals[key].GpuHoursUsed += row.GetGpuHoursUsed()
			totals[key].GpuHoursMeasured += row.GetGpuHoursMeasured()
		}
	}
	return &berthv1.GetUsageResponse{Missing: h.missing, Usage: slices.SortedFunc(maps.Values(totals), func(a, b *berthv1.Usage) int {
		return cmp.Or(cmp.Compare(a.GetUser(), b.GetUser()), cmp.Compare(a.GetUid(), b.GetUid()), cmp.Compare(a.GetRole(), b.GetRole()))
	})}, nil
}
