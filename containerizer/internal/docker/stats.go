package docker

import (
	"cmp"
	"time"

	"connectrpc.com/connect"

	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/clock"
)

const statsPause = time.Second

// stats has CPU and memory. A client works out the load from two readings, of the container and of the whole node.
func (c *call) stats(task *berthv1.Task) error {
	cpus, memory, err := c.capacity(task.GetNode())
	if err != nil {
		return err
	}
	endless, began := c.flag("stream") || !c.query.Has("stream"), time.Now()
	for earlier := (object{}); ; {
		used, err := c.API.GetStats(c.ctx, &berthv1.GetStatsRequest{Task: task.GetId()})
		if isNotFound(err) && c.begun {
			return nil
		} else if err != nil && connect.CodeOf(err) != connect.CodeFailedPrecondition { // One that does not run uses nothing.
			return err
		}
		reading := object{
			"id": task.GetId(), "name": "/" + nameOf(task), "read": time.Now(), "preread": earlier["read"], "precpu_stats": earlier["cpu_stats"],
			"cpu_stats": object{
				"cpu_usage": object{"total_usage": used.GetCpu().AsDuration()}, "online_cpus": cpus,
				"system_cpu_usage": time.Duration(began.UnixNano()) + time.Since(began)*time.Duration(cpus),
			},
			"memory_stats": object{"usage": used.GetMemoryBytes(), "limit": cmp.Or(task.GetSpec().GetMemoryBytes(), memory)},
			"pids_stats":   object{}, "blkio_stats": object{},
		}
		if endless || len(earlier) > 0 || used == nil || c.flag("one-shot") {
			if err := c.send(reading); err != nil || !endless {
				return err
			}
		}
		if earlier = reading; !clock.Sleep(c.ctx, statsPause) {
			return c.ctx.Err()
		}
	}
}
