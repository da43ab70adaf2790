package api

import (
	"context"
	"io"
	"slices"

	"connectrpc.com/connect"

	"github.com/berth/berth/actors"
	"github.com/berth/berth/messages/berthv1"
)

// listBatch keeps a message under gRPC's usual 4 MiB, even of the largest tasks.
const listBatch = 12

func (h handler) ListTasks(ctx context.Context, request *berthv1.ListTasksRequest, stream *connect.ServerStream[berthv1.ListTasksResponse]) error {
	tasks, missing, err := h.view(ctx).Tasks(ctx, Caller(ctx), request)
	if err != nil {
		return Coded(ctx, err)
	}
	if array := request.GetArray(); array != "" && array != actors.EveryArray {
		tasks = latestOfEachIndex(tasks)
	}
	for len(tasks) > 0 || len(missing) > 0 {
		batch := tasks[:min(len(tasks), listBatch)]
		if err := stream.Send(&berthv1.ListTasksResponse{Tasks: batch, Missing: missing}); err != nil {
			return err
		}
		tasks, missing = tasks[len(batch):], nil
	}
	return nil
}

// latestOfEachIndex leaves out, of an array's tasks in order from the newest, those that a retry has replaced.
func latestOfEachIndex(tasks []*berthv1.Task) []*berthv1.Task {
	listed := map[int32]bool{}
	return slices.DeleteFunc(tasks, func(task *berthv1.Task) bool {
		replaced := listed[task.GetArrayIndex()]
		listed[task.GetArrayIndex()] = true
		return replaced
	})
}

func (h handler) WatchTask(ctx context.Context, request *berthv1.WatchTaskRequest, stream *connect.ServerStream[berthv1.WatchTaskResponse]) error {
	return Coded(ctx, h.Node.Watch(ctx, Caller(ctx), request.GetTask(), func(task *berthv1.Task) error {
		return stream.Send(&berthv1.WatchTaskResponse{Task: task})
	}))
}

func (h handler) WatchEvents(ctx context.Context, _ *berthv1.WatchEventsRequest, stream *connect.ServerStream[berthv1.WatchEventsResponse]) error {
	return Coded(ctx, h.view(ctx).Events(ctx, Caller(ctx), stream.Send))
}

func (h handler) ReadLogs(ctx context.Context, request *berthv1.ReadLogsRequest, stream *connect.ServerStream[berthv1.ReadLogsResponse]) error {
	return Coded(ctx, h.Node.Logs(ctx, Caller(ctx), request, stream.Send))
}

func (h handler) SendInput(ctx context.Context, stream *connect.ClientStream[berthv1.SendInputRequest]) (*berthv1.SendInputResponse, error) {
	receive := func() (*berthv1.SendInputRequest, error) {
		if stream.Receive() {
			return stream.Msg(), nil
		}
		if err := stream.Err(); err != nil {
			return nil, err
		}
		return nil, io.EOF
	}
	first, err := receive()
	if err == nil {
		err = h.Node.Input(ctx, Caller(ctx), first.GetTask(), inputs(first, receive))
	}
	return &berthv1.SendInputResponse{}, Coded(ctx, err)
}

func (h handler) Exec(ctx context.Context, stream *connect.BidiStream[berthv1.ExecRequest, berthv1.ExecResponse]) error {
	first, err := stream.Receive()
	if err != nil {
		return err
	}
	code, err := h.Node.Exec(ctx, Caller(ctx), first, inputs(first, stream.Receive), func(name string, data []byte) error {
		return stream.Send(&berthv1.ExecResponse{Stream: name, Data: data})
	})
	if err != nil {
		return Coded(ctx, err)
	}
	return stream.Send(&berthv1.ExecResponse{ExitCode: new(int32(code))})
}

// inputs gives the input of first, and then of each message that follows.
func inputs[M interface{ GetInput() *berthv1.Input }](first M, receive func() (M, error)) func() (*berthv1.Input, error) {
	pending := first.GetInput()
	return func() (*berthv1.Input, error) {
		for pending == nil {
			message, err := receive()
			if err != nil {
				return nil, err
			}
			pending = message.GetInput()
		}
		input := pending
		pending = nil
		return input, nil
	}
}

func (h handler) CopyOut(ctx context.Context, request *berthv1.CopyOutRequest, stream *connect.ServerStream[berthv1.CopyOutResponse]) error {
	archive := download(func(data []byte) error { return stream.Send(&berthv1.CopyOutResponse{Data: data}) })
	return Coded(ctx, h.Node.CopyOut(ctx, Caller(ctx), request.GetTask(), request.GetPath(), archive))
}
