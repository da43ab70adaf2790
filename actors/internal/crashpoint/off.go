//go:build !crashpoints

package crashpoint

import "github.com/berth/berth/actors/internal/lifecycle"

// Before marks the moment before a step begins.
func Before(lifecycle.Phase) {}

// After marks the moment when a step has had its effect and nothing records that.
func After(lifecycle.Phase) {}
