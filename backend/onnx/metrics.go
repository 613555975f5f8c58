package onnx

import (
	"errors"
	"strconv"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/nerite-server/nerite/backend"
)

// metrics show what the backend decides.
type metrics struct {
	runs, wait, retries, padding *prometheus.CounterVec
	cost, rows                   *prometheus.GaugeVec

	mu     sync.Mutex // Guards series and their users.
	series map[[2]string]*series
}

// series are the metrics of one model and version. During a reload, the old and the new share them.
type series struct {
	metrics                *metrics
	labels                 [2]string
	users                  int
	wait, retries, padding prometheus.Counter
	cost, rows             prometheus.Gauge
}

func newMetrics() *metrics {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, append([]string{"model", "version"}, labels...))
	}
	gauge := func(name, help string) *prometheus.GaugeVec {
		return prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{"model", "version"})
	}
	return &metrics{
		runs:    counter("nerite_onnx_runs_total", "Runs of ONNX Runtime, by the threads that they were given.", "threads"),
		wait:    counter("nerite_onnx_core_wait_seconds_total", "Time that batches waited for a core."),
		retries: counter("nerite_onnx_batch_retries_total", "Merged batches that failed and were run again in halves."),
		padding: counter("nerite_onnx_padding_bytes_total", "Bytes that were added to inputs so that they could share a batch."),
		cost:    gauge("nerite_onnx_run_cost_seconds", "Time that a batch as large as the latest is expected to take, which decides its threads."),
		rows:    gauge("nerite_onnx_efficient_batch_size", "Rows like the latest from which a larger batch gains little, or 0 until that is learned."),
		series:  map[[2]string]*series{},
	}
}

func (m *metrics) open(spec backend.Spec) *series {
	for _, collector := range []prometheus.Collector{m.runs, m.wait, m.retries, m.padding, m.cost, m.rows} {
		if err := spec.Host.Metrics().Register(collector); err != nil && !errors.As(err, &prometheus.AlreadyRegisteredError{}) {
			spec.Log.Warn("cannot publish a metric of the ONNX backend", zap.Error(err))
		}
	}
	labels := [2]string{strings.ToValidUTF8(spec.Config.Name, "\uFFFD"), strconv.FormatInt(spec.Version, 10)}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.series[labels] == nil {
		m.series[labels] = &series{
			metrics: m, labels: labels,
			wait:    m.wait.WithLabelValues(labels[:]...),
			retries: m.retries.WithLabelValues(labels[:]...),
			padding: m.padding.WithLabelValues(labels[:]...),
			rows:    m.rows.WithLabelValues(labels[:]...),
			cost:    m.cost.WithLabelValues(labels[:]...),
		}
	}
	m.series[labels].users++
	return m.series[labels]
}

func (s *series) runs(threads threading) prometheus.Counter {
	return s.metrics.runs.WithLabelValues(s.labels[0], s.labels[1], string(threads))
}

func (s *series) close() {
	m := s.metrics
	m.mu.Lock()
	defer m.mu.Unlock()
	if s.users--; s.users > 0 {
		return
	}
	delete(m.series, s.labels)
	for _, vector := range []*prometheus.MetricVec{m.runs.MetricVec, m.wait.MetricVec, m.retries.MetricVec, m.padding.MetricVec, m.cost.MetricVec, m.rows.MetricVec} {
		vector.DeletePartialMatch(prometheus.Labels{"model": s.labels[0], "version": s.labels[1]})
	}
}
