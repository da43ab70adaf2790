package actors

import (
	"context"
	"io"
	"time"

	"connectrpc.com/connect"

	"github.com/berth/berth/actors/internal/errdefs"
	"github.com/berth/berth/actors/internal/tasks"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// A Node's methods, by the service that has them. Each is described there.
type (
	// admission
	launcher interface {
		Launch(context.Context, messages.Identity, *berthv1.LaunchRequest) (*berthv1.Task, error)
	}
	// tasks
	reader interface {
		Task(ctx context.Context, caller messages.Identity, reference string) (*berthv1.Task, error)
		Tasks(ctx context.Context, caller messages.Identity, request *berthv1.ListTasksRequest) ([]*berthv1.Task, error)
		Unheld(ctx context.Context, caller messages.Identity, request *berthv1.ListTasksRequest, unanswered []string) ([]*berthv1.Task, error)
		Select(ctx context.Context, wanted func(*berthv1.TaskSpec) bool) ([]messages.TaskID, error)
		IsAdmins(context.Context, messages.TaskID) bool
		History(context.Context, messages.Identity) (*berthv1.GetHistoryResponse, error)
		Watch(ctx context.Context, caller messages.Identity, reference string, changed func(*berthv1.Task) error) error
		Events(ctx context.Context, caller messages.Identity, emit func(*berthv1.WatchEventsResponse) error) error
		Trace(ctx context.Context, caller messages.Identity, reference string) (string, []*berthv1.Span, error)
	}
	// control
	controller interface {
		Stop(ctx context.Context, caller messages.Identity, reference string, grace *time.Duration) (*berthv1.Task, error)
		BeginStop(ctx context.Context, caller messages.Identity, reference string, grace *time.Duration) error
		Requeue(ctx context.Context, caller messages.Identity, reference string) error
		Signal(ctx context.Context, caller messages.Identity, reference string, signal int) error
		SignalFirst(ctx context.Context, caller messages.Identity, reference string, signal int) error
		Remove(ctx context.Context, caller messages.Identity, reference string, force bool) error
		Update(context.Context, messages.Identity, *berthv1.UpdateTaskRequest) (*berthv1.Task, error)
		Retry(context.Context, messages.Identity, *berthv1.RetryTaskRequest) (*berthv1.RetryTaskResponse, error)
		Start(ctx context.Context, caller messages.Identity, reference string, restart bool, grace *time.Duration) (*berthv1.Task, error)
		Rename(ctx context.Context, caller messages.Identity, reference, name string) error
		Commit(context.Context, messages.Identity, *berthv1.CommitTaskRequest) (string, error)
		CopyIn(ctx context.Context, caller messages.Identity, reference, folder string, archive io.Reader) error
		Logs(ctx context.Context, caller messages.Identity, request *berthv1.ReadLogsRequest, emit func(*berthv1.ReadLogsResponse) error) error
		Input(ctx context.Context, caller messages.Identity, reference string, next func() (*berthv1.Input, error)) error
		Exec(ctx context.Context, caller messages.Identity, first *berthv1.ExecRequest, next func() (*berthv1.Input, error), emit func(stream string, data []byte) error) (int, error)
		CopyOut(ctx context.Context, caller messages.Identity, reference, path string, archive io.Writer) error
		Stats(ctx context.Context, caller messages.Identity, reference string) (*berthv1.GetStatsResponse, error)
		Drain(ctx context.Context, caller messages.Identity, gpu string) error
		Undrain(ctx context.Context, caller messages.Identity, gpu string) error
		DrainNode(ctx context.Context, caller messages.Identity, name string, drained bool) error
	}
	// node
	gpuLister interface {
		GPUs(context.Context) (*berthv1.ListGpusResponse, error)
	}
	// node, or fleet
	nodeLister interface {
		Nodes(context.Context) (*berthv1.ListNodesResponse, error)
	}
	// roles
	roleLister interface {
		Roles(context.Context) (*berthv1.ListRolesResponse, error)
	}
	// accounting
	accountant interface {
		Usage(ctx context.Context, since, until time.Time) ([]*berthv1.Usage, error)
	}
	// gc
	diskMeter interface {
		DiskUsage(context.Context) (*berthv1.GetDiskUsageResponse, error)
	}
)

// EveryArray is the array with which Tasks lists all arrays' tasks beside the others.
const EveryArray = tasks.EveryArray

// LastEnded is how many ended tasks a history has.
const LastEnded = tasks.LastEnded

// An ElsewhereError says that a call must be made again on another node.
type ElsewhereError = tasks.ElsewhereError

// A GangError says that a call must be made again for each of a gang's members.
type GangError = tasks.GangError

// CodeOf classifies an error that a Node returned.
func CodeOf(err error) connect.Code { return connect.Code(errdefs.KindOf(err)) }
