package containerizer

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/berth/berth/messages/clock"
)

const (
	trimInterval = 5 * time.Second
	// Spare memory is worth a collection once it passes both leastSpareBytes and this part of what is in use.
	spareShare, leastSpareBytes = 8, 2 << 20
)

// trimMemory gives the tasks what the daemon does not need, until ctx ends. Go by itself keeps twice what is in use.
func trimMemory(ctx context.Context) {
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/free:bytes"}}
	for clock.Sleep(ctx, trimInterval) {
		metrics.Read(heap)
		if live, held := heap[0].Value.Uint64(), heap[1].Value.Uint64()+heap[2].Value.Uint64(); held > live+max(live/spareShare, leastSpareBytes) {
			debug.FreeOSMemory()
		}
	}
}
