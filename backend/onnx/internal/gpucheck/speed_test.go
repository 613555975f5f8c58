//go:build gpu

package gpucheck

import (
	"flag"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/backend/onnx/internal/ort"
	"github.com/nerite-server/nerite/internal/gpu"
	pb "github.com/nerite-server/nerite/proto/inference"
)

var (
	batch    = flag.Int("batch", 32, "rows in a batch")
	duration = flag.Duration("duration", 3*time.Second, "length of a round")
	rounds   = flag.Int("rounds", 5, "rounds for each side, after one to warm up")
)

const (
	// instances is how many batches both sides have in flight.
	instances = 2
	target    = 0.9
)

// rate has workers call do until the round ends, and returns the calls a second.
func rate(t *testing.T, workers int, do func(worker int) error) float64 {
	var calls atomic.Int64
	var all sync.WaitGroup
	start := time.Now()
	for worker := range workers {
		all.Go(func() {
			for again := true; again; again = time.Since(start) < *duration {
				if err := do(worker); err != nil {
					t.Error(err)
					return
				}
				calls.Add(1)
			}
		})
	}
	all.Wait()
	if t.Failed() {
		t.FailNow()
	}
	return float64(calls.Load()) / time.Since(start).Seconds()
}

// bare returns a round of ONNX Runtime alone, on full batches in the host's memory.
func bare(t *testing.T, n network) func() float64 {
	if _, _, err := ort.Load("", "python3"); err != nil {
		t.Fatal(err)
	}
	if err := ort.Prepare(ort.CUDA); err != nil {
		t.Fatal(err)
	}
	cuda := ort.Provider{Name: ort.CUDA, Options: map[string]string{"device_id": "0"}}
	session := must(ort.NewSessionOf(n.file(), ort.Options{Threads: 1, Providers: []ort.Provider{cuda}}))
	t.Cleanup(session.Close)
	var runners [instances]*ort.Runner
	for i := range runners {
		runners[i] = must(ort.NewRunner(nil))
		t.Cleanup(runners[i].Close)
	}
	inputs := []backend.Tensor{n.input(*batch, 0)}
	return func() float64 {
		return float64(*batch) * rate(t, instances, func(worker int) error {
			outputs := []backend.Tensor{{Name: "y"}}
			defer backend.Release(outputs)
			return runners[worker].Run(session, inputs, outputs)
		})
	}
}

// served returns a round in which gRPC clients send one row at a time, enough to fill every batch twice.
func served(s *server, n network) func() float64 {
	clients, message := []pb.GRPCInferenceServiceClient{}, request("m", n.input(1, 0))
	for range 8 {
		clients = append(clients, s.connect())
	}
	return func() float64 {
		return rate(s.T, 2*instances**batch, func(worker int) error {
			_, err := clients[worker%len(clients)].ModelInfer(s.Context(), message)
			return err
		})
	}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// TestThroughput measures, and fails only on an error: a missed target is for the reader to weigh.
func TestThroughput(t *testing.T) {
	config := onGPU(instances) + fmt.Sprintf(
		"max_batch_size: %d dynamic_batching { preferred_batch_size: %[1]d max_queue_delay_microseconds: 20000 }", *batch)
	for _, n := range networks {
		t.Run(n.name, func(t *testing.T) {
			s := serve(t, map[string]model{"m": {n.file(), config}})
			bareRound, servedRound := bare(t, n), served(s, n)
			bareRound()
			servedRound()
			var bareRates, servedRates, ratios []float64
			for range max(*rounds, 1) {
				b, s := bareRound(), servedRound()
				bareRates, servedRates, ratios = append(bareRates, b), append(servedRates, s), append(ratios, s/b)
			}
			rows, runs := s.counts("m")
			verdict := map[bool]string{true: "meets", false: "MISSES"}[median(ratios) >= target]
			t.Logf("%s on %s: %.0f rows a second served, in batches of %.1f; %.0f bare, in batches of %d; "+
				"the ratio of %.2f (%.2f to %.2f) %s the target of %.1f", n.name, must(gpu.Devices())[0].Name, median(servedRates),
				float64(rows)/float64(runs), median(bareRates), *batch, median(ratios), slices.Min(ratios), slices.Max(ratios), verdict, target)
		})
	}
}
