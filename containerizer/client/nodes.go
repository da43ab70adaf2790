package client

import (
	"context"

	"github.com/berth/berth/messages/berthv1"
)

// Nodes lists the fleet by name. A machine alone has one row.
func (c *Client) Nodes(ctx context.Context) ([]*berthv1.Node, error) {
	response, err := ask(ctx, c, c.rpc.ListNodes, &berthv1.ListNodesRequest{})
	return response.GetNodes(), err
}

// DrainNode keeps a node of the fleet from new tasks. Those that it has go on.
func (c *Client) DrainNode(ctx context.Context, node string) error {
	_, err := ask(ctx, c, c.rpc.DrainNode, &berthv1.DrainNodeRequest{Node: node})
	return err
}

// UndrainNode undoes DrainNode.
func (c *Client) UndrainNode(ctx context.Context, node string) error {
	_, err := ask(ctx, c, c.rpc.UndrainNode, &berthv1.UndrainNodeRequest{Node: node})
	return err
}

// DiskUsage measures a node's disks, and what each user has on them. An empty
// name is the node that is called.
func (c *Client) DiskUsage(ctx context.Context, node string) (*berthv1.GetDiskUsageResponse, error) {
	return insist(ctx, c, c.rpc.GetDiskUsage, &berthv1.GetDiskUsageRequest{Node: node})
}
