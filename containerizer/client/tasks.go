package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"syscall"
	"time"

	"connectrpc.com/connect"
	"go.opentelemetry.io/otel/propagation"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/berth/berth/messages/berthv1"
)

// DefaultGrace is the grace with which Stop takes the task's own stop_timeout.
const DefaultGrace time.Duration = -1

// EveryArray is the array with which ArrayTasks lists all arrays' tasks beside the others.
const EveryArray = "*"

// Launch submits a task and returns once the daemon has recorded it. However
// often the request must be repeated, it makes one task. An OpenTelemetry span
// in ctx becomes the parent of the task's trace. The caller's Docker
// credentials for the image's registry go with it, and so do their proxies.
func (c *Client) Launch(ctx context.Context, spec *berthv1.TaskSpec) (*berthv1.Task, error) {
	return c.launch(ctx, spec, false)
}

func (c *Client) launch(ctx context.Context, spec *berthv1.TaskSpec, create bool) (*berthv1.Task, error) {
	auth, err := registryAuth(spec.GetImage())
	if err == nil {
		spec, err = withProxies(spec)
	}
	if err != nil {
		return nil, err
	}
	ctx, call := connect.NewClientContext(ctx)
	propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(call.RequestHeader()))
	response, err := insist(ctx, c, c.rpc.Launch, &berthv1.LaunchRequest{Spec: spec, Key: rand.Text(), RegistryAuth: auth, Create: create})
	return response.GetTask(), err
}

// Check returns the task that Launch would make, with no id, or its refusal.
// It leaves out the caller's proxies, which may have passwords.
func (c *Client) Check(ctx context.Context, spec *berthv1.TaskSpec) (*berthv1.Task, error) {
	response, err := ask(ctx, c, c.rpc.Launch, &berthv1.LaunchRequest{Spec: spec, DryRun: true})
	return response.GetTask(), err
}

// Task returns a task as it is now.
func (c *Client) Task(ctx context.Context, task string) (*berthv1.Task, error) {
	response, err := ask(ctx, c, c.rpc.GetTask, &berthv1.GetTaskRequest{Task: task})
	return response.GetTask(), err
}

// Tasks lists the tasks that have not ended, or all of them, newest first. An
// array is one task.
func (c *Client) Tasks(ctx context.Context, all bool) ([]*berthv1.Task, error) {
	return c.ArrayTasks(ctx, "", all)
}

// ArrayTasks is Tasks for those that an array has submitted.
func (c *Client) ArrayTasks(ctx context.Context, array string, all bool) ([]*berthv1.Task, error) {
	return c.list(ctx, &berthv1.ListTasksRequest{All: all, Array: array})
}

// NewestTasks is the first count of the tasks that have not ended. It is quick however long the queue is.
func (c *Client) NewestTasks(ctx context.Context, count uint32) ([]*berthv1.Task, error) {
	return c.list(ctx, &berthv1.ListTasksRequest{Limit: count})
}

func (c *Client) list(ctx context.Context, request *berthv1.ListTasksRequest) ([]*berthv1.Task, error) {
	var all *berthv1.ListTasksResponse
	err := c.promptly(ctx, func(ctx context.Context) error {
		all = new(berthv1.ListTasksResponse)
		return receive(ctx, c.rpc.ListTasks, request, func(batch *berthv1.ListTasksResponse) error {
			all.Tasks, all.Missing = append(all.Tasks, batch.GetTasks()...), append(all.Missing, batch.GetMissing()...)
			return nil
		})
	})
	if err != nil {
		return nil, err
	}
	c.report(all)
	return all.GetTasks(), nil
}

