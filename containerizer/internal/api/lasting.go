package api

import (
	"context"

	"connectrpc.com/connect"

	"github.com/berth/berth/messages/berthv1"
)

func (h handler) StartTask(ctx context.Context, request *berthv1.StartTaskRequest) (*berthv1.StartTaskResponse, error) {
	task, err := h.Node.Start(ctx, Caller(ctx), request.GetTask(), request.GetRestart(), graceOf(request))
	return &berthv1.StartTaskResponse{Task: task}, Coded(ctx, err)
}

func (h handler) RenameTask(ctx context.Context, request *berthv1.RenameTaskRequest) (*berthv1.RenameTaskResponse, error) {
	return &berthv1.RenameTaskResponse{}, Coded(ctx, h.Node.Rename(ctx, Caller(ctx), request.GetTask(), request.GetName()))
}

func (h handler) CommitTask(ctx context.Context, request *berthv1.CommitTaskRequest) (*berthv1.CommitTaskResponse, error) {
	id, err := h.Node.Commit(ctx, Caller(ctx), request)
	return &berthv1.CommitTaskResponse{ImageId: id}, Coded(ctx, err)
}

func (h handler) CopyIn(ctx context.Context, stream *connect.BidiStream[berthv1.CopyInRequest, berthv1.CopyInResponse]) error {
	first, err := stream.Receive()
	if err != nil {
		return err
	}
	archive := &upload[*berthv1.CopyInRequest]{receive: stream.Receive, unread: first.GetData()}
	return Coded(ctx, h.Node.CopyIn(ctx, Caller(ctx), first.GetTask(), first.GetPath(), archive))
}
