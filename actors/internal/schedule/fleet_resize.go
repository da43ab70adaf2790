package schedule

import (
	"fmt"
	"time"

	"github.com/berth/berth/actors/internal/roletree"
)

// CheckGrowth fails if raising a running attempt to the claim's GPUs, cpus and memory would
// break a limit or a guarantee, or take what is kept for another. It changes nothing.
func (f *Fleet) CheckGrowth(claim Claim, node string, now time.Time) error {
	m, held := f.tenant(claim, node, now)
	if held == nil {
		return nil // The node knows better.
	}
	count := max(int(claim.Spec.GetGpus().GetCount())-len(held.uuids), 0)
	e := &entry{ticket: ticket{Claim: claim, account: held.account}, turn: unpinned}
	e.amounts, e.stay, e.preemptible = claim.scalars().Beyond(held.amounts), forever, held.preemptible()
	if count > 0 {
		found, err := m.match(claim)
		if err != nil {
			return err
		}
		e.aim(&match{found.eligible, found.places, count})
		e.withGPUs = true
	}
	ahead := f.binding(e, m)
	found := f.limitObstacle(e, e.amounts)
	if found.cause == nothing {
		found = m.lack(&e.ticket, ahead, m.free(), func() (amounts, amounts) {
			guaranteed := f.unguaranteed(e, m, ahead)
			if m.report.Drained { // What is free there is of no use to any guarantee.
				guaranteed = unlimited
			}
			return m.reservedRoom(e.role(), (*roletree.Floors).Room), guaranteed
		})
	}
	if found.cause != nothing {
		return fmt.Errorf("cannot grow: %s", m.words(&e.ticket, found, ahead))
	}
	return nil
}

// CheckRetime fails if the claim's new time limit would delay a task that the
// attempt backfilled ahead of. It changes nothing.
func (f *Fleet) CheckRetime(claim Claim, node string, now time.Time) error {
	m, held := f.tenant(claim, node, now)
	if held == nil || !held.backfilled || !held.holds() {
		return nil
	}
	retimed := held.grant
	retimed.Claim = claim
	for _, h := range f.pinned {
		waitsForIt := h.on == m && !held.amounts.Min(h.amounts).IsZero() || h.limiting != nil && held.account.Under(h.limiting)
		if waitsForIt && held.wentBefore(&h.reservation) && !h.start.IsZero() && retimed.end().After(later(h.start, held.end())) {
			return held.wouldDelay(&h.reservation, later(h.start, held.end()))
		}
	}
	return nil
}

func (f *Fleet) tenant(claim Claim, node string, now time.Time) (*member, *tenant) {
	f.now = now
	f.refresh()
	if m := f.byName[node]; m != nil {
		return m, m.tenants[claim.Attempt]
	}
	return nil, nil
}
