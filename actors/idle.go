package actors

import (
	"github.com/berth/berth/actors/internal/allocator"
	"github.com/berth/berth/actors/internal/policy"
	"github.com/berth/berth/actors/internal/usage"
	"github.com/berth/berth/messages"
)

// activities says which attempts have no load on any of their GPUs. One with a
// GPU whose load is unknown is never idle.
func activities(survey allocator.Survey, rules policy.Policy) map[messages.AttemptID]usage.Activity {
	all := map[messages.AttemptID]usage.Activity{}
	for _, status := range survey.GPUs {
		load, known := loadOf(survey, status)
		for _, holder := range status.Holders {
			activity, seen := all[holder.Attempt]
			if !seen {
				times := rules.Times(holder.Spec.GetRole())
				activity = usage.Activity{Idle: true, Warn: times.IdleWarn, Stop: times.IdleStop}
			}
			activity.Idle = activity.Idle && known && load == 0
			all[holder.Attempt] = activity
		}
	}
	return all
}

func (g *governance) tellIdle(c *crew, notices []usage.Notice) {
	for _, notice := range notices {
		if notice.Stop {
			g.log.Warn("stopping an idle task", "task", notice.Attempt.Task, "reason", notice.Text)
			c.supervisor.Expire(notice.Attempt, notice.Text)
			continue
		}
		if notice.Text != "" {
			g.log.Warn("a task is idle", "task", notice.Attempt.Task, "warning", notice.Text)
		}
		c.supervisor.Warn(notice.Attempt, notice.Text)
	}
}
