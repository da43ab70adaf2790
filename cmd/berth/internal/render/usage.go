package render

import (
	"encoding/csv"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/berth/berth/messages/berthv1"
)

// Usage is the table of `berth usage`.
func Usage(usage []*berthv1.Usage) string {
	rows := [][]string{{"USER", "ROLE", "GPU-HOURS HELD", "USED", "LOAD"}}
	total := new(berthv1.Usage)
	for _, u := range usage {
		rows = append(rows, usageRow(owner(u.GetUser(), u.GetUid()), u.GetRole(), u))
		total.GpuHoursHeld += u.GetGpuHoursHeld()
		total.GpuHoursUsed += u.GetGpuHoursUsed()
		total.GpuHoursMeasured += u.GetGpuHoursMeasured()
	}
	if len(usage) > 1 {
		rows = append(rows, usageRow("(total)", none, total))
	}
	return table(rows)
}

func usageRow(user, role string, u *berthv1.Usage) []string {
	used, load := none, none
	if u.GetGpuHoursMeasured() > 0 {
		used, load = fmt.Sprintf("%.3f", u.GetGpuHoursUsed()), percent(u.GetGpuHoursUsed()/u.GetGpuHoursMeasured())
	}
	return []string{user, role, fmt.Sprintf("%.3f", u.GetGpuHoursHeld()), used, load}
}

// UsageCSV writes usage for a spreadsheet.
func UsageCSV(w io.Writer, usage []*berthv1.Usage) error {
	hours := func(value float64) string { return strconv.FormatFloat(value, 'f', 6, 64) }
	records := [][]string{{"user", "uid", "role", "gpu_hours_held", "gpu_hours_used", "gpu_hours_measured"}}
	for _, u := range usage {
		records = append(records, []string{
			textCell(u.GetUser()), strconv.FormatUint(uint64(u.GetUid()), 10), textCell(u.GetRole()),
			hours(u.GetGpuHoursHeld()), hours(u.GetGpuHoursUsed()), hours(u.GetGpuHoursMeasured()),
		})
	}
	if err := csv.NewWriter(w).WriteAll(records); err != nil {
		return fmt.Errorf("write CSV: %w", err)
	}
	return nil
}

// textCell keeps a spreadsheet from running a name as a formula. Where lists are
// separated by semicolons, a cell also begins after each of those.
func textCell(text string) string {
	parts := strings.Split(Escape(text), ";")
	for i, part := range parts {
		if strings.IndexAny(strings.TrimLeft(part, ` "`), "=+-@") == 0 {
			parts[i] = "'" + part
		}
	}
	return strings.Join(parts, ";")
}
