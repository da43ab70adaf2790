package telemetry

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth/berth/containerizer/internal/view"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// Users make tasks and, without a roles file, roles. Only this many get series of their own.
const (
	maxTasks = 500
	maxRoles = 200
)

// readings are the metrics that are read from the latest snapshot at each scrape.
type readings struct{ *Metrics }

// Describe promises no series, since they come and go.
func (readings) Describe(chan<- *prometheus.Desc) {}

func (r readings) Collect(into chan<- prometheus.Metric) {
	s := scrape{into, r.latest.Load()}
	s.observeGPUs()
	s.observeQueue()
	s.observeTasks(r.cgroups)
	s.observeRoles()
}

type scrape struct {
	into chan<- prometheus.Metric
	now  *view.Snapshot
}

// observe takes labels as pairs of a name and a value. As is Prometheus's custom, a counter's name ends in _total.
func (s scrape) observe(name, help string, value float64, labels ...string) {
	kind, named := prometheus.GaugeValue, prometheus.Labels{}
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	for pair := range slices.Chunk(labels, 2) {
		named[pair[0]] = strings.ToValidUTF8(pair[1], "\uFFFD")
	}
	s.into <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, named), kind, value)
}

func (s scrape) observeGPUs() {
	counts := map[string]float64{berthv1.GpuFree: 0, berthv1.GpuAllocated: 0, berthv1.GpuBusy: 0, berthv1.GpuUnhealthy: 0, berthv1.GpuDrained: 0}
	for _, gpu := range s.now.GPUs {
		counts[gpu.GetState()]++
		labels := []string{"gpu", strconv.Itoa(int(gpu.GetIndex())), "uuid", gpu.GetUuid(), "model", gpu.GetModel()}
		if gpu.GetMemoryBytes() > 0 {
			s.observe("berth_gpu_memory_size_bytes", "All of a GPU's memory.", float64(gpu.GetMemoryBytes()), labels...)
		}
		if gpu.MemoryUsedBytes != nil {
			s.observe("berth_gpu_memory_used_bytes", "A GPU's memory that is in use.", float64(gpu.GetMemoryUsedBytes()), labels...)
		}
		if gpu.LoadPercent != nil {
			s.observe("berth_gpu_load_ratio", "The part of the time for which a GPU ran a kernel.", float64(gpu.GetLoadPercent())/100, labels...)
		}
		if gpu.TemperatureCelsius != nil {
			s.observe("berth_gpu_temperature_celsius", "A GPU's temperature.", float64(gpu.GetTemperatureCelsius()), labels...)
		}
		if gpu.PowerWatts != nil {
			s.observe("berth_gpu_power_watts", "What a GPU draws.", float64(gpu.GetPowerWatts()), labels...)
		}
	}
	for state, count := range counts {
		s.observe("berth_gpus", "GPUs and MIG instances, by state.", count, "state", state)
	}
}

func (s scrape) observeQueue() {
	counts := map[string]float64{berthv1.TaskPulling: 0, berthv1.TaskQueued: 0, berthv1.TaskStarting: 0, berthv1.TaskRunning: 0, berthv1.TaskStopping: 0}
	var oldest, depth float64
	for _, task := range s.now.Tasks {
		if task.RunsOthers() {
			continue // its members are counted
		}
		counts[task.GetState()]++
		if task.GetState() == berthv1.TaskQueued && task.GetQueuedAt() != nil {
			oldest = max(oldest, s.now.At.Sub(task.GetQueuedAt().AsTime()).Seconds())
		}
	}
	for _, role := range s.now.Roles {
		if !strings.Contains(role.GetName(), "/") {
			depth += float64(role.GetQueued())
		}
	}
	for state, count := range counts {
		s.observe("berth_tasks", "Tasks that have not ended, by state.", count, "state", state)
	}
	s.observe("berth_queue_depth", "Tasks that wait for a grant.", depth)
	s.observe("berth_queue_oldest_seconds", "The longest that a queued task has waited for its grant.", oldest)
}

func (s scrape) observeTasks(cgroups Cgroups) {
	// A nested task's use is counted in its top-level ancestor's.
	active := slices.DeleteFunc(slices.Clone(s.now.Tasks), func(task *berthv1.Task) bool {
		return !isActive(task) || task.RunsOthers() || task.GetParent() != ""
	})
	slices.SortStableFunc(active, func(a, b *berthv1.Task) int { return len(b.GetGpus()) - len(a.GetGpus()) })
	for _, task := range active[:min(len(active), maxTasks)] {
		labels := []string{"task", task.GetId(), "name", task.GetName(), "user", task.GetUser(), "role", task.GetRole()}
		// It fails for a task that has ended since the snapshot.
		if used, err := cgroups.Usage(messages.AttemptID{Task: messages.TaskID(task.GetId()), Number: int(task.GetAttempt())}); err == nil {
			s.observe("berth_task_cpu_seconds_total", "The processor time of a task's present attempt.", used.CPU.Seconds(), labels...)
			s.observe("berth_task_memory_bytes", "A task's working set.", float64(used.MemoryBytes), labels...)
		}
		share := task.GetSpec().GetGpus().GetShare()
		s.observe("berth_task_gpus", "The GPUs that a task holds, or its share of one.", cmp.Or(share, float64(len(task.GetGpus()))), labels...)
		if share == 0 {
			s.observeHeldGPUs(task, labels)
		}
	}
}

// isActive reports whether a task runs, or holds a GPU on its way up or down.
func isActive(task *berthv1.Task) bool {
	return task.GetState() == berthv1.TaskRunning ||
		slices.ContainsFunc(task.GetGpus(), func(gpu *berthv1.Gpu) bool { return slices.Contains(gpu.GetTasks(), task.GetId()) })
}

func (s scrape) observeHeldGPUs(task *berthv1.Task, labels []string) {
	var load, loads, memory, memories float64
	for _, gpu := range s.now.GPUs {
		if !slices.Contains(gpu.GetTasks(), task.GetId()) {
			continue
		}
		if gpu.LoadPercent != nil {
			load, loads = load+float64(gpu.GetLoadPercent())/100, loads+1
		}
		if gpu.MemoryUsedBytes != nil {
			memory, memories = memory+float64(gpu.GetMemoryUsedBytes()), memories+1
		}
	}
	if loads > 0 {
		s.observe("berth_task_gpu_load_ratio", "The mean load of the GPUs that a task has to itself.", load/loads, labels...)
	}
	if memories > 0 {
		s.observe("berth_task_gpu_memory_used_bytes", "The memory in use on the GPUs that a task has to itself.", memory, labels...)
	}
}

func (s scrape) observeRoles() {
	for _, role := range s.now.Roles[:min(len(s.now.Roles), maxRoles)] {
		name := role.GetName()
		s.observe("berth_role_share_ratio", "A role's dominant share of the node.", role.GetShare(), "role", name)
		s.observe("berth_role_queued", "The queued tasks of a role and its sub-roles.", float64(role.GetQueued()), "role", name)
		for _, resource := range []string{"gpus", "cpus", "mem"} {
			s.observe("berth_role_allocated", "What a role and its sub-roles hold.", role.GetAllocated()[resource], "role", name, "resource", resource)
			if amount, set := role.GetGuarantee()[resource]; set {
				s.observe("berth_role_guarantee", "What a role is guaranteed.", amount, "role", name, "resource", resource)
			}
			if amount, set := role.GetLimit()[resource]; set {
				s.observe("berth_role_limit", "The most that a role may hold.", amount, "role", name, "resource", resource)
			}
		}
	}
}
