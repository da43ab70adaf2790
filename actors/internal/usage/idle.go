package usage

import (
	"fmt"
	"time"

	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/typed"
)

// An Activity is what one sample shows of one attempt.
type Activity struct {
	// Idle is true if each of its GPUs has a reading, and that is no load.
	Idle bool
	// Warn and Stop are how long its role lets it be idle. Zero is for ever.
	Warn, Stop time.Duration
}

// A Notice is a change in what an attempt must be told.
type Notice struct {
	Attempt messages.AttemptID
	// Text is the warning, or the reason to stop. Empty withdraws a warning.
	Text string
	Stop bool
}

// An IdleWatch times how long attempts have been idle. The zero value is ready.
type IdleWatch struct {
	spells map[messages.AttemptID]spell
}

type spell struct {
	since time.Time
	told  Notice
}

// Observe takes a sample of every attempt that holds a GPU.
func (w *IdleWatch) Observe(sample map[messages.AttemptID]Activity, now time.Time) []Notice {
	var notices []Notice
	spells := map[messages.AttemptID]spell{}
	for attempt, activity := range sample {
		s, wasIdle := w.spells[attempt]
		if !wasIdle {
			s.since = now
		}
		var notice Notice
		if activity.Idle {
			notice = activity.verdict(now.Sub(s.since))
			spells[attempt] = spell{s.since, notice}
		}
		if notice != s.told {
			notices = append(notices, Notice{attempt, notice.Text, notice.Stop})
		}
	}
	w.spells = spells
	return notices
}

func (a Activity) verdict(idle time.Duration) Notice {
	switch {
	case a.Stop > 0 && idle >= a.Stop:
		return Notice{Stop: true, Text: fmt.Sprintf("its GPUs sat idle for %s, its role's idle-stop", typed.FormatDuration(a.Stop))}
	case a.Warn == 0 || idle < a.Warn:
		return Notice{}
	}
	warning := fmt.Sprintf("its GPUs have been idle for over %s", typed.FormatDuration(a.Warn))
	if a.Stop > 0 {
		warning += "; it will be stopped at " + typed.FormatDuration(a.Stop)
	}
	return Notice{Text: warning}
}
