package engine

import (
	"context"
	"errors"
	"io"
	"strconv"
	"time"

	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/client"
)

// A History is what the engine remembers of a container. It keeps its last 256
// events, for all containers together, and none across a restart.
type History struct {
	// Created means that nothing has been forgotten.
	Created bool
	// Died means that the ending is remembered, with its ExitCode.
	Died     bool
	ExitCode int
	// Signals were sent through the engine before that.
	Signals []int
	// LastOOM is when a process last died at the memory limit.
	LastOOM time.Time
}

// History asks for a container's past events. It may have been removed.
func (c *Client) History(ctx context.Context, id string) (history History, err error) {
	err = c.call(ctx, func(api *client.Client) error {
		past, errs := api.Events(ctx, events.ListOptions{
			Since:   "1",
			Until:   time.Now().Format(time.RFC3339Nano),
			Filters: filters.NewArgs(filters.Arg("type", "container"), filters.Arg("container", id)),
		})
		for {
			select {
			case event := <-past:
				history.add(event)
			case err := <-errs:
				if errors.Is(err, io.EOF) && !client.IsErrConnectionFailed(err) {
					return nil
				}
				return err
			}
		}
	})
	return history, err
}

func (h *History) add(event events.Message) {
	number := func(name string) int {
		n, _ := strconv.Atoi(event.Actor.Attributes[name])
		return n
	}
	switch {
	case event.Action == events.ActionCreate:
		h.Created = true
	case event.Action == events.ActionOOM:
		h.LastOOM = time.Unix(0, event.TimeNano)
	case event.Action == events.ActionKill:
		h.Signals = append(h.Signals, number("signal"))
	case event.Action == events.ActionDie && !h.Died:
		h.Died, h.ExitCode = true, number("exitCode")
	}
}
