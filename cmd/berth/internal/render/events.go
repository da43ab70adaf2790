package render

import (
	"fmt"
	"strings"

	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/display"
)

// Event is one line of `berth events`.
func Event(event *berthv1.WatchEventsResponse) string {
	task := event.GetTask()
	details := []string{"user=" + owner(task.GetUser(), task.GetUid()), "image=" + task.GetSpec().GetImage()}
	if task.GetName() != "" {
		details = append(details, "name="+task.GetName())
	}
	if task.GetArrayId() != "" {
		details = append(details, "array="+task.GetArrayId()+indexes(task))
	}
	if task.GetNode() != "" {
		details = append(details, "node="+task.GetNode())
	}
	if len(task.GetGpus()) > 0 {
		details = append(details, "gpus="+TaskGPUs(task))
	}
	if display.Exited(task) {
		details = append(details, fmt.Sprint("exitCode=", task.GetExitCode()))
	}
	line := fmt.Sprintf("%s %-8s %s (%s) %s",
		Timestamp(event.GetTime().AsTime()), event.GetType(), task.GetId(), strings.Join(details, ", "), Reason(task))
	return Escape(strings.TrimSpace(line)) + "\n"
}
