package api

import (
	"context"

	"connectrpc.com/connect"

	"github.com/berth/berth/messages/berthv1"
)

func (h handler) BuildImage(ctx context.Context, stream *connect.BidiStream[berthv1.BuildImageRequest, berthv1.BuildImageResponse]) error {
	first, err := stream.Receive()
	if err != nil {
		return err
	}
	files := &upload[*berthv1.BuildImageRequest]{receive: stream.Receive, unread: first.GetData()}
	output := download(func(data []byte) error { return stream.Send(&berthv1.BuildImageResponse{Output: data}) })
	id, err := h.Builder.Build(ctx, ownerOf(ctx), first, files, output)
	if err != nil {
		return codedByFS(ctx, err)
	}
	return stream.Send(&berthv1.BuildImageResponse{ImageId: id})
}

func (h handler) LoadImage(ctx context.Context, stream *connect.BidiStream[berthv1.LoadImageRequest, berthv1.LoadImageResponse]) error {
	images, err := h.Builder.Load(ctx, ownerOf(ctx), &upload[*berthv1.LoadImageRequest]{receive: stream.Receive})
	if err != nil {
		return codedByFS(ctx, err)
	}
	for _, image := range images {
		if err := stream.Send(&berthv1.LoadImageResponse{Image: image}); err != nil {
			return err
		}
	}
	return nil
}

func (h handler) ListImages(ctx context.Context, _ *berthv1.ListImagesRequest) (*berthv1.ListImagesResponse, error) {
	images, err := h.Images.List(ctx, ownerOf(ctx))
	return &berthv1.ListImagesResponse{Images: images}, codedByFS(ctx, err)
}

func (h handler) GetImage(ctx context.Context, request *berthv1.GetImageRequest) (*berthv1.GetImageResponse, error) {
	image, err := h.Images.Describe(ctx, ownerOf(ctx), request.GetImage())
	return image, codedByFS(ctx, err)
}

func (h handler) RemoveImage(ctx context.Context, request *berthv1.RemoveImageRequest) (*berthv1.RemoveImageResponse, error) {
	return &berthv1.RemoveImageResponse{}, codedByFS(ctx, h.Images.Untag(ctx, ownerOf(ctx), request.GetImage()))
}
