package gpu

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/gpu/internal/hardware"
	"github.com/berth/berth/messages"
)

// maxCounted is the most GPUs that --resources may declare.
const maxCounted = 1024

// Config holds the daemon's flags that concern GPUs.
type Config struct {
	WorkDir string
	// DriverRoot holds the driver's files and dev/. Empty is "/".
	DriverRoot string
	// Simulate is a number of GPUs or a profile's name. Empty is the real driver.
	Simulate string
	// Isolation must include "gpu/nvidia" for GPUs to be found and isolated.
	Isolation []string
	// Devices are indexes or UUIDs. Empty means every GPU.
	Devices  []string
	Declared messages.Declared
	// Logger may be nil.
	Logger *slog.Logger
}

// The words of these errors, slips included, are Mesos's.
var (
	errListNotIsolated = errors.New("'--nvidia_gpus_devices' can only be specified if the `--isolation` flag contains 'gpu/nvidia'")
	errListWithZero    = errors.New("'--nvidia_gpus_devices' cannot be specified when '--resources' specifies 0 GPUs")
	errListAlone       = errors.New("'--nvidia_gpus_devices' cannot be set without also setting 'gpus' in '--resources'")
	errCountAlone      = errors.New("The `gpus` resource cannot be set without also setting `--nvidia_gpu_devices`")
	errFraction        = errors.New("The 'gpus' resource must be an non-negative integer")
	errDuplicates      = errors.New("'--nvidia_gpu_devices' contains duplicates")
	errCountsDiffer    = errors.New("'--resources' and '--nvidia_gpu_devices' specify different numbers of GPU devices")
	errTooMany         = errors.New("The number of GPUs requested is greater than the number of GPUs available on the machine")
)

// A selection is which GPUs the flags ask berth to manage.
type selection struct {
	isolate bool
	// declared is whether --resources names gpus at all.
	declared bool
	count    int
	// devices become UUIDs once the driver has answered, and then stay as they
	// are: indexes can move while the daemon runs.
	devices  []string
	resolved bool
}

// selection makes the checks that need no driver, in Mesos's order.
func (c Config) selection() (selection, error) {
	milli, declared := c.Declared.Scalar("gpus")
	s := selection{declared: declared, count: int(milli / 1000)}
	s.isolate = slices.ContainsFunc(c.Isolation, func(name string) bool { return strings.TrimSpace(name) == "gpu/nvidia" })
	for _, device := range c.Devices {
		name, err := canonicalDevice(device)
		if err != nil {
			return selection{}, err
		}
		s.devices = append(s.devices, name)
	}
	listed := len(s.devices) > 0
	switch {
	case listed && !s.isolate:
		return selection{}, errListNotIsolated
	case listed && declared && milli == 0:
		return selection{}, errListWithZero
	case listed && !declared:
		return selection{}, errListAlone
	case milli%1000 != 0:
		return selection{}, errFraction
	case hasDuplicates(s.devices):
		return selection{}, errDuplicates
	case listed && len(s.devices) != s.count:
		return selection{}, errCountsDiffer
	case s.count > maxCounted:
		return selection{}, fmt.Errorf("--resources can declare at most %d gpus, not %d", maxCounted, s.count)
	}
	return s, nil
}

func canonicalDevice(device string) (string, error) {
	device = strings.TrimSpace(device)
	if index, err := strconv.ParseUint(device, 10, 31); err == nil {
		return strconv.FormatUint(index, 10), nil
	}
	if id, isUUID := strings.CutPrefix(strings.ToLower(device), "gpu-"); isUUID {
		return "GPU-" + id, nil
	}
	return "", fmt.Errorf("--nvidia-gpu-devices takes the indexes or UUIDs of whole GPUs, as `nvidia-smi -L` lists them, not %q", device)
}

func hasDuplicates(names []string) bool {
	return len(slices.Compact(slices.Sorted(slices.Values(names)))) != len(names)
}

// none is whether the flags say gpus:0.
func (s selection) none() bool {
	return s.declared && s.count == 0
}

// resolve makes the checks that need the machine's cards.
func (s selection) resolve(cards []hardware.Card) (selection, error) {
	if s.resolved {
		return s, nil
	}
	if s.count > len(cards) {
		return s, fmt.Errorf("%w: %d against %d", errTooMany, s.count, len(cards))
	}
	uuids := make([]string, len(s.devices))
	for i, device := range s.devices {
		at := slices.IndexFunc(cards, func(card hardware.Card) bool {
			return strings.EqualFold(device, card.UUID) || device == strconv.Itoa(card.Index)
		})
		if at < 0 {
			call := "deviceGetHandleByIndex"
			if strings.HasPrefix(device, "GPU-") {
				call = "deviceGetHandleByUUID"
			}
			return s, fmt.Errorf("Failed to nvml::%s: the machine has no GPU %q; `nvidia-smi -L` lists those it has", call, device)
		}
		uuids[i] = cards[at].UUID
	}
	if hasDuplicates(uuids) {
		return s, errDuplicates
	}
	s.devices, s.resolved = uuids, true
	return s, nil
}

// includes is valid once s is resolved.
func (s selection) includes(card hardware.Card) bool {
	return !s.declared || slices.Contains(s.devices, card.UUID)
}
