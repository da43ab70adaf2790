package cli

import (
	"fmt"
	"math"
	"time"

	"github.com/berth/berth/messages/typed"
)

const (
	momentForms = "how long ago (90m, 7d), a date (2026-01-31) or a time (2026-01-31T14:00)"
	// Seconds since 1970 are taken from 2001 to 2286. Fewer are a duration that lacks its unit.
	firstUnixTime, lastUnixTime = 1e9, 1e10
)

var momentLayouts = []string{
	time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateTime, "2006-01-02 15:04", time.DateOnly,
}

// parseMoment reads the forms of Docker's --since, in now's zone unless they have
// their own. No text gives the zero time.
func parseMoment(flag, text string, now time.Time) (time.Time, error) {
	if text == "" || text == "0" {
		return time.Time{}, nil
	}
	if ago, err := typed.Duration(text); err == nil {
		return now.Add(-ago), nil
	}
	if seconds, err := typed.Number(text); err == nil && seconds >= firstUnixTime && seconds < lastUnixTime {
		return time.UnixMicro(int64(math.Round(seconds * 1e6))), nil
	}
	for _, layout := range momentLayouts {
		if moment, err := time.ParseInLocation(layout, text, now.Location()); err == nil && moment.Year() > 1 {
			return moment, nil
		}
	}
	return time.Time{}, fmt.Errorf("invalid --%s %q: give %s", flag, text, momentForms)
}
