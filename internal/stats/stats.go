// Package stats counts what one version of a model has done, for the statistics endpoint and
// for Prometheus.
package stats

import (
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nerite-server/nerite/proto/inference"
)

// Outcome is how a request ended.
type Outcome int

// The outcomes. All but the first are reasons of nv_inference_request_failure.
const (
	Success Outcome = iota
	Rejected
	Cancelled
	Failed
	Other
	outcomes
)

// The phases of a request, in order.
const (
	queue = iota
	computeInput
	computeInfer
	computeOutput
	phases
)

// trackedResponses bounds response_stats, which has an entry for each position in a stream.
const trackedResponses = 256

// A Sample is one ended request.
type Sample struct {
	Outcome Outcome
	Rows    int
	// BatchRows is set on one request of each batch.
	BatchRows int
	// Times are the bounds of the phases: queued, started, compute start, compute end, ended.
	Times [phases + 1]time.Time
}

type total struct{ count, ns uint64 }

func (t *total) add(d time.Duration) {
	t.count++
	t.ns += uint64(max(d, 0))
}

func (t total) proto() *inference.StatisticDuration {
	return &inference.StatisticDuration{Count: t.count, Ns: t.ns}
}

// Model is safe for concurrent use.
type Model struct {
	mu            sync.Mutex // Guards the fields below.
	last          time.Time
	rows          uint64
	executions    uint64
	ended         [outcomes]total
	phases        [phases]total
	batches       map[int]*[phases]total
	responses     []responseTotals
	latency       histogram
	queued        histogram
	batchSize     histogram
	firstResponse histogram
	tokens        *tokens // Nil until the model has generated text.
}

type responseTotals struct{ success, fail, empty, cancel total }

// New returns empty statistics. Without buckets, the first-response histogram has Triton's.
func New(firstResponseBuckets []float64) *Model {
	if len(firstResponseBuckets) == 0 {
		firstResponseBuckets = []float64{100, 500, 2000, 5000}
	}
	seconds := []float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30}
	return &Model{
		batches: map[int]*[phases]total{},
		latency: newHistogram(seconds), queued: newHistogram(seconds),
		batchSize:     newHistogram([]float64{1, 2, 4, 8, 16, 32, 64, 128, 256}),
		firstResponse: newHistogram(firstResponseBuckets),
	}
}

// Record counts a request.
func (m *Model) Record(s *Sample) {
	whole := s.Times[phases].Sub(s.Times[0])
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ended[s.Outcome].add(whole)
	if s.Outcome != Success {
		return
	}
	m.last = s.Times[phases]
	m.rows += uint64(s.Rows)
	m.latency.observe(whole.Seconds())
	m.queued.observe(s.Times[1].Sub(s.Times[0]).Seconds())
	var batch *[phases]total
	if s.BatchRows > 0 {
		m.executions++
		m.batchSize.observe(float64(s.BatchRows))
		if batch = m.batches[s.BatchRows]; batch == nil {
			batch = new([phases]total)
			m.batches[s.BatchRows] = batch
		}
	}
	for phase := range phases {
		took := s.Times[phase+1].Sub(s.Times[phase])
		if m.phases[phase].add(took); batch != nil {
			batch[phase].add(took)
		}
	}
}

// RecordResponse counts the index-th response to a request of a decoupled model, which came so
// long after the one before it or after the request.
func (m *Model) RecordResponse(index int, outcome Outcome, empty bool, took time.Duration) {
	if index >= trackedResponses {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for len(m.responses) <= index {
		m.responses = append(m.responses, responseTotals{})
	}
	if index == 0 {
		m.firstResponse.observe(took.Seconds() * 1000)
	}
	switch totals := &m.responses[index]; {
	case outcome == Cancelled:
		totals.cancel.add(took)
	case outcome != Success:
		totals.fail.add(took)
	case empty:
		totals.empty.add(took)
	default:
		totals.success.add(took)
	}
}

// Proto returns the statistics without the model's name and version.
func (m *Model) Proto() *inference.ModelStatistics {
	m.mu.Lock()
	defer m.mu.Unlock()
	var failed, none total
	for _, each := range m.ended[Success+1:] {
		failed = total{failed.count + each.count, failed.ns + each.ns}
	}
	result := &inference.ModelStatistics{
		InferenceCount: m.rows, ExecutionCount: m.executions,
		InferenceStats: &inference.InferStatistics{
			Success: m.ended[Success].proto(), Fail: failed.proto(), Queue: m.phases[queue].proto(),
			ComputeInput: m.phases[computeInput].proto(), ComputeInfer: m.phases[computeInfer].proto(),
			ComputeOutput: m.phases[computeOutput].proto(), CacheHit: none.proto(), CacheMiss: none.proto(),
		},
		ResponseStats: map[string]*inference.InferResponseStatistics{},
	}
	if !m.last.IsZero() {
		result.LastInference = uint64(m.last.UnixMilli())
	}
	for _, size := range slices.Sorted(maps.Keys(m.batches)) {
		batch := m.batches[size]
		result.BatchStats = append(result.BatchStats, &inference.InferBatchStatistics{
			BatchSize: uint64(size), ComputeInput: batch[computeInput].proto(),
			ComputeInfer: batch[computeInfer].proto(), ComputeOutput: batch[computeOutput].proto(),
		})
	}
	for index, r := range m.responses {
		computed := total{r.success.count + r.fail.count + r.empty.count, r.success.ns + r.fail.ns + r.empty.ns}
		result.ResponseStats[strconv.Itoa(index)] = &inference.InferResponseStatistics{
			ComputeInfer: computed.proto(), ComputeOutput: total{count: r.success.count}.proto(),
			Success: r.success.proto(), Fail: r.fail.proto(), EmptyResponse: r.empty.proto(), Cancel: r.cancel.proto(),
		}
	}
	return result
}
