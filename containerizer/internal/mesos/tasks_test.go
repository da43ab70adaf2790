package mesos

import (
	"encoding/json"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/berth/berth/messages/berthv1"
)

func taskOf(t *testing.T, fields string) *berthv1.Task {
	t.Helper()
	task := new(berthv1.Task)
	if err := protojson.Unmarshal([]byte("{"+fields+"}"), task); err != nil {
		t.Fatal(err)
	}
	return task
}

func TestAnEndingHasMesossStateAndReason(t *testing.T) {
	const ran = `"startedAt": "2026-01-01T00:00:00Z", `
	for _, c := range []struct {
		fields, state string
		reason        any
		waitStatus    int32
	}{
		{`"state": "pulling"`, "TASK_STAGING", nil, 0},
		{`"state": "queued"`, "TASK_STAGING", nil, 0},
		{`"state": "starting"`, "TASK_STARTING", nil, 0},
		{ran + `"state": "running"`, "TASK_RUNNING", nil, 0},
		{ran + `"state": "stopping"`, "TASK_KILLING", nil, 0},
		{ran + `"state": "finished"`, "TASK_FINISHED", nil, 0},
		{ran + `"state": "failed", "exitCode": 3`, "TASK_FAILED", nil, 768},
		{ran + `"state": "failed", "exitCode": 143`, "TASK_FAILED", nil, 36608},
		{ran + `"state": "failed", "exitCode": 143, "signal": 15`, "TASK_KILLED", nil, 15},
		{ran + `"state": "failed", "signal": 9, "breach": "memory"`, "TASK_FAILED", "REASON_CONTAINER_LIMITATION_MEMORY", 9},
		{ran + `"state": "failed", "signal": 9, "breach": "time"`, "TASK_FAILED", "REASON_MAX_COMPLETION_TIME_REACHED", 9},
		{ran + `"state": "killed", "signal": 15, "breach": "health"`, "TASK_KILLED", "REASON_TASK_HEALTH_CHECK_STATUS_UPDATED", 15},
		{`"state": "killed"`, "TASK_KILLED", "REASON_TASK_KILLED_DURING_LAUNCH", 0},
		{`"state": "failed"`, "TASK_FAILED", "REASON_CONTAINER_LAUNCH_FAILED", 0},
	} {
		task := taskOf(t, c.fields)
		if got := explain(task); got["state"] != c.state || got["reason"] != c.reason || waitStatus(task) != c.waitStatus {
			t.Errorf("%s: got %v and %d", c.fields, got, waitStatus(task))
		}
	}
}

func TestALimitationIsTheLimitAndNotTheRequest(t *testing.T) {
	status := explain(taskOf(t, `"state": "failed", "breach": "memory", "role": "ml", "spec": {"memoryBytes": 67108864, "memoryLimitBytes": 134217728}`))
	got, err := json.Marshal(status["limitation"])
	if want := `{"resources":[{"allocation_info":{"role":"ml"},"name":"mem","scalar":{"value":128},"type":"SCALAR"}]}`; err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func everyKind(t *testing.T) []*berthv1.Task {
	return []*berthv1.Task{
		taskOf(t, `"id": "01", "state": "running", "spec": {"annotations": {"public.mesos.kind": "group"}}`),
		taskOf(t, `"id": "02", "state": "running", "parent": "01", "name": "a_b-12", "spec": {"annotations": {"public.mesos.kind": "task", "public.mesos.task_id": "a:b"}}`),
		taskOf(t, `"id": "03", "state": "running", "parent": "02", "spec": {"annotations": {"public.mesos.kind": "session", "public.mesos.container_id": "look"}}`),
		taskOf(t, `"id": "04", "state": "running", "spec": {"annotations": {"public.mesos.kind": "container", "public.mesos.container_id": "top"}}`),
		taskOf(t, `"id": "05", "state": "queued", "name": "named"`),
		taskOf(t, `"id": "06", "state": "pulling"`),
		taskOf(t, `"id": "07", "state": "failed", "parent": "gone"`),
	}
}

func TestAContainersIDIsItsOwnOrBerths(t *testing.T) {
	tasks := everyKind(t)
	var got []string
	for _, task := range tasks {
		got = append(got, familyOf(tasks).containerID(task).String())
	}
	if want := []string{"01", "01.02", "01.02.look", "top", "05", "06", "gone.07"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestContainersAndGroupsAreNotListedAsTasks(t *testing.T) {
	lists := new(Agent).sortTasks(append(everyKind(t), taskOf(t, `"id": "08", "state": "created"`)))
	for list, want := range map[string][]string{
		"launched_tasks": {"a:b", "01"}, "queued_tasks": {"named", "named"}, "pending_tasks": {"06", "06"}, "completed_tasks": {"07", "07"}, "terminated_tasks": nil,
	} {
		var got []string
		for _, task := range lists[list].([]object) {
			got = append(got, task["task_id"].(object)["value"].(string), task["executor_id"].(object)["value"].(string))
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got the task and executor %q, want %q", list, got, want)
		}
	}
}
