package actors

import (
	"fmt"
	"os"
	goruntime "runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/actors/internal/schedule"
	"github.com/berth/berth/messages"
)

// systemMemory is kept from tasks, as Mesos does, unless that is over half.
const systemMemory = 1 << 30

func capacity(declared messages.Declared) (schedule.Scalars, error) {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return schedule.Scalars{}, fmt.Errorf("read the size of memory: %w", err)
	}
	memory := int64(info.Totalram) * int64(info.Unit)
	total := schedule.Scalars{MilliCPUs: int64(goruntime.NumCPU()) * 1000, MemoryBytes: memory - min(systemMemory, memory/2)}
	if milli, given := declared.Scalar("cpus"); given {
		total.MilliCPUs = milli
	}
	if milliMB, given := declared.Scalar("mem"); given {
		total.MemoryBytes = int64(min(float64(milliMB)/1000*(1<<20), maxMemoryBytes))
	}
	return total, nil
}

func readBootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", fmt.Errorf("tell whether the machine has rebooted: %w", err)
	}
	return strings.TrimSpace(string(id)), nil
}
