package schedule

import "time"

// CheckRetime fails if the claim's new time limit would delay a task that the
// attempt backfilled ahead of. It changes nothing.
func (f *Fleet) CheckRetime(claim Claim, node string, now time.Time) error {
	f.now = now
	f.refresh()
	m := f.byName[node]
	if m == nil {
		return nil
	}
	held := m.tenants[claim.Attempt]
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
