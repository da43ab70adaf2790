package present

import (
	"maps"
	"testing"

	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/supervisor"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

func TestOthersSeeOnlyPublicAnnotations(t *testing.T) {
	task := &berthv1.Task{Spec: &berthv1.TaskSpec{Annotations: map[string]string{"public.id": "a", "title": "b"}}}
	redact(task, lifecycle.State{})
	if got := task.GetSpec().GetAnnotations(); !maps.Equal(got, map[string]string{"public.id": "a"}) {
		t.Errorf("got %v", got)
	}
}

func TestOthersSeeThatATaskPausesButNotWhy(t *testing.T) {
	task := &berthv1.Task{State: berthv1.TaskQueued, Reason: "restarting after a pause of 4s (/home/ada/secret is missing)"}
	if redact(task, lifecycle.State{Phase: lifecycle.BackingOff}); task.GetReason() != "pausing before its next attempt" {
		t.Errorf("got %q", task.GetReason())
	}
}

func TestAWaitingTaskSaysWhatEachDependencyMustDo(t *testing.T) {
	task := &supervisor.Snapshot{State: lifecycle.State{Phase: lifecycle.Awaiting}}
	task.Record.Spec.TaskSpec = &berthv1.TaskSpec{After: []string{"afterany:ada/tidy", "afterok:data", "afternotok:cc"}}
	task.State.After = []lifecycle.Dependency{"afterany:aaaaaaaaaaaaaaaa", "bbbbbbbbbbbbbbbb", "afternotok:cccccccccccccccc"}
	want := "waiting for data (bbbbbbbbbbbbbbbb) to succeed and for cccccccccccccccc to fail and for ada/tidy (aaaaaaaaaaaaaaaa) to end"
	if got := Task(messages.Identity{}, task, Setting{}).GetReason(); got != want {
		t.Errorf("got %q", got)
	}
}
