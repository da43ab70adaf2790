// Package notify tells the admin's --notify-command what happens to tasks and GPUs.
package notify

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/node"
	"github.com/berth/berth/actors/internal/present"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/actors/internal/supervisor"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/display"
)

// A Notifier is safe for concurrent use, and none of its methods but Close blocks. A nil one tells nobody.
type Notifier struct {
	node      string
	collectAt func(endedAt time.Time) time.Time
	outbox    *outbox
}

// A happening is an event of a task, with the words that follow the task's name.
type happening struct{ event, words string }

// breaches are all that a summary says of a cause, since a reason is for the owner alone.
var breaches = map[string]string{
	berthv1.BreachMemory: ", out of memory", berthv1.BreachTime: ", at its time limit", berthv1.BreachHealth: ", unhealthy",
}

// Stepped tells of whatever is news in a change of a task's state.
func (n *Notifier) Stepped(record store.Record, before, after lifecycle.State) {
	if n == nil {
		return
	}
	for _, h := range happenings(record.Spec.GetNotify(), before, after) {
		snapshot := &supervisor.Snapshot{Record: record, State: after}
		if after.Final() != nil {
			snapshot = supervisor.Stored(record)
		}
		n.tell(h, snapshot)
	}
}

func happenings(asked []string, before, after lifecycle.State) (all []happening) {
	was, is := before.Attempt, after.Attempt
	if was.Number == is.Number {
		if is.Ran() && !was.Ran() && slices.Contains(asked, berthv1.NoticeStart) {
			all = append(all, happening{berthv1.NoticeStart, "has started"})
		}
		if after.Warning != "" && before.Warning == "" {
			all = append(all, happening{berthv1.NoticeIdle, "is idle: " + after.Warning})
		}
		for _, fault := range is.Faults[min(len(was.Faults), len(is.Faults)):] {
			all = append(all, happening{berthv1.NoticeGpuFault, "had a fault on " + fault.Cause})
		}
	}
	switch outcome := is.Outcome; {
	case outcome == nil || was.Outcome != nil || outcome.State == berthv1.TaskCreated:
	case after.Policy.Member: // Its gang tells.
	case outcome.Preempted && !outcome.NodeFault && is.Ran():
		all = append(all, happening{berthv1.NoticePreempt, "was preempted, and is queued again"})
	case outcome.Restart:
	case outcome.State == berthv1.TaskFailed && (slices.Contains(asked, berthv1.NoticeFail) || slices.Contains(asked, berthv1.NoticeEnd)):
		all = append(all, happening{berthv1.NoticeFail, fmt.Sprint("has failed with exit code ", outcome.Code)})
	case !slices.Contains(asked, berthv1.NoticeEnd):
	case outcome.State == berthv1.TaskKilled:
		all = append(all, happening{berthv1.NoticeEnd, "was killed"})
	default:
		all = append(all, happening{berthv1.NoticeEnd, "has finished"})
	}
	return all
}

func (n *Notifier) tell(h happening, snapshot *supervisor.Snapshot) {
	task := present.Task(messages.Identity{Admin: true}, snapshot, present.Setting{Node: n.node, CollectAt: n.collectAt})
	// Variables and commands hold secrets, and a notice may be posted anywhere.
	task.Spec = present.Outline(task.GetSpec())
	task.Spec.After, task.Spec.Annotations = nil, nil // They can be large.
	for _, g := range task.GetGpus() {
		g.State, g.Reason = "", ""
	}
	summary := fmt.Sprintf("%s/%s %s%s", task.GetUser(), display.Label(task), h.words, breaches[task.GetBreach()])
	if used := display.Used(task); used != "" {
		summary += " (" + used + ")"
	}
	n.post(&berthv1.Notice{Event: h.event, Summary: summary, Task: task})
}

// OutOfUse tells of a GPU that a fault has taken out of use, whether or not a task holds it.
func (n *Notifier) OutOfUse(g gpu.GPU, cause string) {
	if n == nil {
		return
	}
	n.post(&berthv1.Notice{
		Event: berthv1.NoticeGpuFault, Summary: fmt.Sprintf("GPU %d is out of use: %s", g.Index, cause),
		Gpu: &berthv1.Gpu{
			Uuid: g.UUID, Index: int32(g.Index), Minor: int32(g.Minor), Model: g.Model, MigProfile: g.MIGProfile, Node: n.node,
			State: berthv1.GpuUnhealthy, Reason: present.Text(cause),
		},
	})
}

func (n *Notifier) post(notice *berthv1.Notice) {
	notice.Time, notice.Node = present.Time(time.Now()), cmp.Or(n.node, node.HostName())
	notice.Summary = strings.Join(strings.Fields(present.Text(notice.GetSummary())), " ")
	n.outbox.post(notice)
}

// Start takes up the notices that the last daemon left. With no program it returns nil.
func Start(own *node.Node, program string, collectAt func(endedAt time.Time) time.Time) (*Notifier, error) {
	if program == "" {
		return nil, nil
	}
	box, err := openOutbox(own.Store, command{program, commandTimeout}.run, own.Log)
	return &Notifier{node: own.Name, collectAt: collectAt, outbox: box}, err
}

// Close leaves what has not been handed over to the next daemon.
func (n *Notifier) Close() {
	if n != nil {
		n.outbox.close()
	}
}
