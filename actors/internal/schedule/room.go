package schedule

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/berth/berth/actors/internal/ledger"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/messages/berthv1"
)

// A room is what is left for a claim, on one walk down the queue. A claim that
// must wait keeps what it could use from those behind it, so it cannot starve,
// and keeps nothing else, so it delays nobody without need.
type room struct {
	broken string
	// free GPUs can be granted, and kept ones could but for a claim further up.
	free, kept map[string]bool
	// outOfUse GPUs won't come back by a task's ending. The value says why.
	outOfUse map[string]string
	// Claims without GPUs don't wait behind those with, so each kind has its own count.
	withGPUs, withoutGPUs Scalars
}

func (s *Scheduler) room() *room {
	left := s.capacity.minus(s.used)
	r := &room{
		broken: s.view.Inventory.Broken, withGPUs: left, withoutGPUs: left,
		free: map[string]bool{}, kept: map[string]bool{}, outOfUse: map[string]string{},
	}
	for _, status := range s.GPUs() {
		_, cooling := s.cooling[status.UUID]
		switch {
		case status.State == berthv1.GpuFree:
			r.free[status.UUID] = true
		case status.State == berthv1.GpuAllocated, status.State == berthv1.GpuBusy && cooling:
		default:
			r.outOfUse[status.UUID] = fmt.Sprintf("GPU %d is %s: %s", status.Index, status.State, status.Reason)
		}
	}
	return r
}

func (r *room) scalarsFor(t ticket) Scalars {
	if t.wantsGPUs() {
		return r.withGPUs
	}
	return r.withoutGPUs
}

func (r *room) fits(t ticket) bool {
	if t.wantsGPUs() && (r.broken != "" || among(t, r.free) < t.count) {
		return false
	}
	return t.scalars().within(r.scalarsFor(t))
}

func (r *room) offer(t ticket) []gpu.GPU {
	return slices.DeleteFunc(slices.Clone(t.eligible), func(g gpu.GPU) bool { return !r.free[g.UUID] })
}

func (r *room) take(t ticket, gpus []gpu.GPU) {
	for _, taken := range gpus {
		delete(r.free, taken.UUID)
	}
	r.withGPUs, r.withoutGPUs = r.withGPUs.minus(t.scalars()), r.withoutGPUs.minus(t.scalars())
}

func (r *room) keepFor(t ticket) {
	if !t.wantsGPUs() {
		r.take(t, nil)
		return
	}
	if len(t.eligible)-among(t, r.outOfUse) < t.count {
		return // It waits for a repair, which may take days.
	}
	r.withGPUs = r.withGPUs.minus(t.scalars())
	for i := 0; i < len(t.eligible) && len(r.free) > 0; i++ {
		if uuid := t.eligible[i].UUID; r.free[uuid] {
			delete(r.free, uuid)
			r.kept[uuid] = true
		}
	}
}

// obstacle says why a claim doesn't fit.
func (r *room) obstacle(t ticket) string {
	if t.wantsGPUs() && r.broken != "" {
		return "the GPU driver is not working: " + r.broken
	}
	available := among(t, r.free)
	if available >= t.count {
		return t.scalars().shortage(r.scalarsFor(t))
	}

	text := ledger.ShortageError{Requested: t.count, Available: available}.Error()
	if len(t.Spec.GetGpus().GetDevices()) > 0 {
		var missing ledger.NotAvailableError
		for _, wanted := range t.eligible {
			if !r.free[wanted.UUID] {
				missing = append(missing, strconv.Itoa(wanted.Index))
			}
		}
		text = missing.Error()
	}
	if kept := among(t, r.kept); kept > 0 {
		text += fmt.Sprintf(" (%d kept for tasks that came earlier)", kept)
	}
	for _, wanted := range t.eligible {
		if why, out := r.outOfUse[wanted.UUID]; out {
			return text + " (" + why + ")"
		}
	}
	return text
}

// among counts the claim's eligible GPUs that are in set.
func among[V any](t ticket, set map[string]V) int {
	count := 0
	for i := 0; i < len(t.eligible) && count < len(set); i++ {
		if _, in := set[t.eligible[i].UUID]; in {
			count++
		}
	}
	return count
}
