//go:build gpu

package onnx

import (
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nerite-server/nerite/backend"
	g "github.com/nerite-server/nerite/backend/onnx/internal/onnxtest"
	"github.com/nerite-server/nerite/proto/inference"
)

const gpuWidth, gpuBatch = 1024, 64

// TestGPU is `make test-gpu`. It needs only itself and the ONNX Runtime libraries beside it.
func TestGPU(t *testing.T) {
	file := g.Layers(8, gpuWidth)
	reference := serve(t, file, "max_batch_size: 64")
	if _, err := reference.model.GPUs(); err != nil {
		t.Fatalf("no usable GPU: %v", err)
	}
	// ONNX Runtime refuses this config unless the CUDA provider takes every operator.
	strict := "max_batch_size: 64 " + parameter("session.disable_cpu_ep_fallback", "1") + `optimization { execution_accelerators {
		gpu_execution_accelerator { name: "cuda" parameters { key: "use_tf32" value: "0" } } } }`
	cuda := prepare(t, file, strict)
	if err := cuda.open(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cuda.model.Close() })
	if _, err := cuda.model.Initialize(t.Context(), backend.InstanceSpec{Kind: inference.ModelInstanceGroup_KIND_CPU}); err == nil {
		t.Fatal("the CPU accepts the config that should prove that CUDA ran")
	}
	cuda.instance = cuda.initialize(inference.ModelInstanceGroup_KIND_GPU)

	calls := gpuCalls(cuda)
	cuda.execute(calls...)
	if got := cuda.metric("nerite_onnx_runs_total", "gpu"); got != 1 {
		t.Errorf("%d requests took %v runs on the GPU, want 1", len(calls), got)
	}
	if gap := largestGap(t, calls[0], calls[1]); gap < 0.01 {
		t.Errorf("the answers to different requests are only %g apart", gap)
	}
	for i, c := range calls {
		for side, other := range map[string]*call{"the CPU's": reference.infer(c.Inputs...), "a lone run's": cuda.infer(c.Inputs...)} {
			if gap := largestGap(t, c, other); !(gap <= 1e-4) {
				t.Errorf("answer %d is %g away from %s", i, gap, side)
			}
		}
	}

	batched, single := rate(cuda, inference.ModelInstanceGroup_KIND_GPU, gpuBatch), rate(cuda, inference.ModelInstanceGroup_KIND_GPU, 1)
	t.Logf("requests a second: %.0f with CUDA in batches of %d, %.0f with CUDA one by one, %.0f on two CPU cores in batches",
		batched, gpuBatch, single, rate(reference, inference.ModelInstanceGroup_KIND_CPU, gpuBatch))
}

func gpuCalls(r *rig) []*call {
	calls := make([]*call, gpuBatch)
	for i := range calls {
		values := make([]float32, gpuWidth)
		for j := range values {
			values[j] = float32(math.Sin(float64(i*gpuWidth + j)))
		}
		calls[i] = r.call(backend.NewTensor("x", shape(1, gpuWidth), values))
	}
	return calls
}

func largestGap(t *testing.T, a, b *call) (gap float64) {
	if a.err != nil || b.err != nil {
		t.Fatal(a.err, b.err)
	}
	other := backend.Values[float32](&b.results[0])
	for i, value := range backend.Values[float32](&a.results[0]) {
		gap = max(gap, math.Abs(float64(value-other[i])))
	}
	return gap
}

// rate returns the requests a second that two instances answer.
func rate(r *rig, kind inference.ModelInstanceGroup_Kind, size int) float64 {
	const length = 2 * time.Second
	var answered atomic.Int64
	var wg sync.WaitGroup
	for range 2 {
		instance, batch := r.initialize(kind), make([]*backend.Request, size)
		for i, c := range gpuCalls(r)[:size] {
			batch[i] = &c.Request
			c.Sender = backend.SenderFunc(func(response backend.Response) {
				if answered.Add(1); response.Err != nil {
					r.Error(response.Err)
				}
			})
		}
		wg.Go(func() {
			for start := time.Now(); time.Since(start) < length && !r.Failed(); {
				instance.Execute(batch)
			}
		})
	}
	wg.Wait()
	return float64(answered.Load()) / length.Seconds()
}