// Watch calls changed with the task as it is now and at each change, and returns
// it once it has ended. After a restart of the daemon, a state may come twice.
func (c *Client) Watch(ctx context.Context, task string, changed func(*berthv1.Task)) (*berthv1.Task, error) {
	var latest *berthv1.Task
	err := c.patiently(ctx, func() error {
		err := receive(ctx, c.rpc.WatchTask, &berthv1.WatchTaskRequest{Task: task}, func(update *berthv1.WatchTaskResponse) error {
			latest = update.GetTask()
			task = latest.GetId()
			changed(latest)
			return nil
		})
		switch {
		case latest.Ended():
			return nil
		case err == nil:
			return io.ErrUnexpectedEOF
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return latest, nil
}

// Wait returns the task once it has ended and its GPUs are free.
func (c *Client) Wait(ctx context.Context, task string) (*berthv1.Task, error) {
	return c.Watch(ctx, task, func(*berthv1.Task) {})
}

// Events passes each change of any task's state to emit, until ctx ends or emit
// fails. An event with no task comes whenever the call has connected, which is at
// first and after each restart of the daemon: what happened before it is not sent.
// In a fleet one also comes when a node is lost or regained, and says what is missing.
func (c *Client) Events(ctx context.Context, emit func(*berthv1.WatchEventsResponse) error) error {
	return c.patiently(ctx, func() error {
		return cmp.Or(receive(ctx, c.rpc.WatchEvents, &berthv1.WatchEventsRequest{}, emit), io.ErrUnexpectedEOF)
	})
}

// Update resizes a running task or changes a task's time limit, and returns the
// task as it then is.
func (c *Client) Update(ctx context.Context, change *berthv1.UpdateTaskRequest) (*berthv1.Task, error) {
	id, err := c.resolve(ctx, change.GetTask())
	if err != nil {
		return nil, err
	}
	change = proto.CloneOf(change)
	change.Task = id
	response, err := insist(ctx, c, c.rpc.UpdateTask, change)
	return response.GetTask(), err
}

// Stop sends the task its stop signal, and SIGKILL after grace; with a grace of
// 0 it kills at once. It returns the task once it has ended and its GPUs are free.
func (c *Client) Stop(ctx context.Context, task string, grace time.Duration) (*berthv1.Task, error) {
	id, err := c.resolve(ctx, task)
	if err != nil {
		return nil, err
	}
	response, err := insist(ctx, c, c.rpc.StopTask, &berthv1.StopTaskRequest{Task: id, Grace: graceOf(grace)})
	return response.GetTask(), err
}

func graceOf(grace time.Duration) *durationpb.Duration {
	if grace == DefaultGrace {
		return nil
	}
	return durationpb.New(grace)
}

// BeginStop stops a task with its own grace period, and does not wait for its end.
// ARRAY[INDEX] may be one that the array has yet to submit, which then never runs.
func (c *Client) BeginStop(ctx context.Context, task string) error {
	_, err := ask(ctx, c, c.rpc.StopTask, &berthv1.StopTaskRequest{Task: task, NoWait: true})
	return err
}

// Requeue stops a running task, which then goes to the back of the queue. It does not wait.
func (c *Client) Requeue(ctx context.Context, task string) error {
	_, err := ask(ctx, c, c.rpc.RequeueTask, &berthv1.RequeueTaskRequest{Task: task})
	return err
}

// Signal signals a running task's first process, and does not wait.
func (c *Client) Signal(ctx context.Context, task string, signal syscall.Signal) error {
	_, err := ask(ctx, c, c.rpc.SignalTask, &berthv1.SignalTaskRequest{Task: task, Signal: int32(signal)})
	return err
}

// Remove deletes an ended task with its container, logs and sandbox. With force,
// it first kills a task that has not ended.
func (c *Client) Remove(ctx context.Context, task string, force bool) error {
	id, err := c.resolve(ctx, task)
	if err != nil {
		return err
	}
	_, err = insist(ctx, c, c.rpc.RemoveTask, &berthv1.RemoveTaskRequest{Task: id, Force: force})
	if connect.CodeOf(err) == connect.CodeNotFound {
		return nil // it was there a moment ago, so a try whose answer was lost removed it
	}
	return err
}

// Trace returns the steps of the task's launch and destroy.
func (c *Client) Trace(ctx context.Context, task string) (*berthv1.GetTraceResponse, error) {
	return ask(ctx, c, c.rpc.GetTrace, &berthv1.GetTraceRequest{Task: task})
}

// resolve finds a task's id. A call that may be repeated must use it, because a
// name can pass to another task between two tries.
func (c *Client) resolve(ctx context.Context, task string) (string, error) {
	response, err := insist(ctx, c, c.rpc.GetTask, &berthv1.GetTaskRequest{Task: task})
	return response.GetTask().GetId(), err
}
