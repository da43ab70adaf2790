package render

import (
	"fmt"
	"slices"

	"github.com/docker/go-units"

	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// A Sample is what a task had used at one time.
type Sample struct {
	Task *berthv1.Task
	Used *berthv1.GetStatsResponse
}

// Stats is the table of `berth stats`. As with Docker, one busy core is 100%.
func Stats(before, now []Sample) string {
	rows := [][]string{{"TASK", "NAME", "CPU", "MEMORY", "LIMIT", "GPUS"}}
	for _, s := range now {
		cpu, limit := none, none
		if at := slices.IndexFunc(before, func(b Sample) bool {
			return b.Task.GetId() == s.Task.GetId() && b.Task.GetAttempt() == s.Task.GetAttempt()
		}); at >= 0 {
			was := before[at].Used
			busy, passed := s.Used.GetCpu().AsDuration()-was.GetCpu().AsDuration(), s.Used.GetTime().AsTime().Sub(was.GetTime().AsTime())
			cpu = fmt.Sprintf("%.1f%%", 100*busy.Seconds()/passed.Seconds())
		}
		if _, bytes := messages.Limits(s.Task.GetSpec()); bytes > 0 {
			limit = units.BytesSize(float64(bytes))
		}
		rows = append(rows, []string{s.Task.GetId(), s.Task.GetName(), cpu, units.BytesSize(float64(s.Used.GetMemoryBytes())), limit, TaskGPUs(s.Task)})
	}
	return table(rows)
}
