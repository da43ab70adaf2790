package slurm

import (
	"cmp"
	"context"
	"fmt"

	"github.com/berth/berth/messages/berthv1"
)

var sinfoGrammar = grammar{honoured: []string{"Node N", "long l", "format= o", "noheader h"}, moot: []string{"partition= p", "all a", "summarize s", "exact e"}}

func nodeState(node *berthv1.Node) state {
	switch {
	case node.GetState() == berthv1.NodeDrained:
		return state{"drained", "drain"}
	case node.GetState() != berthv1.NodeReady:
		return state{"down", "down"}
	case node.GetRunning() == 0:
		return state{"idle", "idle"}
	case node.GetAllocated()["gpus"] > 0 && node.GetAllocated()["gpus"] >= node.GetTotal()["gpus"]:
		return state{"allocated", "alloc"}
	}
	return state{"mixed", "mix"}
}

// sinfo has a row for each node.
func (f *front) sinfo(ctx context.Context, r *reader, operands []string) error {
	if len(operands) > 0 {
		return fmt.Errorf("%.60q is not an option", operands[0])
	}
	nodes, err := f.daemon.Nodes(ctx)
	if err != nil {
		return err
	}
	type node = *berthv1.Node
	total := func(resource string) func(node) int { return func(n node) int { return int(n.GetTotal()[resource]) } }
	columns := map[string]column[node]{
		"P": constant[node]("PARTITION", partition+"*"), "R": constant[node]("PARTITION", partition), "a": constant[node]("AVAIL", "up"),
		"l": constant[node]("TIMELIMIT", "n/a"), "D": constant[node]("NODES", "1"), "f": constant[node]("AVAIL_FEATURES", "(null)"),
		"N": text("NODELIST", node.GetName), "n": text("HOSTNAMES", node.GetName), "c": text("CPUS", total("cpus")), "m": text("MEMORY", total("mem")),
		"t": text("STATE", func(n node) string { return nodeState(n).short }), "T": text("STATE", func(n node) string { return nodeState(n).long }),
		"G": text("GRES", func(n node) string { return fmt.Sprint("gpu:", total("gpus")(n)) }),
		"E": text("REASON", func(n node) string { return cmp.Or(n.GetReason(), "none") }),
	}
	format := "%9P %.5a %.10l %.6D %.6t %N"
	if r.has("long") {
		format = "%20N %.9P %.10T %.5c %.8m %.8G %E"
	} else if r.has("Node") {
		format = "%20N %.6D %.9P %t"
	}
	return printFormat(f.stdout, cmp.Or(r.last("format").value, format), columns, nodes, !r.has("noheader"))
}
