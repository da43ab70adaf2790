package telemetry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/berth/berth/containerizer/internal/view"
	"github.com/berth/berth/isolator"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

type fakeNode struct {
	gpus    []*berthv1.Gpu
	roles   []*berthv1.Role
	tasks   []*berthv1.Task
	failure error
}

func (n fakeNode) GPUs(context.Context, messages.Identity) (*berthv1.ListGpusResponse, error) {
	return &berthv1.ListGpusResponse{Gpus: n.gpus}, n.failure
}

func (n fakeNode) Roles(context.Context) (*berthv1.ListRolesResponse, error) {
	return &berthv1.ListRolesResponse{Roles: n.roles}, nil
}

func (n fakeNode) Tasks(context.Context, messages.Identity, *berthv1.ListTasksRequest) ([]*berthv1.Task, []string, error) {
	return slices.Clone(n.tasks), nil, nil
}

func (fakeNode) Usage(messages.AttemptID) (isolator.Usage, error) {
	return isolator.Usage{CPU: 1500 * time.Millisecond, MemoryBytes: 4096}, nil
}

func scrapeOf(m *Metrics, node fakeNode) *httptest.ResponseRecorder {
	m.Watch(view.NewCache(node), node)
	answer := httptest.NewRecorder()
	m.Handler().ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return answer
}

// Dashboards and alerts depend on these names.
func TestMetricsKeepTheirNamesAndUnits(t *testing.T) {
	m := NewMetrics("test")
	for _, span := range []*berthv1.Span{
		{Name: "allocate"}, {Name: "allocate", Error: "stopped"}, {Name: "destroy", Attributes: map[string]string{"berth.task.state": "killed"}},
	} {
		span.Start, span.End = timestamppb.New(time.Unix(1, 0)), timestamppb.New(time.Unix(3, 0))
		m.Span(span)
	}
	gpus := []*berthv1.Gpu{
		{
			Uuid: "X", Model: "m", State: berthv1.GpuAllocated, Tasks: []string{"a"}, MemoryBytes: 800,
			MemoryUsedBytes: new(uint64(100)), LoadPercent: new(uint32(50)), TemperatureCelsius: new(uint32(60)), PowerWatts: new(uint32(300)),
		},
		{Uuid: "Y", State: berthv1.GpuAllocated, Tasks: []string{"a"}, MemoryUsedBytes: new(uint64(20)), LoadPercent: new(uint32(100))},
	}
	got := scrapeOf(m, fakeNode{
		gpus: gpus,
		roles: []*berthv1.Role{
			{Name: "r", Queued: 1, Share: 0.25, Allocated: map[string]float64{"gpus": 2}, Guarantee: map[string]float64{"gpus": 1}},
			{Name: "r/s", Queued: 1, Limit: map[string]float64{"gpus": 0}},
		},
		tasks: []*berthv1.Task{
			{Id: "a", Name: "n", User: "u", Role: "r", State: berthv1.TaskRunning, Gpus: gpus},
			{Id: "b", State: berthv1.TaskQueued, QueuedAt: timestamppb.New(time.Now().Add(-3000 * time.Second))},
		},
	}).Body.String()

	const gpu, task = `{gpu="0",model="m",uuid="X"}`, `{name="n",role="r",task="a",user="u"}`
	for _, want := range []string{
		`target_info{service_name="berth",service_version="test"} 1`, "# TYPE berth_task_cpu_seconds_total counter", "# TYPE berth_gpus gauge",
		`berth_gpus{state="allocated"} 2`, `berth_gpus{state="unhealthy"} 0`,
		"berth_gpu_load_ratio" + gpu + " 0.5", "berth_gpu_memory_used_bytes" + gpu + " 100", "berth_gpu_memory_size_bytes" + gpu + " 800",
		"berth_gpu_temperature_celsius" + gpu + " 60", "berth_gpu_power_watts" + gpu + " 300",
		`berth_tasks{state="queued"} 1`, "berth_queue_depth 1", "berth_queue_oldest_seconds 30",
		"berth_queue_wait_seconds_count 1", "berth_queue_wait_seconds_sum 2",
		`berth_step_duration_seconds_sum{outcome="error",step="allocate"} 2`, `berth_step_duration_seconds_count{outcome="error",step="isolate"} 0`,
		`berth_attempts_ended_total{state="killed"} 1`, `berth_attempts_ended_total{state="failed"} 0`,
		"berth_task_cpu_seconds_total" + task + " 1.5", "berth_task_memory_bytes" + task + " 4096", "berth_task_gpus" + task + " 2",
		"berth_task_gpu_load_ratio" + task + " 0.75", "berth_task_gpu_memory_used_bytes" + task + " 120",
		`berth_role_allocated{resource="gpus",role="r"} 2`, `berth_role_guarantee{resource="gpus",role="r"} 1`,
		`berth_role_limit{resource="gpus",role="r/s"} 0`, `berth_role_share_ratio{role="r"} 0.25`, `berth_role_queued{role="r/s"} 1`,
	} {
		if !strings.Contains(got, "\n"+want) {
			t.Errorf("no %s", want)
		}
	}
	if t.Failed() {
		t.Log(got)
	}
}

func TestAGangsLaunchIsCountedOnlyAsItsMembers(t *testing.T) {
	m := NewMetrics("test")
	for _, attributes := range []map[string]string{{"berth.gang.nodes": "2"}, {"berth.gang.rank": "0"}, {"berth.gang.rank": "1"}} {
		m.Span(&berthv1.Span{Name: "launch", Attributes: attributes})
	}
	const want = `berth_step_duration_seconds_count{outcome="ok",step="launch"} 2` + "\n"
	if got := scrapeOf(m, fakeNode{}).Body.String(); !strings.Contains(got, want) {
		t.Errorf("no %s in\n%s", want, got)
	}
}

func TestSeriesAreBoundedAndGoWithTheirTasks(t *testing.T) {
	var crowded fakeNode
	for i := range 3 * maxTasks {
		crowded.tasks = append(crowded.tasks, &berthv1.Task{Id: fmt.Sprint(i), State: berthv1.TaskRunning})
		crowded.roles = append(crowded.roles, &berthv1.Role{Name: fmt.Sprint(i)})
	}
	crowded.tasks = slices.Insert(crowded.tasks, 0, &berthv1.Task{Id: "holder", State: berthv1.TaskRunning, Gpus: []*berthv1.Gpu{{}}})
	m := NewMetrics("test")
	got := scrapeOf(m, crowded).Body.String()
	tasks, roles := strings.Count(got, "berth_task_cpu_seconds_total{"), strings.Count(got, "berth_role_queued{")
	if tasks != maxTasks || roles != maxRoles || !strings.Contains(got, `task="holder"`) {
		t.Errorf("%d tasks and %d roles have series; want %d with the GPU's holder, and %d", tasks, roles, maxTasks, maxRoles)
	}
	if got := scrapeOf(m, fakeNode{}).Body.String(); strings.Contains(got, `role="`) {
		t.Errorf("series outlived their tasks and roles:\n%.2000s", got)
	}
}

func TestAScrapeFailsWhileTheNodeDoesNotAnswer(t *testing.T) {
	if answer := scrapeOf(NewMetrics("test"), fakeNode{failure: errors.New("stopped")}); answer.Code != http.StatusServiceUnavailable {
		t.Errorf("got %d", answer.Code)
	}
}
