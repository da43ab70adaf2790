package container

import (
	"context"
	"time"

	"github.com/berth/berth/actors/internal/kit"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/messages/clock"
)

// setAlarm has the time limit looked at when it, or its warning, is due.
func (c *container) setAlarm(self kit.Self, due time.Time) {
	c.cancelAlarm()
	if c.alarm = due; due.IsZero() {
		return
	}
	c.cancelAlarm = self.Go(func(ctx context.Context) any {
		for time.Now().Before(due) && ctx.Err() == nil {
			clock.Sleep(ctx, time.Until(due))
		}
		if ctx.Err() != nil {
			return nil
		}
		return lifecycle.Overdue{At: time.Now()}
	})
}

// sendWarning records the warning before it sends it, or a crash could make the
// exit that follows look like a success.
func (c *container) sendWarning(self kit.Self) {
	env, log, record := c.env, c.log, c.record
	recorded, attempt := env.Store.Update(record), record.AttemptID()
	self.Go(func(ctx context.Context) any {
		ctx, cancel := context.WithDeadline(ctx, record.Facts.Deadline())
		defer cancel()
		for awaitWrite(ctx, recorded); ctx.Err() == nil; clock.Sleep(ctx, time.Second) {
			err := env.Executor.Signal(ctx, attempt, int(record.Spec.GetWarnSignal().GetSignal()))
			if err == nil {
				return lifecycle.WarningSent{Attempt: attempt.Number}
			}
			log.Warn("could not send the warning signal; will try again", "error", err)
		}
		return nil
	})
}

// awaitWrite is for a signal, which must not wait long for a disk, and is due even if the write fails.
func awaitWrite(ctx context.Context, write store.Pending) {
	select {
	case <-write:
	case <-ctx.Done():
	case <-time.After(2 * time.Second):
	}
}
