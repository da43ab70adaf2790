package node

import (
	"context"
	"fmt"
	"time"

	"github.com/berth/berth/actors/internal/container"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/supervisor"
	"github.com/berth/berth/isolator"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/clock"
)

// Balance keeps each running task to its part of the node when others want theirs, until ctx ends.
func (n *Node) Balance(ctx context.Context) {
	actors, balancer := n.Actors(), n.Isolator.NewBalancer()
	whole := isolator.Resources{CPUs: float64(n.Capacity.MilliCPUs) / 1000, MemoryBytes: n.Capacity.MemoryBytes}
	for ; ctx.Err() == nil; clock.Sleep(ctx, balancer.Pause()) {
		tasks, err := actors.Supervisor.List(ctx)
		if err != nil {
			continue // The actors are stopping.
		}
		tenants := tenantsOf(tasks)
		excess, limit := n.Isolator.Excess(tenants)
		for _, attempt := range excess {
			stop := lifecycle.StopIn(0, fmt.Sprintf("its user's tasks had over %d processes and threads together, and it had the most; start fewer, or give each a --pids-limit", limit))
			stop.Fails = true
			actors.Supervisor.Stop(attempt.Task, stop)
		}
		whole.GPUs = float64(len(n.Machine.Inventory().GPUs))
		if err := balancer.Balance(ctx, whole, tenants); err != nil && ctx.Err() == nil {
			n.Log.Warn("could not give a task its part of the node", "error", err)
		}
	}
}

// tenantsOf returns the top-level attempts that may have processes, each with what its nested tasks hold.
func tenantsOf(tasks []*supervisor.Snapshot) []isolator.Tenant {
	var tenants []isolator.Tenant
	nested := map[messages.AttemptID]isolator.Resources{}
	for _, task := range tasks {
		record := &task.Record
		if !record.Facts.Attempt.Holds() {
			continue
		}
		cpus, memory := container.Reserved(*record)
		if len(record.Ancestors) > 0 {
			sum := nested[record.Ancestors[0]]
			nested[record.Ancestors[0]] = isolator.Resources{CPUs: sum.CPUs + cpus, MemoryBytes: sum.MemoryBytes + memory}
			continue
		}
		tenant := isolator.Tenant{Attempt: record.AttemptID(), Started: record.Facts.Attempt.Ran()}
		// As the processes of one that is being killed go, another would become its user's largest.
		ending := record.Facts.Ending()
		tenant.Exempt = record.Confined == nil || ending != nil && time.Until(ending.Deadline) <= 0
		tenant.UID, tenant.Limited = record.UID, memory > 0
		tenant.Resources = isolator.Resources{GPUs: record.GPUsHeld(), CPUs: cpus, MemoryBytes: memory}
		tenants = append(tenants, tenant)
	}
	for i, tenant := range tenants {
		tenants[i].CPUs += nested[tenant.Attempt].CPUs
		tenants[i].MemoryBytes += nested[tenant.Attempt].MemoryBytes
	}
	return tenants
}
