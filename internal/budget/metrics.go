package budget

import "github.com/prometheus/client_golang/prometheus"

var (
	limitMetric   = prometheus.NewDesc("nerite_request_memory_limit_bytes", "The memory that requests may hold together.", nil, nil)
	usedMetric    = prometheus.NewDesc("nerite_request_memory_used_bytes", "The memory that requests and their answers hold.", nil, nil)
	waitingMetric = prometheus.NewDesc("nerite_request_memory_waiting_requests", "Requests that wait for memory.", nil, nil)
	refusalMetric = prometheus.NewDesc("nerite_request_memory_refusals_total", "Requests that were refused or cut off for lack of memory.", []string{"cause"}, nil)
)

// Describe implements prometheus.Collector.
func (b *Budget) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(b, out) }

// Collect implements prometheus.Collector.
func (b *Budget) Collect(out chan<- prometheus.Metric) {
	b.mu.Lock()
	waiting := len(b.waiters)
	b.mu.Unlock()
	out <- prometheus.MustNewConstMetric(limitMetric, prometheus.GaugeValue, float64(b.limit))
	out <- prometheus.MustNewConstMetric(usedMetric, prometheus.GaugeValue, float64(b.Used()))
	out <- prometheus.MustNewConstMetric(waitingMetric, prometheus.GaugeValue, float64(waiting))
	for reason, count := range map[string]uint64{"full": b.full.Load(), "too_large": b.tooLarge.Load(), "stalled": b.cuts.Load()} {
		out <- prometheus.MustNewConstMetric(refusalMetric, prometheus.CounterValue, float64(count), reason)
	}
}
