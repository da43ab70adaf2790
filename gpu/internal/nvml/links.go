//go:build cgo

package nvml

import (
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/berth/berth/gpu/internal/hardware"
)

var paths = map[nvml.GpuTopologyLevel]hardware.Path{
	nvml.TOPOLOGY_INTERNAL:   hardware.Board,
	nvml.TOPOLOGY_SINGLE:     hardware.PIX,
	nvml.TOPOLOGY_MULTIPLE:   hardware.PXB,
	nvml.TOPOLOGY_HOSTBRIDGE: hardware.PHB,
	nvml.TOPOLOGY_NODE:       hardware.NODE,
	nvml.TOPOLOGY_SYSTEM:     hardware.SYS,
}

// connect fills in the cards' links. A lost card's device is nil.
func (s *session) connect(devices []nvml.Device, cards []hardware.Card) {
	var key strings.Builder
	for _, card := range cards {
		key.WriteString(card.UUID + card.Bus + ",")
	}
	if key.String() != s.linksOf {
		s.links, s.linksOf = s.findLinks(devices, cards), key.String()
	}
	for i := range cards {
		cards[i].Links = s.links[i]
	}
}

func (s *session) findLinks(devices []nvml.Device, cards []hardware.Card) []map[string]hardware.Link {
	ends := make([]nvlinkEnds, len(devices))
	for i, device := range devices {
		if device != nil {
			ends[i] = s.nvlinks(device)
		}
	}
	links := make([]map[string]hardware.Link, len(devices))
	for a := range devices {
		links[a] = map[string]hardware.Link{}
		for b := range a {
			if cards[a].Bus == "" || cards[b].Bus == "" {
				continue
			}
			link := hardware.Link{NVLinks: ends[a].toBus[cards[b].Bus] + min(ends[a].toSwitch, ends[b].toSwitch)}
			if s.has("nvmlDeviceGetTopologyCommonAncestor") {
				if level, code := devices[a].GetTopologyCommonAncestor(devices[b]); code == nvml.SUCCESS {
					link.Path = paths[level]
				}
			}
			links[a][cards[b].Bus], links[b][cards[a].Bus] = link, link
		}
	}
	return links
}

// nvlinkEnds counts a card's live NVLinks by where they lead.
type nvlinkEnds struct {
	toBus    map[string]int
	toSwitch int
}

func (s *session) nvlinks(device nvml.Device) nvlinkEnds {
	ends := nvlinkEnds{toBus: map[string]int{}}
	if !s.has("nvmlDeviceGetNvLinkState") {
		return ends
	}
	for link := range nvml.NVLINK_MAX_LINKS {
		if state, code := device.GetNvLinkState(link); code != nvml.SUCCESS || state != nvml.FEATURE_ENABLED {
			continue
		}
		if s.has("nvmlDeviceGetNvLinkRemoteDeviceType") {
			if kind, code := device.GetNvLinkRemoteDeviceType(link); code == nvml.SUCCESS && kind == nvml.NVLINK_DEVICE_TYPE_SWITCH {
				ends.toSwitch++
				continue
			}
		}
		if s.hasAnyVersion("nvmlDeviceGetNvLinkRemotePciInfo") {
			if pci, code := device.GetNvLinkRemotePciInfo(link); code == nvml.SUCCESS {
				ends.toBus[busAddress(pci)]++
			}
		}
	}
	return ends
}
