package schedule

import (
	"iter"
	"math/bits"
	"slices"
)

// A nodeSet has a bit for each member of a fleet, by its index.
type nodeSet []uint64

func (set nodeSet) word(i int) uint64 {
	if i < len(set) {
		return set[i]
	}
	return 0
}

func (set nodeSet) has(index int) bool { return set.word(index/64)>>(index%64)&1 != 0 }

func (set nodeSet) empty() bool {
	return !slices.ContainsFunc(set, func(word uint64) bool { return word != 0 })
}

// with returns the set with one member in or out. Like append, it may change the set itself.
func (set nodeSet) with(index int, in bool) nodeSet {
	for in && len(set) <= index/64 {
		set = append(set, 0)
	}
	if in {
		set[index/64] |= 1 << (index % 64)
	} else if set.has(index) {
		set[index/64] &^= 1 << (index % 64)
	}
	return set
}

// plus returns the union. Like append, it may change the set itself.
func (set nodeSet) plus(other nodeSet) nodeSet {
	for len(set) < len(other) {
		set = append(set, 0)
	}
	for i, word := range other {
		set[i] |= word
	}
	return set
}

// shared counts the members of both sets.
func (set nodeSet) shared(other nodeSet) (count int) {
	for i, word := range set {
		count += bits.OnesCount64(word & other.word(i))
	}
	return count
}

// and yields the indexes that are in both sets, in rising order.
func (set nodeSet) and(other nodeSet) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := range min(len(set), len(other)) {
			for word := set[i] & other[i]; word != 0; word &= word - 1 {
				if !yield(i*64 + bits.TrailingZeros64(word)) {
					return
				}
			}
		}
	}
}
