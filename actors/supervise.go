package actors

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/berth/berth/actors/internal/accounting"
	"github.com/berth/berth/actors/internal/gc"
	"github.com/berth/berth/actors/internal/kit"
	"github.com/berth/berth/actors/internal/orphans"
	"github.com/berth/berth/messages/clock"
)

// rebuildPause keeps a panic that recurs from spinning.
const rebuildPause = time.Second

// supervise replaces the actors after a panic, as a restart of the daemon would.
func (n *Node) supervise(ctx context.Context, reaper *orphans.Reaper) {
	defer close(n.stopped)
	for {
		n.runJobs(ctx, reaper)
		n.node.Actors().System.Stop()
		n.node.Store.Flush()
		for {
			if clock.Sleep(ctx, rebuildPause); ctx.Err() != nil {
				return
			}
			var err error
			if reaper, err = n.spawn(ctx); err == nil {
				break
			}
			n.node.Log.Error("could not rebuild the actors; will try again", "error", err)
		}
		n.node.Log.Warn("rebuilt the actors from the store")
	}
}

// A job is done again and again, beside the actors.
type job struct {
	name     string
	interval time.Duration
	// atOnce is unset for one that first waits for its interval.
	atOnce bool
	do     func(context.Context) error
}

// runJobs returns when ctx or the actors end.
func (n *Node) runJobs(ctx context.Context, reaper *orphans.Reaper) {
	actors, collector := n.node.Actors(), &gc.Collector{Node: n.node, Keep: n.config.keep(), Images: n.tasks.Images}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { n.node.Balance(ctx) })
	for _, j := range []job{
		{"see whether tasks can launch", time.Second, false, func(ctx context.Context) error { actors.Readiness.Look(ctx); return nil }},
		{"follow the roles file", 500 * time.Millisecond, false, n.roles.Reload},
		{"measure the GPUs' load", accounting.SampleInterval, false, n.meter.Sampler(n.roles.Policy)},
		{"measure the tasks' memory", accounting.GaugeInterval, false, n.meter.Gauge},
		// This bounds the measured load that a crash loses, and the hours held that a power cut does.
		{"record usage", time.Minute, false, n.meter.Checkpoint},
		{"forget old usage", time.Hour, true, n.meter.Prune},
		{"check the Docker engine", 5 * time.Second, true, n.node.CheckEngine},
		{"hold the tasks' images", gc.HoldInterval, true, collector.HoldImages},
		{"collect ended tasks", 5 * time.Second, false, collector.Collect},
		{"relieve a full disk", time.Second, false, n.disks.Relieve},
		{"free the GPUs of orphans that have ended", 5 * time.Second, false, reaper.Release},
		{"destroy orphans", 30 * time.Second, false, reaper.Reap},
	} {
		running.Go(func() { j.repeat(ctx, n.node.Log) })
	}

	select {
	case <-ctx.Done():
	case <-actors.System.Done():
	}
	cancel()
	running.Wait()
	n.meter.Save()
	collector.Close()
}

// repeat logs a failure once, however often it recurs.
func (j job) repeat(ctx context.Context, log *slog.Logger) {
	ticks := time.Tick(j.interval)
	for logged, due := "", j.atOnce; ctx.Err() == nil; due = true {
		if due {
			if err := j.do(ctx); err == nil {
				logged = ""
			} else if ctx.Err() == nil && !errors.Is(err, kit.ErrStopped) && err.Error() != logged {
				logged = err.Error()
				log.Warn("could not "+j.name+"; will try again", "error", err)
			}
		}
		select {
		case <-ctx.Done():
		case <-ticks:
		}
	}
}
