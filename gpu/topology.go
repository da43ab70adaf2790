package gpu

import (
	"slices"

	"github.com/berth/berth/gpu/internal/hardware"
	"github.com/berth/berth/gpu/internal/placement"
)

// What a pair of GPUs scores. A set scores the sum of its pairs.
const (
	// Packing MIG instances together leaves other cards' instances together.
	sameCardPoints  = 100
	nvlinkPoints    = 100
	pcieLevelPoints = 10
	sameNUMAPoints  = 5
	sameModelPoints = 1
)

// Place returns the best n of free, in free's order: of one model if any has n,
// then the best connected, then those that leave the rest best connected. free
// must have at least n.
func (inv Inventory) Place(free []GPU, n int) []GPU {
	if n == 0 || n == len(free) || inv.cards == nil {
		return slices.Clone(free[:n])
	}
	graph := make(placement.Graph, len(free))
	for a := range free {
		graph[a] = make([]int, len(free))
		for b := range a {
			graph[a][b] = inv.points(free[a], free[b])
			graph[b][a] = graph[a][b]
		}
	}
	placed := make([]GPU, n)
	for i, position := range graph.Best(modelGroups(free, n), n) {
		placed[i] = free[position]
	}
	return placed
}

// modelGroups returns the positions of each model that has n GPUs, or one group
// of all the positions if none has.
func modelGroups(free []GPU, n int) [][]int {
	var groups [][]int
	all := make([]int, len(free))
	for position, gpu := range free {
		all[position] = position
		i := slices.IndexFunc(groups, func(group []int) bool { return free[group[0]].Model == gpu.Model })
		if i < 0 {
			i, groups = len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], position)
	}
	if groups = slices.DeleteFunc(groups, func(group []int) bool { return len(group) < n }); len(groups) > 0 {
		return groups
	}
	return [][]int{all}
}

func (inv Inventory) points(a, b GPU) int {
	link, sameCard := inv.link(a, b)
	points := nvlinkPoints*link.NVLinks + pcieLevelPoints*int(link.Path)
	if sameCard {
		points += sameCardPoints
	}
	if a.NUMANode >= 0 && a.NUMANode == b.NUMANode {
		points += sameNUMAPoints
	}
	if a.Model == b.Model {
		points += sameModelPoints
	}
	return points
}

// Link names the connection between two GPUs as `nvidia-smi topo -m` does: "NV12",
// "PIX", "SYS" and so on. It is "X" within one card, and "N/A" if unknown.
func (inv Inventory) Link(a, b GPU) string {
	link, sameCard := inv.link(a, b)
	if sameCard {
		return "X"
	}
	return link.String()
}

func (inv Inventory) link(a, b GPU) (link hardware.Link, sameCard bool) {
	from, to := inv.cards[a.UUID], inv.cards[b.UUID]
	if from == nil || to == nil {
		return hardware.Link{}, a.UUID == b.UUID
	}
	link = from.Links[to.Bus]
	if from.MIG || to.MIG {
		link.NVLinks = 0 // instances cannot use them
	}
	return link, from == to
}
