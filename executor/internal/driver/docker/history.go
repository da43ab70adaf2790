package docker

import (
	"context"
	"errors"
	"io"
	"strconv"
	"syscall"
	"time"

	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/client"

	"github.com/berth/berth/executor/internal/driver"
)

// A history is a container's events, which may be added in any order and more than once.
// The engine keeps its last 256, for all containers together, and none across a restart.
type history struct {
	// created means that nothing has been forgotten.
	created           bool
	startedAt, diedAt time.Time
	exitCode          int
	// signals has when each was last sent through the engine.
	signals [maxSignal + 1]time.Time
	// lastOOM is when a process last died at the memory limit.
	lastOOM time.Time
}

const maxSignal = 64

func (h *history) add(event events.Message) {
	at := time.Unix(0, event.TimeNano)
	number := func(name string) int {
		n, _ := strconv.Atoi(event.Actor.Attributes[name])
		return n
	}
	switch signal := number("signal"); {
	case event.Action == events.ActionCreate:
		h.created = true
	case event.Action == events.ActionStart:
		h.startedAt = at
	case event.Action == events.ActionOOM && at.After(h.lastOOM):
		h.lastOOM = at
	case event.Action == events.ActionKill && signal > 0 && signal <= maxSignal && at.After(h.signals[signal]):
		h.signals[signal] = at
	case event.Action == events.ActionDie && !h.died():
		h.diedAt, h.exitCode = at, number("exitCode")
	}
}

func (h *history) died() bool { return !h.diedAt.IsZero() }

func (h *history) sent(signal syscall.Signal) bool {
	return signal > 0 && signal <= maxSignal && !h.signals[signal].IsZero()
}

// isPlainExit is false if the events leave a doubt about the container's life or the cause of its end.
func (h *history) isPlainExit() bool {
	return h.created && !h.startedAt.IsZero() && h.died() && h.exitCode < driver.CodeSignal && h.lastOOM.IsZero() && h.signals == history{}.signals
}

// history adds what the engine remembers to what was witnessed. The container may have been removed.
func (d *dockerDriver) history(ctx context.Context) (history, error) {
	d.witnessing.Lock()
	past := d.witnessed
	d.witnessing.Unlock()
	err := d.ask(ctx, queryTimeout, func(ctx context.Context) error {
		return d.events(ctx, d.found.state.ID, time.Now().Format(time.RFC3339Nano), past.add)
	})
	return past, err
}

// awaitExit returns at the container's exit, or when ctx ends.
func (d *dockerDriver) awaitExit(ctx context.Context, id string) (past history) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	_ = d.events(ctx, id, "", func(event events.Message) { // Whatever ends it, the history says enough.
		if past.add(event); past.died() {
			stop()
		}
	})
	return past
}

func (d *dockerDriver) events(ctx context.Context, id, until string, handle func(events.Message)) error {
	return d.engine.Call(ctx, func(api *client.Client) error {
		received, errs := api.Events(ctx, events.ListOptions{
			Since:   "1",
			Until:   until,
			Filters: filters.NewArgs(filters.Arg("type", "container"), filters.Arg("container", id)),
		})
		for {
			select {
			case event := <-received:
				handle(event)
			case err := <-errs:
				if errors.Is(err, io.EOF) && !client.IsErrConnectionFailed(err) {
					return nil
				}
				return err
			}
		}
	})
}
