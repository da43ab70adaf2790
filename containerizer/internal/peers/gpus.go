package peers

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// GPUs lists every node's, in the order of the nodes' names.
func (v *View) GPUs(ctx context.Context, caller messages.Identity) (*berthv1.ListGpusResponse, error) {
	if v.alone(ctx) {
		return v.own.GPUs(ctx)
	}
	h, err := gather(ctx, v, caller, func() (*berthv1.ListGpusResponse, error) { return v.own.GPUs(ctx) },
		func(ctx context.Context, node berthv1.BerthServiceClient) (*berthv1.ListGpusResponse, error) {
			return node.ListGpus(ctx, &berthv1.ListGpusRequest{})
		})
	if err != nil {
		return nil, err
	}
	merged := &berthv1.ListGpusResponse{Missing: h.missing}
	var problems []string
	for _, node := range slices.Sorted(maps.Keys(h.answers)) {
		listing := h.answers[node]
		merged.Gpus = append(merged.Gpus, listing.GetGpus()...)
		merged.Topology = append(merged.Topology, listing.GetTopology()...)
		for len(merged.GetTopology()) < len(merged.GetGpus()) {
			merged.Topology = append(merged.Topology, &berthv1.GpuLinks{NumaNode: -1})
		}
		if listing.GetProblem() != "" {
			problems = append(problems, node+": "+listing.GetProblem())
		}
	}
	merged.Problem = strings.Join(problems, "; ")
	return merged, nil
}
