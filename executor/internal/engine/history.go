package engine

import (
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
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
	err = c.events(ctx, id, time.Now().Format(time.RFC3339Nano), history.add)
	return history, err
}

// Witness is History that goes on until ctx ends or the engine goes away. It
// calls healthChanged at each new verdict of the container's health check.
func (c *Client) Witness(ctx context.Context, id string, healthChanged func()) (history History) {
	_ = c.events(ctx, id, "", func(event events.Message) { // It has no other way to end.
		history.add(event)
		if strings.HasPrefix(string(event.Action), string(events.ActionHealthStatus)) {
			healthChanged()
		}
	})
	return history
}

// AwaitPlainExit describes a container from its events alone, once it has exited.
// ok is false if they leave a doubt about its life or the cause of its end.
func (c *Client) AwaitPlainExit(ctx context.Context, id string) (found Container, ok bool) {
	const firstSignalCode = 128
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var history History
	_ = c.events(ctx, id, "", func(event events.Message) { // Whatever ends it, the history says enough.
		history.add(event)
		switch event.Action {
		case events.ActionStart:
			found.StartedAt = time.Unix(0, event.TimeNano)
		case events.ActionDie:
			found.FinishedAt = time.Unix(0, event.TimeNano)
			stop()
		default:
		}
	})
	found.ID, found.ExitCode = id, history.ExitCode
	return found, history.Created && !found.StartedAt.IsZero() && history.Died && history.ExitCode < firstSignalCode &&
		len(history.Signals) == 0 && history.LastOOM.IsZero()
}

func (c *Client) events(ctx context.Context, id, until string, handle func(events.Message)) error {
	return c.call(ctx, func(api *client.Client) error {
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

// Merge adds what another account of the same container holds.
func (h *History) Merge(other History) {
	h.Created = h.Created || other.Created
	if other.Died && !h.Died {
		h.Died, h.ExitCode = true, other.ExitCode
	}
	for _, signal := range other.Signals {
		h.addSignal(signal)
	}
	if other.LastOOM.After(h.LastOOM) {
		h.LastOOM = other.LastOOM
	}
}

func (h *History) addSignal(signal int) {
	if !slices.Contains(h.Signals, signal) {
		h.Signals = append(h.Signals, signal)
	}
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
		h.addSignal(number("signal"))
	case event.Action == events.ActionDie && !h.Died:
		h.Died, h.ExitCode = true, number("exitCode")
	}
}
