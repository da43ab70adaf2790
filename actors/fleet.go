package actors

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"os"

	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// FleetConfig makes a node one of a fleet.
type FleetConfig struct {
	// Etcd has etcd's client URLs. EtcdTLS is nil for plain HTTP.
	Etcd    []string
	EtcdTLS *tls.Config
	// Advertise is the HOST:PORT at which the other nodes reach this one.
	Name, Advertise, Version string
	// SharedPaths are the folders that are the same on every node.
	SharedPaths []string
	// Peer returns a client that talks only to the node of that name.
	Peer func(node string) *http.Client
}

// An ElsewhereError says that a call must be made again on another node, with Task as its task.
type ElsewhereError struct{ Task, Node, Address string }

func (e ElsewhereError) Error() string { return fmt.Sprintf("task %s is on node %s", e.Task, e.Node) }

var errAlone = errors.New("this machine is not in a fleet; see docs/fleet.md")

// PeerHandler answers the other nodes' questions. Nobody else may reach it.
func (n *Node) PeerHandler() (prefix string, handler http.Handler) {
	return "/berth.fleet.v1/", http.NotFoundHandler()
}

// Nodes lists the fleet by name, as it was last known. A machine alone has one row.
func (n *Node) Nodes(ctx context.Context) ([]*berthv1.Node, error) {
	name, err := os.Hostname()
	return []*berthv1.Node{{Name: name, State: berthv1.NodeReady}}, errors.Join(err, ctx.Err())
}

// DrainNode keeps new tasks from a node.
func (n *Node) DrainNode(context.Context, messages.Identity, string) error {
	return NotNow.wrap(errAlone)
}

// UndrainNode undoes DrainNode.
func (n *Node) UndrainNode(context.Context, messages.Identity, string) error {
	return NotNow.wrap(errAlone)
}

// Unheld is Tasks for what no answering node lists.
func (n *Node) Unheld(ctx context.Context, _ messages.Identity, all bool, array string, unanswered []string) ([]*berthv1.Task, error) {
	return nil, ctx.Err()
}
