package client

import (
	"context"
	"io"
	"time"

	"github.com/berth/berth/messages/berthv1"
)

// Create is Launch for a task that waits for Start, and stays until it is removed.
// Once it has its image, which Wait waits for, its state is "created".
func (c *Client) Create(ctx context.Context, spec *berthv1.TaskSpec) (*berthv1.Task, error) {
	return c.launch(ctx, spec, true)
}

// Start queues a task that has ended or was only created, and does not wait for its turn. It
// will find its files as they were, and stays until it is removed. Any other task is left as it is.
func (c *Client) Start(ctx context.Context, task string) (*berthv1.Task, error) {
	response, err := c.rpc.StartTask(ctx, &berthv1.StartTaskRequest{Task: task})
	return response.GetTask(), c.explain(err)
}

// Restart is Stop and then Start. It stops no task that could never be started.
func (c *Client) Restart(ctx context.Context, task string, grace time.Duration) (*berthv1.Task, error) {
	response, err := c.rpc.StartTask(ctx, &berthv1.StartTaskRequest{Task: task, Restart: true, Grace: graceOf(grace)})
	return response.GetTask(), c.explain(err)
}

// Rename gives a task another name.
func (c *Client) Rename(ctx context.Context, task, name string) error {
	id, err := c.resolve(ctx, task)
	if err == nil {
		_, err = insist(ctx, c, c.rpc.RenameTask, &berthv1.RenameTaskRequest{Task: id, Name: name})
	}
	return err
}

// Commit makes an image of a task's files, less its mounts, and returns its id.
// The changes are instructions of a Dockerfile that run nothing.
func (c *Client) Commit(ctx context.Context, task, image string, changes ...string) (id string, err error) {
	response, err := c.rpc.CommitTask(ctx, &berthv1.CommitTaskRequest{Task: task, Image: image, Changes: changes})
	return response.GetImageId(), c.explain(err)
}

// CopyIn unpacks a tar archive in a folder of a task. If there is no such folder, its code is not_found.
func (c *Client) CopyIn(ctx context.Context, task, folder string, archive io.Reader) error {
	return c.explain(upload(ctx, c.rpc.CopyIn, &berthv1.CopyInRequest{Task: task, Path: folder}, archive,
		func(data []byte) *berthv1.CopyInRequest { return &berthv1.CopyInRequest{Data: data} },
		func(*berthv1.CopyInResponse) error { return nil }))
}
