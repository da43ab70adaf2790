package schedule

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sort"
	"time"
)

// These were chosen by the simulated week.
const (
	// halfLife is how long it takes for past use to count half as much.
	halfLife = 24 * time.Hour
	// pastWeight is how much past use counts, beside what is held now.
	pastWeight = 0.5
	// An account's load is halved once its first request has waited for halvingWait, and
	// four times after twice as long. So a short wait does not disturb the shares.
	halvingWait = 20 * time.Hour
	longestWait = 5 * halvingWait / 2
	// lightBoost divides the load of an account whose first request is a light user's.
	lightBoost = 4
)

const (
	// ratePeriod is how often the passing of time changes the order.
	ratePeriod = 15 * time.Minute
	// faded is the past use below which it is forgotten.
	faded = 1e-9
)

// A Use is an account's average share up to a time, in which older use counts for less.
type Use struct {
	Share float64   `json:"share"`
	At    time.Time `json:"at"`
	// Served is when the user's latest task to start was due.
	Served time.Time `json:"served,omitzero"`
	// charged is what its grants count for now. It is worked out from them, and so not saved.
	charged amounts
	// forgotten is set once it has faded, for the account that may still have it.
	forgotten bool
}

// accrue adds the time up to now, throughout which the account has had what it is charged.
func (u *Use) accrue(total amounts, now time.Time) {
	kept := math.Exp2(-max(now.Sub(u.At), 0).Seconds() / halfLife.Seconds()) // The clock may have been set back.
	u.Share, u.At = u.Share*kept+u.charged.Dominant(total)*(1-kept), now
}

// A standing orders an account among its siblings.
type standing struct {
	// The lowest load goes first. step is what one of its requests adds to that, on average.
	load, step float64
	// since is when the oldest of its users' first requests was due.
	since time.Time
	// light is set if its first request is all that a user holds or asks for, and that is little.
	// Such a user is likely to be at a terminal. lightHolders counts those who hold as little.
	light        bool
	lightHolders int64
}

func isLittle(all amounts) bool { return all.GPUs > 0 && all.GPUs <= unit }

func (s *Scheduler) rate(a *account) {
	var past Use
	if use := s.pastOf(a); use != nil {
		past = *use
	}
	claimed := past.charged.Plus(a.reserved)
	if len(a.children) == 0 {
		// Only the wait of what is being served counts, or a request could be left waiting to raise the rest.
		first := a.nth(0)
		a.since = later(first.Due, past.Served).Add(forever * time.Duration(one(first.preemptible)))
		a.light = a.size == 1 && isLittle(a.wanted) && claimed.GPUs == 0 && !first.preemptible
	} else {
		a.since = slices.MinFunc(a.children, func(x, y *account) int { return x.since.Compare(y.since) }).since
		a.light = a.children[0].light
	}
	waited := float64(min(max(s.ratedAt.Sub(a.since), 0).Truncate(ratePeriod), longestWait)) / float64(halvingWait)
	weight := a.weight * math.Exp2(waited*waited)
	a.load, a.step = (claimed.Dominant(s.total)+float64(pastWeight*past.Share))/weight, a.wanted.Dominant(s.total)/float64(a.size)/weight
	if a.light && a.lightHolders == 0 { // One at a time, or a role of many users would exceed its weight.
		a.load /= lightBoost
	}
}

// charge changes what a user's grants count for.
func (s *Scheduler) charge(user *account, change amounts) {
	if change.IsZero() {
		return
	}
	before := s.use(user).charged
	light := one(isLittle(before.Plus(change))) - one(isLittle(before))
	s.update(user, func(a *account) {
		use := s.use(a)
		use.accrue(s.total, s.now)
		use.charged, a.lightHolders = use.charged.Plus(change), a.lightHolders+light
	})
}

// pastOf is nil for an account that has no past use.
func (s *Scheduler) pastOf(a *account) *Use {
	if a.past == nil || a.past.forgotten {
		a.past = s.past[a.name]
	}
	return a.past
}

func (s *Scheduler) use(a *account) *Use {
	if s.pastOf(a) == nil {
		a.past = &Use{At: s.now}
		s.past[a.name] = a.past
	}
	return a.past
}

// passTime brings the past use and the waits up to date, once in each period.
func (s *Scheduler) passTime() {
	period := s.now.Truncate(ratePeriod)
	if period.Equal(s.ratedAt) {
		return
	}
	s.ratedAt = period
	maps.DeleteFunc(s.past, func(name string, use *Use) bool {
		use.accrue(s.total, s.now)
		use.forgotten = use.Share < faded && use.charged.IsZero()
		return use.forgotten
	})
	s.rateBelow(s.root)
}

func (s *Scheduler) rateBelow(a *account) {
	s.outlook = outlook{}
	s.order(a)
	for _, child := range a.children {
		s.rateBelow(child)
		s.rate(child)
	}
	slices.SortFunc(a.children, byFairness)
}

// A turn is an account's nth request, counted from 0, as its siblings see it: with the
// load that the account would have by then if nothing ended.
type turn struct {
	*account
	nth int
}

func (t turn) compare(other turn) int {
	if order := cmp.Compare(t.load+float64(float64(t.nth)*t.step), other.load+float64(float64(other.nth)*other.step)); order != 0 {
		return order
	}
	if order := t.since.Compare(other.since); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(t.name, other.name), cmp.Compare(t.nth, other.nth))
}

func byFairness(a, b *account) int { return turn{account: a}.compare(turn{account: b}) }

// rank counts the requests that come before p in the queue, without listing them.
func (p *pending) rank() int {
	rank := p.position() + len(p.account.entries[0])*int(one(p.preemptible))
	for a := p.account; a.parent != nil; a = a.parent {
		own := turn{a, rank}
		rank = 0
		for _, sibling := range a.parent.children {
			before := sort.Search(sibling.size, func(nth int) bool { return turn{sibling, nth}.compare(own) >= 0 })
			if before == 0 && sibling != a {
				break // So do all that follow.
			}
			rank += before
		}
	}
	return rank
}

// first lists the first requests below an account, in the order of their ranks.
func (a *account) first(count int) []*pending {
	type ranked struct {
		turn
		pending *pending
	}
	var below []ranked
	for i, child := range a.children[:min(count, len(a.children))] {
		for nth, p := range child.first(count - i) {
			below = append(below, ranked{turn{child, nth}, p})
		}
	}
	slices.SortFunc(below, func(a, b ranked) int { return a.compare(b.turn) })
	first := make([]*pending, min(count, a.size))
	for i := range first {
		if len(a.children) == 0 {
			first[i] = a.nth(i)
		} else {
			first[i] = below[i].pending
		}
	}
	return first
}
