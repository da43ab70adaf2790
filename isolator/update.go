package isolator

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/berth/berth/gpu"
	"github.com/berth/berth/isolator/internal/inside"
	"github.com/berth/berth/messages"
)

// Update makes count of the held GPUs usable in a running attempt and in all
// that is nested in it, denies the rest, and returns those that it keeps. If a
// process has too many open, it keeps them all, and the error names the process.
func (i *Isolator) Update(ctx context.Context, attempt messages.AttemptID, held []gpu.GPU, count int) ([]gpu.GPU, error) {
	inventory, name := i.machine.Inventory(), attempt.String()
	i.noteGrant(attempt, held)
	switch {
	case count > len(held):
		return nil, fmt.Errorf("the task is to keep %d GPUs, and holds %d", count, len(held))
	case !inventory.Isolated || len(held) == 0:
		return held[:count], nil
	case !i.tree.Exists(name):
		return nil, errors.New("the task's cgroup is gone")
	}
	kept, err := i.choose(name, held, count)
	if err != nil {
		return nil, err
	}
	dropped := without(nodesOf(held), nodesOf(kept))
	if err := i.confine(ctx, inventory, attempt, kept); err != nil {
		return nil, err
	}
	// The filter stops new opens only, so one may have come just before it.
	if err := i.unused(name, dropped); err != nil {
		return nil, errors.Join(err, i.confine(ctx, inventory, attempt, held), i.tree.PassDown(name, nodesOf(held)))
	}
	i.noteGrant(attempt, kept)
	if err := i.tree.PassDown(name, nodesOf(kept)); err != nil {
		return nil, err
	}
	pids, err := i.tree.Processes(name)
	if err != nil {
		return nil, err
	}
	return kept, inside.SetNodes(pids, i.tree.Path(name), nodesOf(kept), dropped)
}

// CheckUpdate fails where a running task's GPUs can't safely be changed.
func (i *Isolator) CheckUpdate() error {
	if i.tree.Systemd() && !i.tree.Unified() && i.machine.Inventory().Isolated {
		return errors.New("GPUs can't be resized on cgroup v1 with Docker's systemd driver, which may undo the change: use cgroup v2 or the cgroupfs driver")
	}
	return nil
}

// choose drops the last GPUs that no process has open.
func (i *Isolator) choose(name string, held []gpu.GPU, count int) ([]gpu.GPU, error) {
	kept := slices.Clone(held)
	var obstacle error
	for n := len(held) - 1; n >= 0 && len(kept) > count; n-- {
		rest := slices.Delete(slices.Clone(kept), n, n+1)
		if err := i.unused(name, without(held[n].Nodes, nodesOf(rest))); err != nil {
			obstacle = err
		} else {
			kept = rest
		}
	}
	if len(kept) > count {
		return nil, obstacle
	}
	return kept, nil
}

func (i *Isolator) unused(name string, nodes []gpu.Node) error {
	holder, err := inside.Holder(func() ([]int, error) { return i.tree.Processes(name) }, nodes)
	if holder != "" {
		return fmt.Errorf("%s, so the task keeps its GPUs; end that process, and try again", holder)
	}
	return err
}

func without(nodes, others []gpu.Node) []gpu.Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(node gpu.Node) bool { return slices.Contains(others, node) })
}
