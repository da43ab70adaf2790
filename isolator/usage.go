package isolator

import (
	"fmt"
	"time"

	"github.com/berth/berth/messages"
)

// Usage is what an attempt has used, with all that is nested in it.
type Usage struct {
	// SystemCPU is the part of CPU that was spent in the kernel.
	CPU, SystemCPU time.Duration
	// MemoryBytes leaves out the file cache that the kernel can take back at once, as `docker stats` does.
	MemoryBytes uint64
}

// Usage reads an attempt's cgroup. It fails until the container has started.
func (i *Isolator) Usage(attempt messages.AttemptID) (Usage, error) {
	var used Usage
	name, err := i.locate(attempt)
	if err == nil {
		used.CPU, used.SystemCPU, used.MemoryBytes, err = i.tree.Usage(name)
	}
	if err != nil {
		return Usage{}, fmt.Errorf("reading what attempt %s has used: %w", attempt, err)
	}
	return used, nil
}
