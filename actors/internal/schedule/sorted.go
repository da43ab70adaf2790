package schedule

import (
	"cmp"
	"slices"
	"time"
)

func insert[T any](sorted []T, value T, order func(a, b T) int) []T {
	at, _ := slices.BinarySearchFunc(sorted, value, order)
	return slices.Insert(sorted, at, value)
}

func remove[T any](sorted []T, value T, order func(a, b T) int) []T {
	at, _ := slices.BinarySearchFunc(sorted, value, order)
	return removeAt(sorted, at)
}

func removeAt[T any](list []T, at int) []T {
	if at < len(list)/2 { // A long queue is served from its front.
		copy(list[1:], list[:at])
		clear(list[:1])
		return list[1:]
	}
	return slices.Delete(list, at, at+1)
}

func without[T comparable](list []T, value T) []T {
	if at := slices.Index(list, value); at >= 0 {
		return slices.Delete(list, at, at+1)
	}
	return list
}

// A multiset has each of its values once, in rising order.
type multiset []member

type member struct {
	value int64
	count int
}

// add changes how often a value occurs, and returns the least and the greatest, or zeros.
func (m *multiset) add(value int64, change int) (least, greatest int64) {
	at, found := slices.BinarySearchFunc(*m, value, func(each member, value int64) int { return cmp.Compare(each.value, value) })
	if !found {
		*m = slices.Insert(*m, at, member{value: value})
	}
	if (*m)[at].count += change; (*m)[at].count == 0 {
		*m = removeAt(*m, at)
	}
	if len(*m) == 0 {
		return 0, 0
	}
	return (*m)[0].value, (*m)[len(*m)-1].value
}

// A score orders nodes for one request, lowest first.
type score [4]int64

func (s score) before(other score) bool { return slices.Compare(s[:], other[:]) < 0 }

// one lets a condition be part of an order, with false first.
func one(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
