package isolator

import (
	"fmt"
	"time"

	"github.com/berth/berth/messages"
)

// Usage is what an attempt has used, with all that is nested in it.
type Usage struct {
	CPU time.Duration
	// MemoryBytes leaves out the file cache that the kernel can take back at once, as `docker stats` does.
	MemoryBytes uint64
}

// Usage reads a top-level attempt's cgroup. It fails until the container has started.
func (i *Isolator) Usage(attempt messages.AttemptID) (Usage, error) {
	cpu, memory, err := i.tree.Usage(attempt.String())
	if err != nil {
		return Usage{}, fmt.Errorf("reading what attempt %s has used: %w", attempt, err)
	}
	return Usage{CPU: cpu, MemoryBytes: memory}, nil
}
