package render

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/messages/berthv1"
)

// GPUs is the table of `berth gpus`.
func GPUs(gpus []*berthv1.Gpu) string {
	rows := [][]string{{"GPU", "MODEL", "STATE", "TASK", "MEMORY", "LOAD", "TEMP", "POWER", "UUID", "REASON"}}
	for _, gpu := range gpus {
		rows = append(rows, []string{
			strconv.Itoa(int(gpu.GetIndex())),
			model(gpu),
			gpu.GetState(),
			cmp.Or(strings.Join(gpu.GetTasks(), ","), none),
			memory(gpu),
			reading(gpu.LoadPercent, "%"),
			reading(gpu.TemperatureCelsius, "C"),
			reading(gpu.PowerWatts, "W"),
			gpu.GetUuid(),
			gpu.GetReason(),
		})
	}
	return table(rows)
}

func model(gpu *berthv1.Gpu) string {
	name := cmp.Or(gpu.GetModel(), none)
	if gpu.GetMigProfile() != "" {
		name += " MIG " + gpu.GetMigProfile()
	}
	return name + simulatedMark(gpu.GetSimulated())
}

func memory(gpu *berthv1.Gpu) string {
	switch {
	case gpu.GetMemoryBytes() == 0:
		return none
	case gpu.MemoryUsedBytes == nil:
		return fmt.Sprintf("%s/%dMiB", none, gpu.GetMemoryBytes()>>20)
	}
	return fmt.Sprintf("%d/%dMiB", gpu.GetMemoryUsedBytes()>>20, gpu.GetMemoryBytes()>>20)
}

func reading(value *uint32, unit string) string {
	if value == nil {
		return none
	}
	return fmt.Sprint(*value, unit)
}

// linkMeanings goes from the fastest kind of link to the slowest.
var linkMeanings = [][]string{
	{"NV#", "that many NVLinks"},
	{"PIX", "one PCIe switch"},
	{"PXB", "several PCIe switches"},
	{"PHB", "a PCIe host bridge"},
	{"NODE", "several host bridges of one NUMA node"},
	{"SYS", "the link between NUMA nodes"},
}

// Topology is the matrix of `berth gpus --topology`, with a legend for the links
// that it holds. MIG instances have their GPU's links, so each GPU appears once.
func Topology(listing *berthv1.ListGpusResponse) string {
	gpus := listing.GetGpus()
	var shown []int
	for i, gpu := range gpus[:min(len(gpus), len(listing.GetTopology()))] {
		if i == 0 || gpu.GetIndex() != gpus[i-1].GetIndex() {
			shown = append(shown, i)
		}
	}

	header := []string{""}
	var rows [][]string
	seen := map[string]bool{}
	for _, i := range shown {
		label := fmt.Sprintf("GPU%d", gpus[i].GetIndex())
		header = append(header, label)
		row := []string{label}
		links := listing.GetTopology()[i]
		for _, j := range shown {
			link := none
			if j < len(links.GetLinks()) {
				link = cmp.Or(links.GetLinks()[j], none)
			}
			seen[linkKind(link)] = true
			row = append(row, link)
		}
		numa := none
		if links.GetNumaNode() >= 0 {
			numa = strconv.Itoa(int(links.GetNumaNode()))
		}
		rows = append(rows, append(row, numa, gpus[i].GetModel()+simulatedMark(gpus[i].GetSimulated())))
	}

	matrix := table(slices.Insert(rows, 0, append(header, "NUMA", "MODEL")))
	legend := slices.DeleteFunc(slices.Clone(linkMeanings), func(meaning []string) bool { return !seen[meaning[0]] })
	if len(legend) == 0 {
		return matrix
	}
	return matrix + "\n" + table(legend)
}

func linkKind(link string) string {
	if strings.HasPrefix(link, "NV") {
		return "NV#"
	}
	return link
}
