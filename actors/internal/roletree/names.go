package roletree

import (
	"iter"
	"strings"
)

// Parent is empty for a top-level role.
func Parent(role string) string { return role[:max(strings.LastIndexByte(role, '/'), 0)] }

// Lineage yields a role, and then those above it.
func Lineage(role string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for name := role; name != "" && yield(name); {
			name = Parent(name)
		}
	}
}
