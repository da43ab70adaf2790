package hardware

import (
	"fmt"
	"strconv"

	"github.com/google/uuid"
)

const (
	maxSimulated = 64
	mib          = 1 << 20
)

// A real driver's uvm and capability majors are dynamic. The kernel gives these
// two out last, so no other device has them.
const (
	SimulatedCapsMajor = 384
	SimulatedUVMMajor  = 385
)

// Simulate returns the idle cards of a profile, or that many plain ones if it is
// a number. Their UUIDs follow from seed.
func Simulate(profile, seed string) ([]Card, error) {
	design, known := designs[profile]
	if !known {
		count, err := strconv.Atoi(profile)
		if err != nil || count < 0 || count > maxSimulated {
			return nil, fmt.Errorf("want a number up to %d, dgx-1, dgx-a100, dgx-h100, pcie-8 or a100-mig, not %q", maxSimulated, profile)
		}
		design = plain(count)
	}
	return design.build(seed), nil
}

// StableUUID is the same whenever its arguments are.
func StableUUID(prefix string, parts ...any) string {
	return prefix + uuid.NewSHA1(uuid.NameSpaceOID, fmt.Appendln(nil, parts...)).String()
}

// CapMinors numbers a simulated instance's capabilities as the driver's
// mig-minors table does.
func CapMinors(cardMinor, gi, ci int) [2]int {
	first := 3 + 135*cardMinor + 9*gi
	return [2]int{first, first + 1 + ci}
}

// A design is a kind of machine. Its slices go by index.
type design struct {
	model     string
	memoryMiB uint64
	buses     []int
	// Where minors is nil they equal the indexes, and where numa is, all are 0.
	minors, numa []int
	link         func(a, b int) Link
	instances    map[int][]Instance
}

var designs = map[string]design{
	"dgx-1": {
		model: "Tesla V100-SXM2-16GB", memoryMiB: 16384,
		buses: []int{0x06, 0x07, 0x0a, 0x0b, 0x85, 0x86, 0x89, 0x8a},
		numa:  []int{0, 0, 0, 0, 1, 1, 1, 1},
		link: func(a, b int) Link {
			return Link{Path: pathInTree(a, b, PIX, PHB), NVLinks: cubeMesh[a][b]}
		},
	},
	"dgx-a100": {
		model: "NVIDIA A100-SXM4-40GB", memoryMiB: 40960,
		buses:  []int{0x07, 0x0b, 0x48, 0x4c, 0x88, 0x8b, 0xc8, 0xcb},
		minors: []int{2, 3, 0, 1, 6, 7, 4, 5},
		numa:   []int{3, 3, 1, 1, 7, 7, 5, 5},
		link:   func(a, b int) Link { return Link{Path: pathInTree(a, b, PXB, SYS), NVLinks: 12} },
	},
	"dgx-h100": {
		model: "NVIDIA H100 80GB HBM3", memoryMiB: 81559,
		buses: []int{0x1b, 0x43, 0x52, 0x61, 0x9d, 0xc3, 0xd1, 0xdf},
		numa:  []int{0, 0, 0, 0, 1, 1, 1, 1},
		link:  func(a, b int) Link { return Link{Path: pathInTree(a, b, NODE, NODE), NVLinks: 18} },
	},
	"pcie-8": {
		model: "NVIDIA A100 80GB PCIe", memoryMiB: 81920,
		buses: []int{0x01, 0x25, 0x41, 0x61, 0x81, 0xa1, 0xc1, 0xe1},
		numa:  []int{0, 0, 0, 0, 1, 1, 1, 1},
		link: func(a, b int) Link {
			if bridgedTo := [8]int{2, 3, 0, 1, 5, 4, 7, 6}; bridgedTo[a] == b {
				return Link{Path: SYS, NVLinks: 12}
			}
			return Link{Path: SYS}
		},
	},
	"a100-mig": {
		model: "NVIDIA A100 80GB PCIe", memoryMiB: 81920,
		buses:  []int{0x17, 0x65, 0xca},
		minors: []int{1, 2, 0},
		link:   func(int, int) Link { return Link{Path: NODE} },
		instances: map[int][]Instance{
			0: instances("1g.10gb", 9728, 7, 8, 9, 10, 11, 12, 13),
			1: append(append(instances("3g.40gb", 40192, 2), instances("2g.20gb", 19968, 3)...), instances("1g.10gb", 9728, 9, 10)...),
		},
	},
}

// cubeMesh counts the NVLinks between the cards of a DGX-1.
var cubeMesh = [8][8]int{
	{0, 1, 1, 2, 2, 0, 0, 0},
	{1, 0, 2, 1, 0, 2, 0, 0},
	{1, 2, 0, 2, 0, 0, 1, 0},
	{2, 1, 2, 0, 0, 0, 0, 1},
	{2, 0, 0, 0, 0, 1, 1, 2},
	{0, 2, 0, 0, 1, 0, 2, 1},
	{0, 0, 1, 0, 1, 2, 0, 2},
	{0, 0, 0, 1, 2, 1, 2, 0},
}

// pathInTree serves machines whose cards come in pairs, two pairs to a socket.
func pathInTree(a, b int, inPair, inSocket Path) Path {
	switch {
	case a/2 == b/2:
		return inPair
	case a/4 == b/4:
		return inSocket
	}
	return SYS
}

func instances(profile string, memoryMiB uint64, ids ...int) []Instance {
	made := make([]Instance, len(ids))
	for i, id := range ids {
		made[i] = Instance{Profile: profile, MemoryBytes: memoryMiB * mib, GI: id}
	}
	return made
}

func plain(count int) design {
	d := design{model: "Simulated GPU", memoryMiB: 16384, link: func(int, int) Link { return Link{Path: PHB} }}
	for i := range count {
		d.buses = append(d.buses, i+1)
	}
	return d
}

func (d design) build(seed string) []Card {
	address := func(index int) string { return fmt.Sprintf("0000:%02x:00.0", d.buses[index]) }
	cards := make([]Card, len(d.buses))
	for i := range cards {
		card := Card{
			Index: i, Minor: i, UUID: StableUUID("GPU-", seed, d.model, i),
			Model: d.model, Bus: address(i), MemoryBytes: d.memoryMiB * mib,
			Links: map[string]Link{}, MIG: d.instances[i] != nil,
		}
		if d.minors != nil {
			card.Minor = d.minors[i]
		}
		if d.numa != nil {
			card.NUMANode = d.numa[i]
		}
		for peer := range cards {
			if peer != i {
				card.Links[address(peer)] = d.link(i, peer)
			}
		}
		for _, instance := range d.instances[i] {
			instance.UUID = StableUUID("MIG-", card.UUID, instance.GI)
			instance.CapMinors = CapMinors(card.Minor, instance.GI, instance.CI)
			card.Instances = append(card.Instances, instance)
		}
		cards[i] = card
	}
	return cards
}
