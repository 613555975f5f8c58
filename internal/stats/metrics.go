package stats

import (
	"maps"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

type histogram struct {
	bounds []float64
	counts []uint64 // The last is past every bound.
	sum    float64
}

func newHistogram(bounds []float64) histogram {
	return histogram{bounds: bounds, counts: make([]uint64, len(bounds)+1)}
}

func (h *histogram) observe(value float64) {
	i, _ := slices.BinarySearch(h.bounds, value)
	h.counts[i]++
	h.sum += value
}

func (h *histogram) metric(name, help string, labels prometheus.Labels) prometheus.Metric {
	buckets, count := map[float64]uint64{}, uint64(0)
	for i, bound := range h.bounds {
		count += h.counts[i]
		buckets[bound] = count
	}
	desc := prometheus.NewDesc(name, help, nil, labels)
	return prometheus.MustNewConstHistogram(desc, count+h.counts[len(h.bounds)], h.sum, buckets)
}

// Gauges are the figures of a model that are not counted here.
type Gauges struct {
	Pending  int
	LoadTime time.Duration
}

// Metrics returns the statistics under Triton's names, and our histograms. The labels must be valid.
func (m *Model) Metrics(labels prometheus.Labels, gauges Gauges) []prometheus.Metric {
	var metrics []prometheus.Metric
	add := func(kind prometheus.ValueType, name, help string, labels prometheus.Labels, value float64) {
		metrics = append(metrics, prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, labels), kind, value))
	}
	counter := func(name, help string, value uint64) {
		add(prometheus.CounterValue, "nv_inference_"+name, help, labels, float64(value))
	}
	add(prometheus.GaugeValue, "nv_inference_pending_request_count", "Requests that wait to be executed.", labels, float64(gauges.Pending))
	add(prometheus.GaugeValue, "nv_model_load_duration_secs", "Seconds that the latest load took.", labels, gauges.LoadTime.Seconds())

	m.mu.Lock()
	defer m.mu.Unlock()
	counter("request_success", "Requests that succeeded.", m.ended[Success].count)
	for outcome, reason := range map[Outcome]string{Rejected: "REJECTED", Cancelled: "CANCELED", Failed: "BACKEND", Other: "OTHER"} {
		labels := maps.Clone(labels)
		labels["reason"] = reason
		add(prometheus.CounterValue, "nv_inference_request_failure", "Requests that failed.", labels, float64(m.ended[outcome].count))
	}
	counter("count", "Rows inferred.", m.rows)
	counter("exec_count", "Batches executed.", m.executions)
	counter("request_duration_us", "Microseconds that successful requests took.", m.ended[Success].ns/1000)
	for phase, name := range [phases]string{"queue", "compute_input", "compute_infer", "compute_output"} {
		counter(name+"_duration_us", "Microseconds that successful requests spent in the phase "+name+".", m.phases[phase].ns/1000)
	}
	metrics = append(metrics,
		m.latency.metric("nerite_request_duration_seconds", "Time from queueing to the final response.", labels),
		m.queued.metric("nerite_queue_duration_seconds", "Time that requests waited to be executed.", labels),
		m.batchSize.metric("nerite_batch_size", "Rows in each executed batch.", labels))
	if len(m.responses) > 0 {
		metrics = append(metrics, m.firstResponse.metric("nv_inference_first_response_histogram_ms",
			"Milliseconds to a decoupled model's first response.", labels))
	}
	return append(metrics, m.tokens.metrics(labels)...)
}
