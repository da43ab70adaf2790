package telemetry

import (
	"net/http"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/berth/berth/containerizer/internal/view"
	"github.com/berth/berth/isolator"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// maxScrapes is how many are served at once.
const maxScrapes = 4

// The buckets, in seconds. A step takes from a millisecond to a long pull, and a wait up to days.
var (
	stepBuckets = []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 1800}
	waitBuckets = []float64{.01, .1, 1, 10, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 24 * 3600, 72 * 3600}
)

// Cgroups says what a task has used, as an *isolator.Isolator does.
type Cgroups interface {
	Usage(messages.AttemptID) (isolator.Usage, error)
}

// Metrics counts spans as they end, and reads the rest from the node at each scrape.
type Metrics struct {
	registry *prometheus.Registry
	steps    *prometheus.HistogramVec
	waits    prometheus.Histogram
	endings  *prometheus.CounterVec

	snapshots *view.Cache
	cgroups   Cgroups
	latest    atomic.Pointer[view.Snapshot]
}

// NewMetrics returns metrics that belong to no global registry.
func NewMetrics(version string) *Metrics {
	m := &Metrics{registry: prometheus.NewRegistry()}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), readings{m})
	with := promauto.With(m.registry)
	with.NewGauge(prometheus.GaugeOpts{
		Name: "target_info", Help: "Target metadata", ConstLabels: prometheus.Labels{"service_name": "berth", "service_version": version},
	}).Set(1)
	m.steps = with.NewHistogramVec(prometheus.HistogramOpts{
		Name: "berth_step_duration_seconds", Help: "The time of each step of a launch or a destroy.", Buckets: stepBuckets,
	}, []string{"step", "outcome"})
	m.waits = with.NewHistogram(prometheus.HistogramOpts{
		Name: "berth_queue_wait_seconds", Help: "How long attempts waited for their grants.", Buckets: waitBuckets,
	})
	m.endings = with.NewCounterVec(prometheus.CounterOpts{
		Name: "berth_attempts_ended_total", Help: "Attempts that have ended, by their last state.",
	}, []string{"state"})
	// A rate needs a sample from before the first ending, and an alert one from before the first failure.
	for _, step := range []string{"isolate", "prepare-logs", "fork-executor"} {
		m.steps.WithLabelValues(step, "error")
	}
	for _, state := range []string{berthv1.TaskFinished, berthv1.TaskFailed, berthv1.TaskKilled} {
		m.endings.WithLabelValues(state)
	}
	return m
}

// Span counts a step that has ended. It never blocks.
func (m *Metrics) Span(span *berthv1.Span) {
	if span.GetAttributes()["berth.array.size"] != "" || span.GetAttributes()["berth.gang.nodes"] != "" {
		return // An array or a gang makes no attempt. Its tasks do.
	}
	seconds := span.GetEnd().AsTime().Sub(span.GetStart().AsTime()).Seconds()
	outcome := "ok"
	if span.GetError() != "" {
		outcome = "error"
	}
	m.steps.WithLabelValues(span.GetName(), outcome).Observe(seconds)
	if span.GetName() == "allocate" && span.GetError() == "" {
		m.waits.Observe(seconds)
	}
	if state := span.GetAttributes()["berth.task.state"]; state != "" {
		m.endings.WithLabelValues(state).Inc()
	}
}

// Watch names the node to read. It must come before the first scrape.
func (m *Metrics) Watch(node *view.Cache, cgroups Cgroups) {
	m.snapshots, m.cgroups = node, cgroups
}

// Handler serves Prometheus. If the node doesn't answer, the scrape fails rather than show an empty machine.
func (m *Metrics) Handler() http.Handler {
	scrape := promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes, ErrorHandling: promhttp.ContinueOnError})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		now, err := m.snapshots.Get()
		if err != nil {
			http.Error(w, "the node is not answering", http.StatusServiceUnavailable)
			return
		}
		m.latest.Store(now)
		scrape.ServeHTTP(w, r)
	})
}
