// Package view finds, lists and watches tasks and what they use: on this node
// (Local), or on every node of its fleet (Fleet). The daemon chooses one as it
// starts, and the API, the status page and the metrics don't know which.
package view

import (
	"context"

	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// A Lister says what is there now. In a fleet, each answer also tells of the parts that are missing from it.
type Lister interface {
	// Tasks lists each task once, newest first.
	Tasks(ctx context.Context, caller messages.Identity, request *berthv1.ListTasksRequest) (tasks []*berthv1.Task, missing []string, err error)
	GPUs(ctx context.Context, caller messages.Identity) (*berthv1.ListGpusResponse, error)
	Roles(ctx context.Context) (*berthv1.ListRolesResponse, error)
}

// A View shows a caller what they may see. It changes nothing.
type View interface {
	Lister
	Task(ctx context.Context, caller messages.Identity, reference string) (*berthv1.Task, error)
	Trace(ctx context.Context, caller messages.Identity, reference string) (id string, _ []*berthv1.Span, _ error)
	// Events emits a message with no task, and then each change of any task's state.
	Events(ctx context.Context, caller messages.Identity, emit func(*berthv1.WatchEventsResponse) error) error
	Nodes(context.Context) (*berthv1.ListNodesResponse, error)
	History(context.Context, messages.Identity) (*berthv1.GetHistoryResponse, error)
	Usage(ctx context.Context, caller messages.Identity, request *berthv1.GetUsageRequest) (*berthv1.GetUsageResponse, error)
	// Locate returns an actors.ElsewhereError if node names another, and nil if it is empty or this one.
	Locate(ctx context.Context, node string) error
}
