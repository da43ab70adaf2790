// Package api serves berth.v1 on a unix socket, as a thin layer over the actors.
package api

import (
	"context"
	"runtime"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/berth/berth/actors"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

const (
	defaultGrace = 10 * time.Second
	// listBatch keeps a message under gRPC's usual 4 MiB, even of the largest tasks.
	listBatch = 12
)

// A Service is what the server serves.
type Service struct {
	Node              *actors.Node
	Version, Instance string
}

type handler struct {
	Service
	berthv1.UnimplementedBerthServiceHandler
}

func (h handler) Launch(ctx context.Context, request *berthv1.LaunchRequest) (*berthv1.LaunchResponse, error) {
	task, err := h.Node.Launch(ctx, callerOf(ctx), request.GetSpec(), request.GetKey())
	return &berthv1.LaunchResponse{Task: task}, coded(ctx, err)
}

func (h handler) GetTask(ctx context.Context, request *berthv1.GetTaskRequest) (*berthv1.GetTaskResponse, error) {
	task, err := h.Node.Task(ctx, request.GetTask())
	return &berthv1.GetTaskResponse{Task: task}, coded(ctx, err)
}

func (h handler) ListTasks(ctx context.Context, request *berthv1.ListTasksRequest, stream *connect.ServerStream[berthv1.ListTasksResponse]) error {
	tasks, err := h.Node.Tasks(ctx, request.GetAll())
	if err != nil {
		return coded(ctx, err)
	}
	for batch := range slices.Chunk(tasks, listBatch) {
		if err := stream.Send(&berthv1.ListTasksResponse{Tasks: batch}); err != nil {
			return err
		}
	}
	return nil
}

func (h handler) WatchTask(ctx context.Context, request *berthv1.WatchTaskRequest, stream *connect.ServerStream[berthv1.WatchTaskResponse]) error {
	return coded(ctx, h.Node.Watch(ctx, request.GetTask(), func(task *berthv1.Task) error {
		return stream.Send(&berthv1.WatchTaskResponse{Task: task})
	}))
}

func (h handler) ReadLogs(ctx context.Context, request *berthv1.ReadLogsRequest, stream *connect.ServerStream[berthv1.ReadLogsResponse]) error {
	return coded(ctx, h.Node.Logs(ctx, request.GetTask(), request.GetOffset(), request.GetFollow(), func(chunk messages.LogChunk) error {
		return stream.Send(&berthv1.ReadLogsResponse{
			Stream: chunk.Stream, Data: chunk.Data, Time: timestamppb.New(chunk.Time),
			NextOffset: chunk.NextOffset, MissedBytes: chunk.Missed,
		})
	}))
}

func (h handler) StopTask(ctx context.Context, request *berthv1.StopTaskRequest) (*berthv1.StopTaskResponse, error) {
	grace := defaultGrace
	if request.GetGrace() != nil {
		grace = request.GetGrace().AsDuration()
	}
	task, err := h.Node.Stop(ctx, request.GetTask(), grace)
	return &berthv1.StopTaskResponse{Task: task}, coded(ctx, err)
}

func (h handler) SignalTask(ctx context.Context, request *berthv1.SignalTaskRequest) (*berthv1.SignalTaskResponse, error) {
	return &berthv1.SignalTaskResponse{}, coded(ctx, h.Node.Signal(ctx, request.GetTask(), int(request.GetSignal())))
}

func (h handler) RemoveTask(ctx context.Context, request *berthv1.RemoveTaskRequest) (*berthv1.RemoveTaskResponse, error) {
	return &berthv1.RemoveTaskResponse{}, coded(ctx, h.Node.Remove(ctx, request.GetTask(), request.GetForce()))
}

func (h handler) GetTrace(ctx context.Context, request *berthv1.GetTraceRequest) (*berthv1.GetTraceResponse, error) {
	id, spans, err := h.Node.Trace(ctx, request.GetTask())
	return &berthv1.GetTraceResponse{TraceId: id, Spans: spans}, coded(ctx, err)
}

func (h handler) ListGpus(ctx context.Context, _ *berthv1.ListGpusRequest) (*berthv1.ListGpusResponse, error) {
	list, err := h.Node.GPUs(ctx)
	return list, coded(ctx, err)
}

func (h handler) DrainGpu(ctx context.Context, request *berthv1.DrainGpuRequest) (*berthv1.DrainGpuResponse, error) {
	return &berthv1.DrainGpuResponse{}, coded(ctx, h.Node.Drain(ctx, request.GetGpu()))
}

func (h handler) UndrainGpu(ctx context.Context, request *berthv1.UndrainGpuRequest) (*berthv1.UndrainGpuResponse, error) {
	return &berthv1.UndrainGpuResponse{}, coded(ctx, h.Node.Undrain(ctx, request.GetGpu()))
}

func (h handler) GetInfo(context.Context, *berthv1.GetInfoRequest) (*berthv1.GetInfoResponse, error) {
	return &berthv1.GetInfoResponse{
		Version: h.Version, Instance: h.Instance, Actors: int32(h.Node.Actors()), Goroutines: int32(runtime.NumGoroutine()),
	}, nil
}
