//go:build cgo

package nvml

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/dl"
	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/berth/berth/gpu/internal/hardware"
)

const (
	maxCards      = 248
	maxXidsAtOnce = 256
)

// A session is the helper's hold on the library.
type session struct {
	path string
	lib  nvml.Interface
	// file is the library as it was loaded, and filePath where it was found.
	file     os.FileInfo
	filePath string
	// events is nil where the driver has none.
	events nvml.EventSet
	// watched maps the cards that were offered to events to their UUIDs, which a
	// lost card no longer tells.
	watched map[nvml.Device]string
	// links are kept by the cards that they join: asking takes hundreds of calls.
	links   []map[string]hardware.Link
	linksOf string
}

func (s *session) answer() answer {
	var report hardware.Report
	var err error
	if s.lib == nil {
		err = s.open()
	} else if s.replaced() {
		return answer{Replaced: true}
	}
	if err == nil {
		report, err = s.report()
	}
	if absent, ok := errors.AsType[AbsentError](err); ok {
		return answer{Absent: absent.Error()}
	}
	if err != nil {
		return answer{Broken: err.Error()}
	}
	return answer{Report: report}
}

func (s *session) open() error {
	// go-nvml drops the loader's message, which tells an absent library from a
	// broken one.
	library := dl.New(s.path, dl.RTLD_LAZY|dl.RTLD_GLOBAL)
	if err := library.Open(); err != nil {
		searched := !strings.Contains(s.path, "/")
		if searched && strings.HasPrefix(err.Error(), s.path+": cannot open shared object file: No such file") {
			return AbsentError("the NVIDIA driver is not installed: " + s.path + " was not found")
		}
		return fmt.Errorf("the NVIDIA library cannot be loaded: %w; reinstall the driver", err)
	}
	if path, err := library.Path(); err == nil {
		s.filePath = path
		s.file, _ = os.Stat(path) // without it, an upgrade goes unnoticed
	}

	s.lib = nvml.New(nvml.WithLibraryPath(s.path))
	if code := s.lib.Init(); code != nvml.SUCCESS {
		return callError{"initialize", code}
	}
	s.watched = map[nvml.Device]string{}
	if s.has("nvmlEventSetCreate", "nvmlDeviceRegisterEvents") && s.hasAnyVersion("nvmlEventSetWait") {
		if events, code := s.lib.EventSetCreate(); code == nvml.SUCCESS {
			s.events = events
		}
	}
	return nil
}

// replaced notices an upgrade. The loaded library would go on working, but tasks
// get the one on disk, which may not match the kernel module.
func (s *session) replaced() bool {
	if s.file == nil {
		return false
	}
	now, err := os.Stat(s.filePath)
	return err != nil || !os.SameFile(s.file, now)
}

// has must guard each optional call, since a missing symbol ends the process.
func (s *session) has(symbols ...string) bool {
	for _, symbol := range symbols {
		if s.lib.Extensions().LookupSymbol(symbol) != nil {
			return false
		}
	}
	return true
}

// hasAnyVersion is for calls of which go-nvml picks the newest version itself.
func (s *session) hasAnyVersion(symbol string) bool {
	return s.has(symbol+"_v3") || s.has(symbol+"_v2") || s.has(symbol)
}

func (s *session) report() (hardware.Report, error) {
	count, code := s.lib.DeviceGetCount()
	if code != nvml.SUCCESS {
		return hardware.Report{}, callError{"deviceGetCount", code}
	}
	var report hardware.Report
	if s.has("nvmlSystemGetDriverVersion") {
		report.DriverVersion, _ = s.lib.SystemGetDriverVersion()
	}
	devices := make([]nvml.Device, min(count, maxCards))
	for index := range devices {
		card := hardware.Card{Index: index}
		device, err := s.describe(&card)
		if failed, ok := errors.AsType[callError](err); ok && failed.concernsDriver() {
			return hardware.Report{}, err
		}
		if err != nil {
			card = hardware.Card{Index: index, UUID: card.UUID, Lost: err.Error()}
		} else {
			devices[index] = device
			s.watch(device, card.UUID)
		}
		report.Cards = append(report.Cards, card)
	}
	s.connect(devices, report.Cards)
	report.Xids = s.pendingXids()
	return report, nil
}

func (s *session) watch(device nvml.Device, uuid string) {
	if _, known := s.watched[device]; !known && s.events != nil {
		// Old cards have no events, and are none the worse for it.
		_ = device.RegisterEvents(nvml.EventTypeXidCriticalError, s.events)
	}
	s.watched[device] = uuid
}

func (s *session) pendingXids() []hardware.Xid {
	if s.events == nil {
		return nil
	}
	namesInstances := s.has("nvmlEventSetWait_v2")
	var xids []hardware.Xid
	for range maxXidsAtOnce {
		event, code := s.events.Wait(1)
		if code != nvml.SUCCESS {
			break
		}
		if event.EventType != nvml.EventTypeXidCriticalError {
			continue
		}
		xid := hardware.Xid{CardUUID: s.watched[event.Device], Code: event.EventData, GI: hardware.WholeCard, CI: hardware.WholeCard}
		if namesInstances {
			// NVML's "no instance" is all ones, which becomes WholeCard.
			xid.GI, xid.CI = int(int32(event.GpuInstanceId)), int(int32(event.ComputeInstanceId))
		}
		xids = append(xids, xid)
	}
	return xids
}

// A callError is a failed call, under Mesos's name for it.
type callError struct {
	call string
	code nvml.Return
}

func (e callError) Error() string {
	text := fmt.Sprintf("Failed to nvml::%s: %s", e.call, e.code.Error())
	if remedy, known := remedies[e.code]; known {
		return text + "; " + remedy
	}
	return text
}

var remedies = map[nvml.Return]string{
	nvml.ERROR_DRIVER_NOT_LOADED:       "run `modprobe nvidia`, and reinstall the driver if the kernel was updated",
	nvml.ERROR_LIB_RM_VERSION_MISMATCH: "reboot, or reload the NVIDIA kernel modules, to finish the driver's upgrade",
	nvml.ERROR_NO_PERMISSION:           "run as root, with access to /dev/nvidia*",
	nvml.ERROR_OPERATING_SYSTEM:        "let the daemon's cgroup open /dev/nvidia*",
	nvml.ERROR_GPU_IS_LOST:             "reboot the machine",
	nvml.ERROR_RESET_REQUIRED:          "reset it with `nvidia-smi --gpu-reset`",
}

// concernsDriver tells a failure that is no fault of the card that was asked.
func (e callError) concernsDriver() bool {
	return e.code == nvml.ERROR_UNINITIALIZED || e.code == nvml.ERROR_DRIVER_NOT_LOADED || e.code == nvml.ERROR_LIB_RM_VERSION_MISMATCH
}
