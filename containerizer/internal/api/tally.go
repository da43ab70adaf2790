package api

import "sync"

// A tally counts open connections by their owner. The zero value is empty.
type tally[Owner comparable] struct {
	mu   sync.Mutex
	open map[Owner]int
}

// add returns the new count.
func (t *tally[Owner]) add(owner Owner, change int) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open == nil {
		t.open = map[Owner]int{}
	}
	if t.open[owner] += change; t.open[owner] == 0 {
		delete(t.open, owner)
	}
	return t.open[owner]
}
