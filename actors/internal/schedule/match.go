package schedule

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"

	"github.com/berth/berth/actors/internal/ledger"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/messages/berthv1"
)

// matchMemory is how many different requests for GPUs a node remembers its match for.
const matchMemory = 256

// A want is a request for GPUs, as a key.
type want struct {
	// count is the most that will be taken, if all is set.
	count                   int
	share                   int64
	memory                  int64
	all                     bool
	model, profile, devices string
	// role is set with all, since what a node reserves for other roles is left out.
	role string
}

func (s *Scheduler) wantOf(request Request) want {
	if !request.wantsGPUs() {
		return want{}
	}
	asked := request.Spec.GetGpus()
	w := want{
		count: leastCount(asked), share: request.gpuShare(), memory: asked.GetMinMemoryBytes(), all: asked.GetAll(),
		model: asked.GetModel(), profile: asked.GetMigProfile(), devices: strings.Join(asked.GetDevices(), "\x00"),
	}
	if w.all {
		w.role = s.roleOf(request).name
		w.count = s.rules.AllGPUs(w.role)
	}
	return w
}

// A match is how a want reads against one node's GPUs: it needs count of those that are eligible.
type match struct {
	// places are those of the eligible GPUs in the inventory, in the order in which they were named.
	places   []int
	eligible []bool
	count    int
}

func (m *match) overlaps(other *match) bool {
	return slices.ContainsFunc(m.places, other.has)
}

func (m *match) has(place int) bool { return place < len(m.eligible) && m.eligible[place] }

// match fails if the node could never give a request its GPUs.
func (n *node) match(w want, request Request) (*match, error) {
	if !request.wantsGPUs() || n.inventory.Broken != "" && len(n.inventory.GPUs) == 0 {
		return &match{}, nil // Until the driver answers, nobody knows what could fit.
	}
	eligible, count, err := choose(request.Spec.GetGpus(), n.inventory)
	if err != nil {
		return nil, err
	}
	if w.all {
		count = max(min(count, w.count, int(n.ceiling(w.role).GPUs/unit)), 1)
	}
	m := &match{eligible: make([]bool, len(n.slots)), count: count}
	for _, g := range eligible {
		m.places, m.eligible[n.placeOf[g.UUID]] = append(m.places, n.placeOf[g.UUID]), true
	}
	return m, nil
}

// knownMatch is match with a memory, and nil for an error.
func (n *node) knownMatch(w want, request Request) *match {
	m, known := n.matches[w]
	if !known {
		if len(n.matches) >= matchMemory {
			clear(n.matches)
		}
		m, _ = n.match(w, request)
		n.matches[w] = m
	}
	return m
}

// leastCount is how many GPUs a request needs, unless it is for all.
func leastCount(want *berthv1.GpuRequest) int {
	return max(int(want.GetCount()), len(want.GetDevices()), 1)
}

// choose returns the GPUs that would do, and how many of them are needed.
func choose(want *berthv1.GpuRequest, inventory gpu.Inventory) (eligible []gpu.GPU, count int, err error) {
	count = leastCount(want)
	if len(inventory.GPUs) == 0 {
		return nil, 0, fmt.Errorf("%w: %s", ledger.ShortageError{Requested: count}, cmp.Or(inventory.Absent, "this node has no GPUs"))
	}
	if want.GetShare() > 0 && want.GetMigProfile() != "" {
		return nil, 0, errors.New("a MIG instance cannot be shared; drop --gpu-share or the profile")
	}
	if len(want.GetDevices()) > 0 {
		eligible, err = named(want, inventory)
		return eligible, count, err
	}

	eligible = slices.DeleteFunc(slices.Clone(inventory.GPUs), func(candidate gpu.GPU) bool {
		return candidate.MIGProfile != want.GetMigProfile() || !suits(want, candidate)
	})
	if want.GetAll() {
		// A GPU that is kept for the screen would make it wait for ever.
		if allowed := slices.DeleteFunc(slices.Clone(eligible), func(g gpu.GPU) bool { return g.ComputeMode == gpu.Prohibited }); len(allowed) > 0 {
			eligible = allowed
		}
		count = max(len(eligible), 1)
	}
	if len(eligible) < count {
		return nil, 0, fmt.Errorf("%w on this node, which has %s; ask for what `berth gpus` lists",
			ledger.ShortageError{Requested: count, Available: len(eligible)}, describe(inventory))
	}
	return eligible, count, nil
}

func suits(want *berthv1.GpuRequest, candidate gpu.GPU) bool {
	// A card sold as 80 GB reports a little less, and a MIG instance 5% less.
	enough := float64(candidate.MemoryBytes) >= 0.93*float64(want.GetMinMemoryBytes())
	return enough && strings.Contains(strings.ToLower(candidate.Model), strings.ToLower(want.GetModel()))
}

func named(want *berthv1.GpuRequest, inventory gpu.Inventory) ([]gpu.GPU, error) {
	var gpus []gpu.GPU
	for _, name := range want.GetDevices() {
		found := Find(inventory, name)
		switch {
		case len(found) == 0:
			return nil, fmt.Errorf("%w: this node has no such GPU; `berth gpus` lists them", ledger.NotAvailableError{strconv.Quote(name)})
		case found[0].MIGProfile != "" && !strings.EqualFold(found[0].UUID, name):
			return nil, fmt.Errorf("GPU %s is split into MIG instances; name one by its UUID, or use --gpus mig=%s", name, found[0].MIGProfile)
		case slices.Contains(ledger.UUIDs(gpus), found[0].UUID):
			return nil, errors.New("GPU " + name + " is named twice; list each device once")
		case !suits(want, found[0]):
			return nil, fmt.Errorf("GPU %s, a %s, lacks the model or memory asked for; drop the device list or the filter", name, found[0].Model)
		}
		gpus = append(gpus, found[0])
	}
	return gpus, nil
}

// Find returns the GPU with the given UUID or index. The index of a GPU in MIG
// mode gives all its instances.
func Find(inventory gpu.Inventory, name string) []gpu.GPU {
	var found []gpu.GPU
	for _, candidate := range inventory.GPUs {
		if strings.EqualFold(candidate.UUID, name) || strconv.Itoa(candidate.Index) == name {
			found = append(found, candidate)
		}
	}
	return found
}

// describe reads like "4 x NVIDIA A100 (80GiB), 7 x mig=1g.10gb".
func describe(inventory gpu.Inventory) string {
	var kinds []string
	counts := map[string]int{}
	for _, g := range inventory.GPUs {
		kind := g.Model
		if g.MIGProfile != "" {
			kind = "mig=" + g.MIGProfile
		} else if g.MemoryBytes > 0 {
			kind += " (" + units.BytesSize(float64(g.MemoryBytes)) + ")"
		}
		if counts[kind]++; counts[kind] == 1 {
			kinds = append(kinds, kind)
		}
	}
	for i, kind := range kinds {
		kinds[i] = fmt.Sprintf("%d x %s", counts[kind], kind)
	}
	return strings.Join(kinds, ", ")
}
