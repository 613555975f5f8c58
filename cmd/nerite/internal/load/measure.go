package load

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nerite-server/nerite/proto/inference"
)

// MaxClients is the most clients that one measurement has.
const MaxClients = 4096

// patience is how long the last answers of a measurement may take.
const patience = time.Minute

// A Point is what one number of clients got. Its times are in milliseconds.
type Point struct {
	Clients int `json:"clients"`
	Answers int `json:"answers"`
	// Rate is answers a second. The percentiles too leave out failed requests.
	Rate float64 `json:"rate"`
	P50  float64 `json:"p50_ms"`
	P90  float64 `json:"p90_ms"`
	P99  float64 `json:"p99_ms"`
	// Errors counts failed requests, and Error is the message of one.
	Errors int    `json:"errors"`
	Error  string `json:"error,omitempty"`
	// Server is nil where the server keeps no statistics.
	Server *ServerTimes `json:"server,omitempty"`
}

// ServerTimes are means from the model's statistics, which count its other callers too.
type ServerTimes struct {
	Queue   float64 `json:"queue_ms"`
	Compute float64 `json:"compute_ms"`
	Batch   float64 `json:"batch_size"`
}

// Measure has each client send the requests in turn, the next as soon as the last is answered. A
// warm-up of a fifth of the duration comes first. It fails if no request is answered.
func (c *Client) Measure(ctx context.Context, requests []Request, clients int, duration time.Duration) (Point, error) {
	calls, err := c.callsOf(requests, clients)
	if err != nil {
		return Point{}, err
	}
	if warm := run(ctx, calls, duration/5); warm.Answers == 0 && ctx.Err() == nil {
		return warm, fmt.Errorf("no request was answered: %s", warm.Error)
	}
	before := c.totals(ctx)
	point := run(ctx, calls, duration)
	if after := c.totals(ctx); before != nil && after != nil && after.runs > before.runs && after.requests > before.requests {
		requests := after.requests - before.requests
		point.Server = &ServerTimes{
			Queue: (after.queue - before.queue) / requests, Compute: (after.compute - before.compute) / requests,
			Batch: (after.rows - before.rows) / (after.runs - before.runs),
		}
	}
	return point, context.Cause(ctx)
}

// callsOf returns each client's calls. Clients share them, except where each needs a sequence id of its own.
func (c *Client) callsOf(requests []Request, clients int) ([][]call, error) {
	calls, sequences := make([][]call, clients), c.settings.GetSequenceBatching()
	for client := range calls {
		if client > 0 && sequences == nil {
			calls[client] = calls[0]
			continue
		}
		for _, r := range requests {
			send, err := c.prepare(asSequence(r, client+1, sequences), c.settings.GetModelTransactionPolicy().GetDecoupled())
			if err != nil {
				return nil, err
			}
			calls[client] = append(calls[client], send)
		}
	}
	return calls, nil
}

// run is timed from its first request to its last answer, so that no batch is cut in two.
func run(ctx context.Context, calls [][]call, duration time.Duration) Point {
	ctx, cancel := context.WithTimeout(ctx, duration+patience)
	defer cancel()
	var (
		mu        sync.Mutex // Guards point and latencies.
		latencies []time.Duration
		clients   sync.WaitGroup
	)
	point, start := Point{Clients: len(calls)}, time.Now()
	for client, own := range calls {
		clients.Go(func() {
			first := client * len(own) / len(calls)
			for turn := first; turn == first || time.Since(start) < duration && ctx.Err() == nil; turn++ {
				sent := time.Now()
				err := own[turn%len(own)](ctx)
				took := time.Since(sent)
				mu.Lock()
				if err != nil {
					point.Errors, point.Error = point.Errors+1, err.Error()
				} else {
					latencies = append(latencies, took)
				}
				mu.Unlock()
			}
		})
	}
	clients.Wait()
	if point.Answers = len(latencies); point.Answers > 0 {
		point.Rate = float64(point.Answers) / time.Since(start).Seconds()
		slices.Sort(latencies)
		percentile := func(p int) float64 { return latencies[point.Answers*p/100].Seconds() * 1000 }
		point.P50, point.P90, point.P99 = percentile(50), percentile(90), percentile(99)
	}
	return point
}

// totals are a model's statistics since it was loaded, with the times in milliseconds.
type totals struct{ requests, rows, runs, queue, compute float64 }

func (c *Client) totals(ctx context.Context) *totals {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	statistics, err := c.statistics(ctx)
	if err != nil {
		return nil
	}
	ms := func(d *inference.StatisticDuration) float64 { return float64(d.GetNs()) / 1e6 }
	var t totals
	for _, model := range statistics.GetModelStats() {
		times := model.GetInferenceStats()
		t.requests += float64(times.GetSuccess().GetCount())
		t.rows += float64(model.GetInferenceCount())
		t.runs += float64(model.GetExecutionCount())
		t.queue += ms(times.GetQueue())
		t.compute += ms(times.GetComputeInput()) + ms(times.GetComputeInfer()) + ms(times.GetComputeOutput())
	}
	return &t
}
