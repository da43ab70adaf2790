// Package census looks at a node as a stranger would, for the status page and
// the metrics. Whoever reaches those is unknown, so they get nothing else.
package census

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/actors"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

const (
	// shelfLife bounds the work that any number of visitors can give the actors.
	shelfLife = 500 * time.Millisecond
	timeout   = 5 * time.Second
)

// Stranger owns no task, and is no admin. The kernel gives nobody this uid.
var Stranger = messages.Identity{UID: ^uint32(0)}

// A Node answers as an *actors.Node does.
type Node interface {
	GPUs(context.Context) (*berthv1.ListGpusResponse, error)
	Roles(context.Context) (*berthv1.ListRolesResponse, error)
	Tasks(ctx context.Context, caller messages.Identity, all bool, array string) ([]*berthv1.Task, error)
}

// A Census is a node at one moment. It is shared, so it must not be changed.
type Census struct {
	At   time.Time
	GPUs []*berthv1.Gpu
	// GPUProblem is why there are no GPUs, or why none can be handed out.
	GPUProblem string
	Roles      []*berthv1.Role
	// Tasks have not ended, and are in order of submission. Arrays' members are among them.
	Tasks []*berthv1.Task
	// Missing tells of each part of a fleet that did not answer.
	Missing []string
}

// A Taker takes a node's census when the last one is stale. It is safe for concurrent use.
type Taker struct {
	node Node

	mu      sync.Mutex
	latest  *Census
	failure error
	expires time.Time
}

// NewTaker asks the node nothing yet.
func NewTaker(node Node) *Taker { return &Taker{node: node} }

// Take has a time limit of its own: the answer is for all callers, so one that leaves must not spoil it.
func (t *Taker) Take() (*Census, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Now().After(t.expires) {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		t.latest, t.failure = take(ctx, t.node)
		t.expires = time.Now().Add(shelfLife)
	}
	return t.latest, t.failure
}

// take asks all at once, since in a fleet each answer may wait for a silent node.
func take(ctx context.Context, node Node) (*Census, error) {
	var gpus *berthv1.ListGpusResponse
	var roles *berthv1.ListRolesResponse
	var tasks []*berthv1.Task
	var asking errgroup.Group
	asking.Go(func() (err error) { gpus, err = node.GPUs(ctx); return err })
	asking.Go(func() (err error) { roles, err = node.Roles(ctx); return err })
	asking.Go(func() (err error) { tasks, err = Tasks(ctx, node, false); return err })
	if err := asking.Wait(); err != nil {
		return nil, err
	}
	return &Census{
		At: time.Now(), GPUs: gpus.GetGpus(), GPUProblem: gpus.GetProblem(), Roles: roles.GetRoles(), Tasks: tasks,
		Missing: slices.Concat(gpus.GetMissing(), roles.GetMissing()),
	}, nil
}

// Tasks lists the tasks that have not ended, or all of them, in order of
// submission and with the members of arrays.
func Tasks(ctx context.Context, node Node, all bool) ([]*berthv1.Task, error) {
	tasks, err := node.Tasks(ctx, Stranger, all, actors.EveryArray)
	slices.Reverse(tasks)
	return tasks, err
}
