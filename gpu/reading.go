package gpu

import (
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/gpu/internal/hardware"
	"github.com/berth/berth/messages"
)

// A Reading is how a GPU is doing. What the driver doesn't say is nil.
type Reading struct {
	MemoryUsedBytes                             *uint64
	LoadPercent, TemperatureCelsius, PowerWatts *uint32
	// InUse says why the GPU cannot be handed out, if berth holds no grant on it.
	InUse string
}

const (
	// idleBytes is how much memory may belong to no process. An idle GPU shows
	// some, and more when it drives a screen.
	idleBytes        = 256 << 20
	idleDesktopBytes = 1 << 30
	// windowBytes is how much a desktop's program may hold though it also computes.
	windowBytes   = 1 << 30
	maxNamedUsers = 3
)

// Programs are named as the kernel does, cut to 15 bytes.
const mpsServer = "nvidia-cuda-mps"

var displayServers = []string{
	"X", "Xorg", "Xorg.bin", "Xwayland", "gnome-shell", "gnome-remote-de", "mutter", "kwin_wayland", "kwin_x11",
	"sway", "Hyprland", "weston", "cosmic-comp", "niri", "gamescope", "labwc", "wayfire", "cinnamon",
}

// addReadings adds the card's own, or each of its instances'.
func addReadings(readings map[string]Reading, card hardware.Card) {
	if !card.MIG {
		readings[card.UUID] = reading(card.Usage, card.KeepsPages)
	}
	for _, instance := range card.Instances {
		usage := instance.Usage
		usage.TemperatureCelsius, usage.PowerWatts = card.Usage.TemperatureCelsius, card.Usage.PowerWatts
		r := reading(usage, card.KeepsPages)
		// Compute instances of one GPU instance share its memory, so a sibling's
		// process accounts for what is used.
		if len(usage.Processes) == 0 && slices.ContainsFunc(card.Instances, func(other hardware.Instance) bool {
			return other.GI == instance.GI && len(other.Usage.Processes) > 0
		}) {
			r.InUse = ""
		}
		readings[instance.UUID] = r
	}
}

func reading(usage hardware.Usage, keepsPages bool) Reading {
	return Reading{
		MemoryUsedBytes: usage.MemoryBytes, LoadPercent: usage.LoadPercent,
		TemperatureCelsius: usage.TemperatureCelsius, PowerWatts: usage.PowerWatts,
		InUse: inUse(usage, keepsPages),
	}
}

func isDisplay(p hardware.Process) bool { return slices.Contains(displayServers, p.Name) }

// isJob tells a process that keeps others off the GPU from one that is always there.
func isJob(p hardware.Process, desktop bool) bool {
	holdsOver := func(bytes uint64) bool { return p.MemoryBytes != nil && *p.MemoryBytes > bytes }
	switch {
	case isDisplay(p):
		return false
	case p.Name == mpsServer:
		// Its clients are listed too, but before Volta their memory counts as its own.
		return holdsOver(idleBytes)
	case desktop && p.Graphics:
		// Every window draws, and some compute a little, such as to decode video.
		return p.Compute && holdsOver(windowBytes)
	}
	return true
}

func inUse(usage hardware.Usage, keepsPages bool) string {
	desktop := slices.ContainsFunc(usage.Processes, isDisplay)
	var users []string
	for _, process := range usage.Processes {
		if isJob(process, desktop) {
			users = append(users, describeProcess(process))
		}
	}
	switch {
	case len(users) > maxNamedUsers:
		return fmt.Sprintf("in use by %s and %d more", strings.Join(users[:maxNamedUsers], ", "), len(users)-maxNamedUsers)
	case len(users) > 0:
		return "in use by " + strings.Join(users, ", ")
	case keepsPages:
		return ""
	}
	if left := unclaimedBytes(usage); left > idleDesktopBytes || left > idleBytes && !desktop {
		return fmt.Sprintf("%d MiB not yet given back", left>>20)
	}
	return ""
}

// unclaimedBytes is the memory that no listed process holds, or 0 if unknown.
func unclaimedBytes(usage hardware.Usage) uint64 {
	if usage.MemoryBytes == nil {
		return 0
	}
	left := *usage.MemoryBytes
	for _, process := range usage.Processes {
		if process.MemoryBytes == nil {
			return 0
		}
		left -= min(left, *process.MemoryBytes)
	}
	return left
}

func describeProcess(p hardware.Process) string {
	if p.User == "" {
		return fmt.Sprintf("pid %d", p.PID)
	}
	// A process chooses its own name, and this is bound for a terminal.
	return messages.Printable(fmt.Sprintf("pid %d (%s, %s)", p.PID, p.User, p.Name))
}
