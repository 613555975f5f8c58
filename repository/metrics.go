package repository

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/nerite-server/nerite/internal/stats"
)

// collector reads the statistics of the served models at each scrape. It describes nothing in
// advance, because metric_tags give each model labels of its own.
type collector struct{ *Repository }

func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	for _, m := range c.snapshot().models(false) {
		m.collect(out)
		for _, step := range m.steps.loaded() {
			step.collect(out)
		}
	}
}

func (m *Model) collect(out chan<- prometheus.Metric) {
	labels := prometheus.Labels{"model": m.Name, "version": m.VersionName}
	for tag, value := range m.Config.GetMetricTags() {
		labels["_"+tag] = value
	}
	for _, metric := range m.stats.Metrics(labels, stats.Gauges{Pending: m.batcher.Pending(), LoadTime: m.loadTime}) {
		out <- metric
	}
}
