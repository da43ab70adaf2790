package view

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/berth/berth/actors"
	"github.com/berth/berth/containerizer/internal/peers"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// patience is how long a listing waits for another node, or for etcd.
const patience = 3 * time.Second

// A Fleet is the View of every node, from one of them. Its roles are those that the node has from the leader.
type Fleet struct {
	Local
	name     string
	dialer   *peers.Dialer
	patience time.Duration
}

// NewFleet takes the node's name in its fleet.
func NewFleet(own Node, name string, dialer *peers.Dialer) *Fleet {
	return &Fleet{Local{own}, name, dialer, patience}
}

func (f *Fleet) client(node, address string, caller messages.Identity) berthv1.BerthServiceClient {
	return peers.Agent{Client: f.dialer.Shared(node), Caller: caller}.At(address)
}

// Nodes are the last known, if etcd is slow.
func (f *Fleet) Nodes(ctx context.Context) (*berthv1.ListNodesResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, f.patience)
	defer cancel()
	return f.Node.Nodes(ctx)
}

// others lists the rest of the fleet, or says why it can't.
func (f *Fleet) others(ctx context.Context) (nodes []*berthv1.Node, missing []string) {
	list, err := f.Nodes(ctx)
	if err != nil {
		return nil, []string{"the other nodes are not known: " + err.Error()}
	}
	nodes = slices.DeleteFunc(slices.Clone(list.GetNodes()), func(node *berthv1.Node) bool { return node.GetName() == f.name })
	if len(nodes) == 0 {
		return nil, list.GetMissing() // A daemon that has started without etcd knows of none.
	}
	return nodes, nil
}

// replies are what the nodes said to one question.
type replies[Answer any] struct {
	// answers are by node.
	answers map[string]Answer
	// unanswered names the nodes that should have answered, and missing tells of all that did not.
	unanswered, missing []string
}

// gather asks every node at once. Only this node's own failure fails it.
func gather[Answer any](
	ctx context.Context, f *Fleet, caller messages.Identity,
	own func() (Answer, error), other func(context.Context, berthv1.BerthServiceClient) (Answer, error),
) (replies[Answer], error) {
	nodes, missing := f.others(ctx)
	answers, failures := make([]Answer, len(nodes)), make([]error, len(nodes))
	limited, cancel := context.WithTimeout(ctx, f.patience)
	defer cancel()
	var asking sync.WaitGroup
	for i, node := range nodes {
		if node.GetState() == berthv1.NodeUnreachable {
			failures[i] = errUnreachable
			continue
		}
		asking.Go(func() { answers[i], failures[i] = other(limited, f.client(node.GetName(), node.GetAddress(), caller)) })
	}
	mine, err := own()
	if err != nil {
		return replies[Answer]{}, err
	}
	asking.Wait()

	r := replies[Answer]{answers: map[string]Answer{f.name: mine}, missing: missing}
	for i, node := range nodes {
		if failures[i] == nil {
			r.answers[node.GetName()] = answers[i]
			continue
		}
		r.missing = append(r.missing, silence(node.GetName(), failures[i]))
		if !errors.Is(failures[i], errUnreachable) {
			r.unanswered = append(r.unanswered, node.GetName())
		}
	}
	return r, nil
}

var errUnreachable = errors.New("unreachable")

// silence words a node's failure to answer.
func silence(node string, err error) string {
	if errors.Is(err, errUnreachable) {
		return fmt.Sprintf("node %s is unreachable", node)
	}
	return peers.Silence(node, err)
}

// Locate fails for a node that is unreachable.
func (f *Fleet) Locate(ctx context.Context, name string) error {
	if name == "" || name == f.name {
		return nil
	}
	node, err := f.nodeNamed(ctx, name)
	switch {
	case err != nil:
		return err
	case node.GetState() == berthv1.NodeUnreachable:
		return connect.NewError(connect.CodeFailedPrecondition, fmt.Errorf("node %s is unreachable; try again once it is back", name))
	}
	return actors.ElsewhereError{Node: name, Address: node.GetAddress()}
}
