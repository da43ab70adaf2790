package schedule

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/berth/berth/actors/internal/ledger"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// A Claim is what one attempt asks of the node.
type Claim struct {
	Attempt messages.AttemptID
	// Due fixes the claim's place in the queue.
	Due  time.Time
	Spec *berthv1.TaskSpec
	UID  uint32
	User string
}

// noWait is about the submission, so a restart waits like any other task.
func (c Claim) noWait() bool { return c.Spec.GetNoWait() && c.Attempt.Number <= 1 }

func (c Claim) scalars() Scalars {
	return Scalars{MilliCPUs: int64(math.Round(c.Spec.GetCpus() * 1000)), MemoryBytes: c.Spec.GetMemoryBytes()}
}

func (c Claim) wantsGPUs() bool {
	want := c.Spec.GetGpus()
	return want.GetCount() > 0 || want.GetAll() || len(want.GetDevices()) > 0
}

// Scalars are the resources that are only counted.
type Scalars struct{ MilliCPUs, MemoryBytes int64 }

func (s Scalars) plus(other Scalars) Scalars {
	return Scalars{s.MilliCPUs + other.MilliCPUs, s.MemoryBytes + other.MemoryBytes}
}

func (s Scalars) minus(other Scalars) Scalars {
	return s.plus(Scalars{-other.MilliCPUs, -other.MemoryBytes})
}

// within reports whether s fits in room. Asking for nothing always does.
func (s Scalars) within(room Scalars) bool {
	return s.MilliCPUs <= max(room.MilliCPUs, 0) && s.MemoryBytes <= max(room.MemoryBytes, 0)
}

// shortage words the failure of within.
func (s Scalars) shortage(room Scalars) string {
	if cpus := max(room.MilliCPUs, 0); s.MilliCPUs > cpus {
		return fmt.Sprintf("Requested %g cpus but only %g available", float64(s.MilliCPUs)/1000, float64(cpus)/1000)
	}
	return fmt.Sprintf("Requested %s of memory but only %s available",
		units.BytesSize(float64(s.MemoryBytes)), units.BytesSize(float64(max(room.MemoryBytes, 0))))
}

// A ticket is a claim, read against the node's inventory.
type ticket struct {
	Claim
	// The claim needs count of the eligible GPUs.
	eligible []gpu.GPU
	count    int
}

// newTicket fails if the claim could never fit.
func newTicket(claim Claim, capacity Scalars, inventory gpu.Inventory) (ticket, error) {
	t, want := ticket{Claim: claim}, claim.Spec.GetGpus()
	if !claim.scalars().within(capacity) {
		return t, fmt.Errorf("%s on this node in all; ask for less", claim.scalars().shortage(capacity))
	}
	if !claim.wantsGPUs() || inventory.Broken != "" && len(inventory.GPUs) == 0 {
		return t, nil // Until the driver answers, nobody knows what could fit.
	}
	if len(inventory.GPUs) == 0 {
		return t, fmt.Errorf("%w: %s", ledger.ShortageError{Requested: max(int(want.GetCount()), len(want.GetDevices()), 1)},
			cmp.Or(inventory.Absent, "this node has no GPUs"))
	}
	if len(want.GetDevices()) > 0 {
		var err error
		t.eligible, err = named(want, inventory)
		t.count = len(t.eligible)
		return t, err
	}

	for _, candidate := range inventory.GPUs {
		if candidate.MIGProfile == want.GetMigProfile() && suits(want, candidate) {
			t.eligible = append(t.eligible, candidate)
		}
	}
	t.count = int(want.GetCount())
	if want.GetAll() {
		t.count = max(len(t.eligible), 1)
	}
	if len(t.eligible) < t.count {
		return t, fmt.Errorf("%w on this node, which has %s; ask for what `berth gpus` lists",
			ledger.ShortageError{Requested: t.count, Available: len(t.eligible)}, summary(inventory))
	}
	return t, nil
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

// summary reads like "4 x NVIDIA A100 (80GiB), 7 x mig=1g.10gb".
func summary(inventory gpu.Inventory) string {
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
