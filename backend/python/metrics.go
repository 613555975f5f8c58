package python

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

type metricKind uint

const (
	counter metricKind = iota
	gauge
	histogram
)

func (k metricKind) String() string {
	return [...]string{"COUNTER", "GAUGE", "HISTOGRAM"}[min(k, histogram)]
}

var (
	metricName = regexp.MustCompile(`^[a-zA-Z_:][a-zA-Z0-9_:]*$`)
	labelName  = regexp.MustCompile(`^[a-zA-Z_][a-zA-Z0-9_]*$`)
	// These prefixes are refused, because one clash with the server's names would fail all of /metrics.
	reservedName = regexp.MustCompile(`^(nerite|go|process|nv_(cache|cpu|energy|gpu|inference|model|pinned))_`)
)

// customMetrics holds the metrics of all Python models. A series lasts while a loaded model uses
// it, so instances share it, and restarts and reloads keep its value.
type customMetrics struct {
	mu       sync.Mutex // Guards every family, series and modelMetrics.
	families map[string]*family
}

type family struct {
	name, help string
	kind       metricKind
	series     map[string]*series
	users      int
}

type series struct {
	family *family
	key    string
	labels map[string]string
	users  int
	value  float64 // For a histogram, the sum.
	bounds []float64
	counts []uint64 // One more than bounds.
}

// Describe sends nothing, which tells Prometheus that the set of metrics can change.
func (c *customMetrics) Describe(chan<- *prometheus.Desc) {}

func (c *customMetrics) Collect(out chan<- prometheus.Metric) {
	var all []prometheus.Metric
	c.mu.Lock()
	for _, f := range c.families {
		for _, s := range f.series {
			if metric, err := s.snapshot(); err == nil {
				all = append(all, metric)
			}
		}
	}
	c.mu.Unlock()
	for _, metric := range all {
		out <- metric
	}
}

func (s *series) snapshot() (prometheus.Metric, error) {
	desc := prometheus.NewDesc(s.family.name, s.family.help, nil, s.labels)
	switch s.family.kind {
	case counter:
		return prometheus.NewConstMetric(desc, prometheus.CounterValue, s.value)
	case gauge:
		return prometheus.NewConstMetric(desc, prometheus.GaugeValue, s.value)
	}
	buckets, total := map[float64]uint64{}, uint64(0)
	for i, bound := range s.bounds {
		total += s.counts[i]
		buckets[bound] = total
	}
	return prometheus.NewConstHistogram(desc, total+s.counts[len(s.bounds)], s.value, buckets)
}

// modelMetrics is what one model uses of the custom metrics. A handle is an index of series.
type modelMetrics struct {
	all      *customMetrics
	families map[string]*family
	handles  map[*series]int
	series   []*series
}

func (c *customMetrics) forModel() *modelMetrics {
	return &modelMetrics{all: c, families: map[string]*family{}, handles: map[*series]int{}}
}

func (m *modelMetrics) declare(name, help string, kind metricKind) error {
	switch {
	case !metricName.MatchString(name):
		return fmt.Errorf("metric name %q must match %s", name, metricName)
	case reservedName.MatchString(name):
		return fmt.Errorf("metric name %q starts with %q, which the server uses", name, reservedName.FindString(name))
	}
	m.all.mu.Lock()
	defer m.all.mu.Unlock()
	f := &family{name: name, kind: kind, series: map[string]*series{}}
	for _, other := range m.all.families {
		if other.name == name && other.kind != kind || other.exports(name) || f.exports(other.name) {
			return fmt.Errorf("metric %q of kind %v clashes with the %v %q of a loaded model", name, kind, other.kind, other.name)
		}
	}
	if existing := m.all.families[name]; existing != nil {
		f = existing
	}
	if m.families[name] == nil {
		f.users++
	}
	f.help, m.families[name], m.all.families[name] = help, f, f
	return nil
}

// exports reports whether the family is a histogram that exports samples of this name.
func (f *family) exports(name string) bool {
	suffix, ok := strings.CutPrefix(name, f.name)
	return ok && f.kind == histogram && (suffix == "_bucket" || suffix == "_count" || suffix == "_sum")
}

// open returns the handle of a series. A histogram whose bounds have changed starts afresh.
func (m *modelMetrics) open(name string, labels map[string]string, bounds []float64) (int, error) {
	m.all.mu.Lock()
	defer m.all.mu.Unlock()
	f := m.families[name]
	if f == nil {
		return 0, fmt.Errorf("there is no metric family %q", name)
	}
	for label := range labels {
		if !labelName.MatchString(label) || strings.HasPrefix(label, "__") || label == "le" && f.kind == histogram {
			return 0, fmt.Errorf("label %q of metric %q is reserved or does not match %s", label, name, labelName)
		}
	}
	for i := 1; i < len(bounds); i++ {
		if bounds[i-1] >= bounds[i] {
			return 0, fmt.Errorf("the buckets %v of metric %q must ascend", bounds, name)
		}
	}
	maps.DeleteFunc(labels, func(_, value string) bool { return value == "" }) // To Prometheus an empty label is an absent one.
	key := fmt.Sprintf("%q", labels)
	s := f.series[key]
	if s == nil {
		s = &series{family: f, key: key, labels: labels}
		f.series[key] = s
	}
	if f.kind == histogram && (s.counts == nil || !slices.Equal(s.bounds, bounds)) {
		s.value, s.bounds, s.counts = 0, bounds, make([]uint64, len(bounds)+1)
	}
	if _, held := m.handles[s]; !held {
		m.handles[s], m.series = len(m.series), append(m.series, s)
		s.users++
	}
	return m.handles[s], nil
}

func (m *modelMetrics) measure(handle uint64, replace bool, value float64) {
	m.all.mu.Lock()
	defer m.all.mu.Unlock()
	if handle >= uint64(len(m.series)) {
		return
	}
	s := m.series[handle]
	if replace {
		s.value = 0
	}
	s.value += value
	if s.family.kind == histogram {
		bucket, _ := slices.BinarySearch(s.bounds, value)
		s.counts[bucket]++
	}
}

func (m *modelMetrics) value(handle uint64) float64 {
	m.all.mu.Lock()
	defer m.all.mu.Unlock()
	if handle >= uint64(len(m.series)) {
		return 0
	}
	return m.series[handle].value
}

func (m *modelMetrics) close() {
	m.all.mu.Lock()
	defer m.all.mu.Unlock()
	for _, s := range m.series {
		if s.users--; s.users == 0 {
			delete(s.family.series, s.key)
		}
	}
	for name, f := range m.families {
		if f.users--; f.users == 0 {
			delete(m.all.families, name)
		}
	}
}
