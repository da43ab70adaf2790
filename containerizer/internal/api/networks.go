package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"connectrpc.com/connect"

	"github.com/berth/berth/actors"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

func (h handler) CreateNetwork(ctx context.Context, request *berthv1.CreateNetworkRequest) (*berthv1.CreateNetworkResponse, error) {
	return &berthv1.CreateNetworkResponse{}, codedByFS(ctx, h.Networks.Create(ctx, ownerOf(ctx), request.GetName(), request.GetLabels()))
}

func (h handler) ListNetworks(ctx context.Context, _ *berthv1.ListNetworksRequest) (*berthv1.ListNetworksResponse, error) {
	networks, err := h.Networks.List(ctx, ownerOf(ctx))
	return &berthv1.ListNetworksResponse{Networks: networks}, codedByFS(ctx, err)
}

func (h handler) RemoveNetwork(ctx context.Context, request *berthv1.RemoveNetworkRequest) (*berthv1.RemoveNetworkResponse, error) {
	name := request.GetName()
	if err := h.checkUnused(ctx, "network", name, func(spec *berthv1.TaskSpec) bool { return spec.GetNetwork() == name }); err != nil {
		return nil, err
	}
	return &berthv1.RemoveNetworkResponse{}, codedByFS(ctx, h.Networks.Remove(ctx, ownerOf(ctx), name))
}

func (h handler) CreateVolume(ctx context.Context, request *berthv1.CreateVolumeRequest) (*berthv1.CreateVolumeResponse, error) {
	return &berthv1.CreateVolumeResponse{}, codedByFS(ctx, h.Volumes.Create(ctx, ownerOf(ctx), request.GetName(), request.GetLabels()))
}

func (h handler) ListVolumes(ctx context.Context, _ *berthv1.ListVolumesRequest) (*berthv1.ListVolumesResponse, error) {
	volumes, err := h.Volumes.List(ctx, ownerOf(ctx))
	return &berthv1.ListVolumesResponse{Volumes: volumes}, codedByFS(ctx, err)
}

func (h handler) RemoveVolume(ctx context.Context, request *berthv1.RemoveVolumeRequest) (*berthv1.RemoveVolumeResponse, error) {
	name := request.GetName()
	mounts := func(m *berthv1.Mount) bool { return m.GetSource() == name && messages.MountType(m) == "volume" }
	if err := h.checkUnused(ctx, "volume", name, func(spec *berthv1.TaskSpec) bool { return slices.ContainsFunc(spec.GetMounts(), mounts) }); err != nil {
		return nil, err
	}
	err := h.Volumes.Remove(ctx, ownerOf(ctx), name)
	if _, failed := errors.AsType[*fs.PathError](err); failed { // A prune must not take that for a volume in use.
		return nil, connect.NewError(connect.CodeInternal, err)
	}
	return &berthv1.RemoveVolumeResponse{}, codedByFS(ctx, err)
}

// checkUnused fails if a task, even a stopped one that lasts, may yet need one of the caller's networks or volumes on this node.
func (h handler) checkUnused(ctx context.Context, kind, name string, uses func(*berthv1.TaskSpec) bool) error {
	caller := Caller(ctx)
	live, _, err := h.View.Tasks(ctx, caller, &berthv1.ListTasksRequest{Array: actors.EveryArray})
	all, unread := h.Node.Tasks(ctx, caller, &berthv1.ListTasksRequest{All: true})
	lasting := slices.DeleteFunc(all, func(task *berthv1.Task) bool { return !task.GetLasting() })
	shares := func(task *berthv1.Task) bool {
		// All admins have the engine's.
		return task.GetUid() == caller.UID || caller.Admin && h.Node.IsAdmins(ctx, messages.TaskID(task.GetId()))
	}
	for _, task := range slices.Concat(live, lasting) {
		here, spec := task.GetNode() == "" || task.GetNode() == h.Name, task.GetSpec()
		if here && name != "" && (uses(spec) || slices.ContainsFunc(spec.GetGroup(), uses)) && shares(task) {
			return connect.NewError(connect.CodeFailedPrecondition, fmt.Errorf("task %s uses the %s %s; remove that first, with `berth rm -f`", task.GetId(), kind, name))
		}
	}
	return Coded(ctx, cmp.Or(err, unread))
}
