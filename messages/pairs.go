package messages

import (
	"maps"
	"slices"
)

// Pairs lists variables or labels as NAME=VALUE, by name.
func Pairs(values map[string]string) (pairs []string) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		pairs = append(pairs, name+"="+values[name])
	}
	return pairs
}
