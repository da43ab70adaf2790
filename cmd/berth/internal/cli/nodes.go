package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/messages/berthv1"
)

func (a *app) nodesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:        "nodes",
		Short:      "List the fleet's nodes, with their state and what is in use",
		SuggestFor: []string{"fleet", "cluster", "hosts"},
		Args:       subcommandsOnly,
	}
	const what = "a node's name"
	cmd.AddCommand(
		a.changeCommand("drain NODE...", "Keep nodes from new tasks; the tasks that they have go on", what, (*client.Client).DrainNode),
		a.changeCommand("undrain NODE...", "Return drained nodes to service", what, (*client.Client).UndrainNode),
	)
	return a.listingCommand(cmd, jsonArray, func(ctx context.Context, _ []string) (listing, error) {
		nodes, err := a.daemon.Nodes(ctx)
		return listing{json: render.Array(nodes), text: render.Nodes(nodes, time.Now())}, err
	})
}

// sayIfItStays tells even a script, since the task may wait while other nodes are free.
func (a *app) sayIfItStays(task *berthv1.Task) {
	if task.GetStays() != "" {
		a.status.Notice(fmt.Sprintf("task %s stays on the node where it was submitted, since %s", task.GetId(), task.GetStays()))
	}
}
