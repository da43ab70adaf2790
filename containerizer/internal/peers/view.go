package peers

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/berth/berth/actors"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// patience is how long a listing waits for another node, or for etcd.
const patience = 3 * time.Second

// A Node answers as an *actors.Node does.
type Node interface {
	Nodes(context.Context) (*berthv1.ListNodesResponse, error)
	Unheld(ctx context.Context, caller messages.Identity, all bool, array string, unanswered []string) ([]*berthv1.Task, error)
	Tasks(ctx context.Context, caller messages.Identity, all bool, array string) ([]*berthv1.Task, error)
	Task(ctx context.Context, caller messages.Identity, reference string) (*berthv1.Task, error)
	Trace(ctx context.Context, caller messages.Identity, reference string) (string, []*berthv1.Span, error)
	Events(ctx context.Context, caller messages.Identity, emit func(*berthv1.WatchEventsResponse) error) error
	GPUs(context.Context) (*berthv1.ListGpusResponse, error)
	Roles(context.Context) (*berthv1.ListRolesResponse, error)
	Usage(ctx context.Context, since, until time.Time) ([]*berthv1.Usage, error)
}

// A View is the whole fleet, as seen from one node. On a machine alone, and for
// a call that was relayed, it is that node.
type View struct {
	own      Node
	name     string
	dialer   *Dialer
	patience time.Duration
}

// NewView takes the node's name in its fleet. A machine alone has no name and no dialer.
func NewView(own Node, name string, dialer *Dialer) *View {
	return &View{own: own, name: name, dialer: dialer, patience: patience}
}

func (v *View) alone(ctx context.Context) bool { return v.dialer == nil || Relayed(ctx) }

// Name is the node's own, or empty on a machine alone.
func (v *View) Name() string { return v.name }

// Roles are the fleet's already.
func (v *View) Roles(ctx context.Context) (*berthv1.ListRolesResponse, error) {
	return v.own.Roles(ctx)
}

// Connect returns the means to call another node for a caller, on a connection of the call's own.
func (v *View) Connect(node string, caller messages.Identity) Agent {
	return Agent{v.dialer.Own(node), caller}
}

func (v *View) client(node, address string, caller messages.Identity) berthv1.BerthServiceClient {
	return Agent{v.dialer.Shared(node), caller}.at(address)
}

// others lists the rest of the fleet, or says why it can't.
func (v *View) others(ctx context.Context) (nodes []*berthv1.Node, missing []string) {
	if v.alone(ctx) {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, v.patience)
	defer cancel()
	list, err := v.own.Nodes(ctx)
	if err != nil {
		return nil, []string{"the other nodes are not known: " + err.Error()}
	}
	nodes = slices.DeleteFunc(slices.Clone(list.GetNodes()), func(node *berthv1.Node) bool { return node.GetName() == v.name })
	if len(nodes) == 0 {
		return nil, list.GetMissing() // A daemon that has started without etcd knows of none.
	}
	return nodes, nil
}

// A harvest is what the nodes said to one question.
type harvest[Answer any] struct {
	// answers are by node.
	answers map[string]Answer
	// unanswered names the nodes that should have answered, and missing tells of all that did not.
	unanswered, missing []string
}

// gather asks every node at once. Only this node's own failure fails it.
func gather[Answer any](
	ctx context.Context, v *View, caller messages.Identity,
	own func() (Answer, error), other func(context.Context, berthv1.BerthServiceClient) (Answer, error),
) (harvest[Answer], error) {
	nodes, missing := v.others(ctx)
	answers, failures := make([]Answer, len(nodes)), make([]error, len(nodes))
	limited, cancel := context.WithTimeout(ctx, v.patience)
	defer cancel()
	var asking sync.WaitGroup
	for i, node := range nodes {
		if node.GetState() == berthv1.NodeUnreachable {
			failures[i] = errUnreachable
			continue
		}
		asking.Go(func() { answers[i], failures[i] = other(limited, v.client(node.GetName(), node.GetAddress(), caller)) })
	}
	mine, err := own()
	if err != nil {
		return harvest[Answer]{}, err
	}
	asking.Wait()

	h := harvest[Answer]{answers: map[string]Answer{v.name: mine}, missing: missing}
	for i, node := range nodes {
		if failures[i] == nil {
			h.answers[node.GetName()] = answers[i]
			continue
		}
		h.missing = append(h.missing, Silence(node.GetName(), failures[i]))
		if !errors.Is(failures[i], errUnreachable) {
			h.unanswered = append(h.unanswered, node.GetName())
		}
	}
	return h, nil
}

var errUnreachable = errors.New("unreachable")

// Silence words a node's failure to answer.
func Silence(node string, err error) string {
	var inTransit *url.Error
	var coded *connect.Error
	cause := err.Error()
	switch {
	case errors.Is(err, errUnreachable):
		return fmt.Sprintf("node %s is unreachable", node)
	case errors.Is(err, context.DeadlineExceeded), connect.CodeOf(err) == connect.CodeDeadlineExceeded:
		return fmt.Sprintf("node %s did not answer in time", node)
	case errors.As(err, &inTransit):
		cause = inTransit.Err.Error()
	case errors.As(err, &coded):
		cause = coded.Message()
	}
	return fmt.Sprintf("node %s did not answer (%s)", node, cause)
}

// Locate returns an ElsewhereError if node names another, and nil if it is empty or this one.
func (v *View) Locate(ctx context.Context, node string) error {
	if node == "" || node == v.name {
		return nil
	}
	list, err := v.own.Nodes(ctx)
	if err != nil {
		return err
	}
	nodes := list.GetNodes()
	i := slices.IndexFunc(nodes, func(known *berthv1.Node) bool { return known.GetName() == node })
	switch {
	case i < 0:
		return connect.NewError(connect.CodeNotFound, fmt.Errorf("there is no node %.80q; `berth nodes` lists them", node))
	case v.dialer == nil:
		return nil // Its one row has the host's name.
	case nodes[i].GetState() == berthv1.NodeUnreachable:
		return connect.NewError(connect.CodeFailedPrecondition, fmt.Errorf("node %s is unreachable; try again once it is back", node))
	}
	return actors.ElsewhereError{Node: node, Address: nodes[i].GetAddress()}
}
