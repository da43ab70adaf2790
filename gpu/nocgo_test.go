//go:build !cgo

package gpu_test

import (
	"strings"
	"testing"
)

func TestABuildWithoutCgoSaysWhyItHasNoGPUs(t *testing.T) {
	config := flags(t, "")
	config.DriverRoot = ""
	if inventory := open(t, config).Inventory(); !strings.Contains(inventory.Absent, "CGO_ENABLED=0") {
		t.Errorf("inventory = %+v", inventory)
	}
}
