package api

import (
	"context"

	"github.com/berth/berth/messages/berthv1"
)

func (h handler) ListNodes(ctx context.Context, _ *berthv1.ListNodesRequest) (*berthv1.ListNodesResponse, error) {
	list, err := h.Node.Nodes(ctx)
	return list, Coded(ctx, err)
}

func (h handler) DrainNode(ctx context.Context, request *berthv1.DrainNodeRequest) (*berthv1.DrainNodeResponse, error) {
	return &berthv1.DrainNodeResponse{}, Coded(ctx, h.Node.DrainNode(ctx, Caller(ctx), request.GetNode(), true))
}

func (h handler) UndrainNode(ctx context.Context, request *berthv1.UndrainNodeRequest) (*berthv1.UndrainNodeResponse, error) {
	return &berthv1.UndrainNodeResponse{}, Coded(ctx, h.Node.DrainNode(ctx, Caller(ctx), request.GetNode(), false))
}

func (h handler) GetDiskUsage(ctx context.Context, request *berthv1.GetDiskUsageRequest) (*berthv1.GetDiskUsageResponse, error) {
	if err := h.View.Locate(ctx, request.GetNode()); err != nil {
		return nil, err
	}
	usage, err := h.Node.DiskUsage(ctx)
	return usage, Coded(ctx, err)
}
