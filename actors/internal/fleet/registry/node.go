package registry

import (
	"context"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/policy"
	"github.com/berth/berth/actors/internal/schedule"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/messages"
)

// A Report is what a node says of itself. It outlasts the node's lease. What
// the node holds is in its tasks' entries.
type Report struct {
	Address     string                      `json:"address"`
	Version     string                      `json:"version,omitempty"`
	MilliCPUs   int64                       `json:"milliCpus"`
	MemoryBytes int64                       `json:"memoryBytes"`
	Reserved    map[string]policy.Resources `json:"reserved,omitempty"`
	GPUs        []lifecycle.GPU             `json:"gpus,omitempty"`
	// ComputeModes has those that are not the default, by UUID.
	ComputeModes map[string]gpu.ComputeMode `json:"computeModes,omitempty"`
	// These three are as in schedule.Report.
	Broken   string            `json:"broken,omitempty"`
	OutOfUse map[string]string `json:"outOfUse,omitempty"`
	Cooling  []string          `json:"cooling,omitempty"`
	Images   []string          `json:"images,omitempty"`
	// Fault is as in schedule.View.
	Fault string `json:"fault,omitempty"`
	// RolesSum is the checksum of its roles file, if it has one.
	RolesSum string `json:"rolesSum,omitempty"`
}

// Same reports whether two reports would be stored alike.
func (r Report) Same(other Report) bool { return sameJSON(r, other) }

// A Node is a machine that has joined the fleet at some time.
type Node struct {
	Report
	Name          string
	Live, Drained bool
	// SilentSince is when this node saw the other's lease end. It is zero if that was before it looked.
	SilentSince time.Time
}

// Holding returns the node as a scheduler sees it, with the tasks that count against it.
func (n Node) Holding(held []*Entry) schedule.Report {
	report := schedule.Report{
		Capacity: schedule.Scalars{MilliCPUs: n.MilliCPUs, MemoryBytes: n.MemoryBytes}, Reserved: n.Reserved,
		Broken: n.Broken, OutOfUse: n.OutOfUse, Cooling: n.Cooling, Drained: n.Drained || messages.FaultFor(n.Fault, true) != "", Fault: n.Fault, Images: n.Images,
	}
	for _, g := range n.GPUs {
		report.GPUs = append(report.GPUs, gpu.GPU{
			UUID: g.UUID, Index: g.Index, Model: g.Model, MemoryBytes: g.MemoryBytes, MIGProfile: g.MIGProfile, ComputeMode: n.ComputeModes[g.UUID],
		})
	}
	for _, entry := range held {
		holding := schedule.Grant{Request: entry.Request(), Stopping: entry.Evict != ""}
		if status := entry.Status; status != nil {
			holding.StartedAt, holding.Stopping = status.StartedAt, holding.Stopping || status.Stopping
			for _, g := range status.GPUs {
				holding.UUIDs = append(holding.UUIDs, g.UUID)
			}
		}
		report.Held = append(report.Held, holding)
	}
	return report
}

// A Term is one node's candidacy, and its time as the leader once the earlier ones have ended.
type Term struct {
	Node     string `json:"node"`
	Key      string `json:"key"`
	Revision int64  `json:"revision"`
}

// A Fence is what must hold for a leader's write, or its offer's acceptance, to be made. Nil always holds.
type Fence []clientv3.Cmp

// Fence holds for as long as the term lasts.
func (t Term) Fence() Fence {
	return Fence{clientv3.Compare(clientv3.CreateRevision(t.Key), "=", t.Revision)}
}

// A Policy is the roles file that was published last.
type Policy struct {
	Node string `json:"node"`
	Text string `json:"text"`
}

// Parse reads the roles.
func (p Policy) Parse() (policy.Policy, error) {
	roles, err := policy.Parse("the roles file of node "+p.Node, p.Text)
	return policy.Policy{Roles: roles}, err
}

// MarkDrained keeps new tasks from a node, or lets them come again. With retire, it also deletes the report of one that is not live.
func (r *Registry) MarkDrained(ctx context.Context, node string, drained, retire bool) error {
	writes := []clientv3.Op{clientv3.OpDelete(key(drainedFolder, node))}
	if drained {
		writes[0] = clientv3.OpPut(key(drainedFolder, node), "")
	}
	if retire {
		writes = append(writes, clientv3.OpTxn([]clientv3.Cmp{absent(key(liveFolder, node))}, []clientv3.Op{clientv3.OpDelete(key(nodesFolder, node))}, nil))
	}
	_, err := r.transact(ctx, nil, writes...)
	return err
}

// SetPolicy replaces the fleet's roles file.
func (r *Registry) SetPolicy(ctx context.Context, rules Policy) error {
	_, err := r.transact(ctx, nil, put(prefix+policyKey, rules))
	return err
}
