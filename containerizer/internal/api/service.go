// Package api serves berth.v1 on a unix socket and under mutual TLS, as a thin layer over the actors.
package api

import (
	"context"
	"net/http"
	"runtime"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/berth/berth/actors"
	"github.com/berth/berth/containerizer/internal/peers"
	"github.com/berth/berth/containerizer/internal/view"
	"github.com/berth/berth/executor"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// A Service is what the server serves.
type Service struct {
	Node     *actors.Node
	View     view.View
	Images   *executor.Images
	Builder  *executor.Builder
	Networks *executor.Networks
	Volumes  executor.Volumes
	// Name is the node's in its fleet. It is empty on a machine alone.
	Name, Version, Instance string
	// Mesos serves a Mesos agent's API, at /api/v1.
	Mesos http.Handler
	// Docker makes the handler of every other path, from a client whose calls are made as the caller in their context.
	Docker func(berthv1.BerthServiceClient) http.Handler
}

type handler struct{ Service }

// view is this node's part alone for another node, which puts the parts together.
func (h handler) view(ctx context.Context) view.View {
	if peers.Relayed(ctx) {
		return view.Local{Node: h.Node}
	}
	return h.View
}

func (h handler) Launch(ctx context.Context, request *berthv1.LaunchRequest) (*berthv1.LaunchResponse, error) {
	messages.UpgradeSpec(request.GetSpec())
	task, err := h.Node.Launch(ctx, Caller(ctx), request)
	return &berthv1.LaunchResponse{Task: task}, Coded(ctx, err)
}

func (h handler) GetTask(ctx context.Context, request *berthv1.GetTaskRequest) (*berthv1.GetTaskResponse, error) {
	task, err := h.Node.Task(ctx, Caller(ctx), request.GetTask())
	return &berthv1.GetTaskResponse{Task: task}, Coded(ctx, err)
}

func (h handler) StopTask(ctx context.Context, request *berthv1.StopTaskRequest) (*berthv1.StopTaskResponse, error) {
	if request.GetNoWait() {
		return &berthv1.StopTaskResponse{}, Coded(ctx, h.Node.BeginStop(ctx, Caller(ctx), request.GetTask(), graceOf(request)))
	}
	task, err := h.Node.Stop(ctx, Caller(ctx), request.GetTask(), graceOf(request))
	return &berthv1.StopTaskResponse{Task: task}, Coded(ctx, err)
}

// graceOf is nil where the task's own is meant.
func graceOf(request interface{ GetGrace() *durationpb.Duration }) *time.Duration {
	if request.GetGrace() == nil {
		return nil
	}
	return new(request.GetGrace().AsDuration())
}

func (h handler) RequeueTask(ctx context.Context, request *berthv1.RequeueTaskRequest) (*berthv1.RequeueTaskResponse, error) {
	return &berthv1.RequeueTaskResponse{}, Coded(ctx, h.Node.Requeue(ctx, Caller(ctx), request.GetTask()))
}

func (h handler) SignalTask(ctx context.Context, request *berthv1.SignalTaskRequest) (*berthv1.SignalTaskResponse, error) {
	return &berthv1.SignalTaskResponse{}, Coded(ctx, h.Node.Signal(ctx, Caller(ctx), request.GetTask(), int(request.GetSignal())))
}

func (h handler) RemoveTask(ctx context.Context, request *berthv1.RemoveTaskRequest) (*berthv1.RemoveTaskResponse, error) {
	return &berthv1.RemoveTaskResponse{}, Coded(ctx, h.Node.Remove(ctx, Caller(ctx), request.GetTask(), request.GetForce()))
}

func (h handler) UpdateTask(ctx context.Context, request *berthv1.UpdateTaskRequest) (*berthv1.UpdateTaskResponse, error) {
	task, err := h.Node.Update(ctx, Caller(ctx), request)
	return &berthv1.UpdateTaskResponse{Task: task}, Coded(ctx, err)
}

func (h handler) RetryTask(ctx context.Context, request *berthv1.RetryTaskRequest) (*berthv1.RetryTaskResponse, error) {
	response, err := h.Node.Retry(ctx, Caller(ctx), request)
	return response, Coded(ctx, err)
}

func (h handler) GetTrace(ctx context.Context, request *berthv1.GetTraceRequest) (*berthv1.GetTraceResponse, error) {
	id, spans, err := h.Node.Trace(ctx, Caller(ctx), request.GetTask())
	if err == nil { // Only the view has the spans of a gang's members.
		id, spans, err = h.view(ctx).Trace(ctx, Caller(ctx), request.GetTask())
	}
	return &berthv1.GetTraceResponse{TraceId: id, Spans: spans}, Coded(ctx, err)
}

func (h handler) GetStats(ctx context.Context, request *berthv1.GetStatsRequest) (*berthv1.GetStatsResponse, error) {
	stats, err := h.Node.Stats(ctx, Caller(ctx), request.GetTask())
	return stats, Coded(ctx, err)
}

func (h handler) ListGpus(ctx context.Context, _ *berthv1.ListGpusRequest) (*berthv1.ListGpusResponse, error) {
	list, err := h.view(ctx).GPUs(ctx, Caller(ctx))
	return list, Coded(ctx, err)
}

func (h handler) DrainGpu(ctx context.Context, request *berthv1.DrainGpuRequest) (*berthv1.DrainGpuResponse, error) {
	if err := h.View.Locate(ctx, request.GetNode()); err != nil {
		return nil, err
	}
	return &berthv1.DrainGpuResponse{}, Coded(ctx, h.Node.Drain(ctx, Caller(ctx), request.GetGpu()))
}

func (h handler) UndrainGpu(ctx context.Context, request *berthv1.UndrainGpuRequest) (*berthv1.UndrainGpuResponse, error) {
	if err := h.View.Locate(ctx, request.GetNode()); err != nil {
		return nil, err
	}
	return &berthv1.UndrainGpuResponse{}, Coded(ctx, h.Node.Undrain(ctx, Caller(ctx), request.GetGpu()))
}

func (h handler) ListRoles(ctx context.Context, _ *berthv1.ListRolesRequest) (*berthv1.ListRolesResponse, error) {
	list, err := h.Node.Roles(ctx)
	return list, Coded(ctx, err)
}

func (h handler) GetUsage(ctx context.Context, request *berthv1.GetUsageRequest) (*berthv1.GetUsageResponse, error) {
	usage, err := h.view(ctx).Usage(ctx, Caller(ctx), request)
	return usage, Coded(ctx, err)
}

func (h handler) GetHistory(ctx context.Context, _ *berthv1.GetHistoryRequest) (*berthv1.GetHistoryResponse, error) {
	history, err := h.view(ctx).History(ctx, Caller(ctx))
	return history, Coded(ctx, err)
}

func (h handler) GetInfo(ctx context.Context, _ *berthv1.GetInfoRequest) (*berthv1.GetInfoResponse, error) {
	return &berthv1.GetInfoResponse{
		Version: h.Version, Instance: h.Instance, Actors: int32(h.Node.Actors()), Goroutines: int32(runtime.NumGoroutine()),
		Node: h.Name, CallerUid: Caller(ctx).UID,
	}, nil
}
