package api

import (
	"context"

	"connectrpc.com/connect"

	"github.com/berth/berth/executor"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

func (h handler) PullImage(ctx context.Context, request *berthv1.PullImageRequest, stream *connect.ServerStream[berthv1.PullImageResponse]) error {
	if err := messages.CheckPlatform(request.GetPlatform()); err != nil {
		return connect.NewError(connect.CodeInvalidArgument, err)
	}
	pull := executor.PullRequest{Image: request.GetImage(), Policy: "always", Auth: request.GetRegistryAuth(), Owner: ownerOf(ctx)}
	image, err := h.Images.Resolve(ctx, pull, func(line string) {
		_ = stream.Send(&berthv1.PullImageResponse{Progress: line}) // A caller who has left ends ctx.
	})
	if err != nil {
		return codedByFS(ctx, err)
	}
	return stream.Send(&berthv1.PullImageResponse{ImageId: image.ID})
}

func (h handler) TagImage(ctx context.Context, request *berthv1.TagImageRequest) (*berthv1.TagImageResponse, error) {
	return &berthv1.TagImageResponse{}, codedByFS(ctx, h.Images.Retag(ctx, ownerOf(ctx), request.GetImage(), request.GetTag()))
}

func (h handler) SaveImage(ctx context.Context, request *berthv1.SaveImageRequest, stream *connect.ServerStream[berthv1.SaveImageResponse]) error {
	archive := download(func(data []byte) error { return stream.Send(&berthv1.SaveImageResponse{Data: data}) })
	return codedByFS(ctx, h.Builder.Save(ctx, ownerOf(ctx), request.GetImages(), archive))
}
