package render

import (
	"time"

	"github.com/berth/berth/messages/berthv1"
)

// Age gives the two largest units.
func Age(d time.Duration) string { return age(d) }

// TaskState is a task's state, with its exit code and attempt.
func TaskState(task *berthv1.Task) string { return taskState(task) }

// TaskGPUs lists the indexes of a task's GPUs.
func TaskGPUs(task *berthv1.Task) string { return taskGPUs(task) }
