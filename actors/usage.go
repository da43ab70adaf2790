package actors

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/actors/internal/allocator"
	"github.com/berth/berth/actors/internal/schedule"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/actors/internal/usage"
	"github.com/berth/berth/messages/berthv1"
)

const (
	meterInterval = time.Second
	// maxSampled is the longest time that one sample may stand for.
	maxSampled = 10 * meterInterval
	// saveInterval bounds the measured load that a crash loses, and the hours held that a power cut does.
	saveInterval  = time.Minute
	pruneInterval = time.Hour
)

// held counts a time for which an attempt had the same GPUs. It never blocks,
// is safe to repeat, and reaches the disk before any write asked for after it.
func (g *governance) held(record store.Record, from, to time.Time, gpus float64) {
	// After a power cut the engine dates the exit from its own return, which
	// would count the whole outage. The last checkpoint is nearer the truth.
	if record.Facts.Attempt.Rebooted && time.Since(to) < uptime() {
		return
	}
	pending := g.store.AddHeld(record.ID, stretchOf(record, from, to, gpus))
	go func() {
		if err := <-pending; err != nil {
			g.log.Error("could not record a task's GPU-hours", "task", record.ID, "error", err)
		}
	}()
}

func uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // It fails only for an unknown clock.
	return time.Duration(now.Nano())
}

// checkpoint counts the running tasks' hours so far.
func (g *governance) checkpoint(ctx context.Context, c *crew) {
	now := time.Now()
	tasks, _ := c.supervisor.List(ctx) // It fails only as the crew stops.
	for _, task := range tasks {
		if facts := task.Record.Facts; !facts.Attempt.HeldSince.IsZero() && !facts.Doomed() && task.Record.GPUsHeld() > 0 {
			g.held(task.Record, facts.Attempt.HeldSince, now, task.Record.GPUsHeld())
		}
	}
}

func stretchOf(record store.Record, from, to time.Time, gpus float64) usage.Stretch {
	return usage.Stretch{Account: usage.Account{UID: record.UID, Role: record.Role}, User: record.User, From: from, To: to, GPUs: gpus}
}

// meter samples the load on the GPUs that are held, until ctx ends.
func (g *governance) meter(ctx context.Context, c *crew) {
	defer g.saveMeasured()
	g.prune()
	var watch usage.IdleWatch
	samples, saves, prunes := time.Tick(meterInterval), time.Tick(saveInterval), time.Tick(pruneInterval)
	for last := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-saves:
			g.checkpoint(ctx, c)
			g.saveMeasured()
		case <-prunes:
			g.prune()
		case <-samples:
			survey, err := c.Allocator.Survey(ctx)
			if err != nil {
				continue // The crew is stopping.
			}
			now := time.Now()
			g.measure(survey, now.Add(-min(now.Sub(last), maxSampled)), now)
			g.tellIdle(c, watch.Observe(activities(survey, g.policy()), now))
			last = now
		}
	}
}

// loadOf returns a GPU's load from 0 to 1, if the driver gives one that is current.
func loadOf(survey allocator.Survey, status schedule.Status) (load float64, known bool) {
	if status.Reading.LoadPercent == nil || survey.Inventory.Broken != "" {
		return 0, false
	}
	return min(float64(*status.Reading.LoadPercent)/100, 1), true
}

func (g *governance) measure(survey allocator.Survey, from, to time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, status := range survey.GPUs {
		if load, known := loadOf(survey, status); known {
			for _, holder := range status.Holders {
				g.measured.Measure(usage.Stretch{
					Account: usage.Account{UID: holder.UID, Role: holder.Spec.GetRole()}, User: holder.User,
					From: from, To: to, GPUs: cmp.Or(holder.Spec.GetGpus().GetShare(), 1),
				}, load)
			}
		}
	}
}

// saveMeasured keeps what it can't write for the next time.
func (g *governance) saveMeasured() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.measured) == 0 {
		return
	}
	if err := <-g.store.AddUsage(g.measured); err != nil {
		g.log.Warn("could not record the GPUs' load; will try again", "error", err)
		return
	}
	clear(g.measured)
}

func (g *governance) prune() {
	if err := <-g.store.PruneUsage(usage.HourOf(time.Now().Add(-usage.Retention))); err != nil {
		g.log.Warn("could not forget old usage; will try again", "error", err)
	}
}

// Usage returns GPU-hours by user and role, for the whole hours that overlap a
// period. A zero time leaves that end open.
func (n *Node) Usage(_ context.Context, since, until time.Time) ([]*berthv1.Usage, error) {
	if !until.IsZero() && !since.Before(until) {
		return nil, Invalid.wrap(errors.New("the period ends before it begins; give a --since that is earlier than --until"))
	}
	n.governance.saveMeasured()
	now := time.Now()
	rows, err := n.store.Usage(usage.Covering(since, cmp.Or(until, now)), func(record store.Record) usage.Stretch {
		attempt := record.Facts.Attempt
		if attempt.HeldSince.IsZero() {
			return usage.Stretch{}
		}
		return stretchOf(record, attempt.HeldSince, now, record.GPUsHeld())
	})
	if err != nil {
		return nil, err
	}
	totals := make([]*berthv1.Usage, len(rows))
	for i, row := range rows {
		totals[i] = &berthv1.Usage{
			User: utf8(row.User), Uid: row.UID, Role: row.Role,
			GpuHoursHeld: row.Held, GpuHoursUsed: row.Used, GpuHoursMeasured: row.Measured,
		}
	}
	return totals, nil
}
