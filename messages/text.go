package messages

import (
	"maps"
	"slices"
	"strings"
	"unicode"
)

// Pairs lists variables or labels as NAME=VALUE, by name.
func Pairs(values map[string]string) (pairs []string) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		pairs = append(pairs, name+"="+values[name])
	}
	return pairs
}

// Printable puts a ? for all that a terminal would not print, in words that someone else chose.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, text)
}
