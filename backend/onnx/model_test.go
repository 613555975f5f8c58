package onnx

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nerite-server/nerite/backend"
	g "github.com/nerite-server/nerite/backend/onnx/internal/onnxtest"
	"github.com/nerite-server/nerite/backend/onnx/internal/ort"
	"github.com/nerite-server/nerite/internal/gpu"
	"github.com/nerite-server/nerite/proto/inference"
)

func parameter(key, value string) string {
	return fmt.Sprintf("parameters { key: %q value { string_value: %q } } ", key, value)
}

func ones(rows, width int64) backend.Tensor {
	return backend.NewTensor("x", shape(rows, width), slices.Repeat([]float32{1}, int(rows*width)))
}

func TestTritonsParametersReachTheSession(t *testing.T) {
	r := serve(t, identity("FP32 [n 1]"), `optimization { graph { level: -1 } }`+
		parameter("intra_op_thread_count", " 3")+parameter("inter_op_thread_count", "2")+parameter("execution_mode", "1")+
		parameter("enable_mem_arena", "False")+parameter("enable_mem_pattern", "0")+parameter(arenaShrinkage, "cpu:0")+
		parameter("session.use_device_allocator_for_initializers", "1")+parameter("session.force_spinning_stop", "0"))
	want := ort.Options{Level: ort.LevelBasic, Threads: 3, BranchThreads: 2, NoArena: true, NoPattern: true,
		Entries: map[string]string{"session.use_device_allocator_for_initializers": "1", "session.force_spinning_stop": "0"}}
	if got := r.model.sessionOptions(fixedThreads, cpu); !reflect.DeepEqual(got, want) || len(r.warnings()) > 0 {
		t.Errorf("got %+v with warnings %v\nwant %+v", got, r.warnings(), want)
	}
	r.expect(r.infer(ones(1, 1)), asY(ones(1, 1)))
	if r.metric("nerite_onnx_runs_total", "fixed") != 1 || r.model.DefaultInstances() != 1 {
		t.Errorf("the user's threads did not win: %d instances", r.model.DefaultInstances())
	}
}

func TestConfigForAGPUGivesTritonsCUDAOptionsAndAlsoRunsOnTheCPU(t *testing.T) {
	r := serve(t, identity("FP32 [n 1]"), `optimization { cuda { graphs: true } execution_accelerators {
			gpu_execution_accelerator { name: "tensorrt" parameters { key: "precision_mode" value: "FP16" } }
			gpu_execution_accelerator { name: "cuda" parameters [{ key: "use_tf32" value: "0" }, { key: "enable_cuda_graph" value: "1" }] }
			cpu_execution_accelerator { name: "openvino" } } }`+
		parameter("cudnn_conv_algo_search", "1")+parameter("gpu_mem_limit", "4294967200")+parameter("arena_extend_strategy", "1")+
		parameter("do_copy_in_default_stream", "true")+parameter(arenaShrinkage, "cpu:0;gpu:1")+parameter("owner", "search"))
	want := map[string]string{"device_id": "1", "use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC", "gpu_mem_limit": "4294967200",
		"arena_extend_strategy": "kSameAsRequested", "do_copy_in_default_stream": "1"}
	// This runtime has no TensorRT.
	if got := r.model.sessionOptions(onGPU, 1).Providers; len(got) != 1 || got[0].Name != ort.CUDA || !maps.Equal(got[0].Options, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
	if got := r.model.runEntries(1)[arenaShrinkage]; got != "cpu:0;gpu:1" {
		t.Errorf("shrinks %q", got)
	}
	mentions(t, r.warnings(), "optimization.cuda", "tensorrt", "openvino", "enable_cuda_graph", `"owner"`)
	r.expect(r.infer(ones(1, 1)), asY(ones(1, 1)))
}

func TestNoGPUComesWithItsCause(t *testing.T) {
	r := serve(t, identity("FP32 [1]"), "")
	if _, err := gpu.Count(); err == nil {
		t.Skip("this machine has a GPU")
	}
	count, err := r.model.GPUs()
	mentions(t, fmt.Sprint(count, " GPUs: ", err), "0 GPUs", "NVIDIA driver")
	_, err = r.model.Initialize(t.Context(), backend.InstanceSpec{Kind: inference.ModelInstanceGroup_KIND_GPU})
	mentions(t, err, "no CUDA provider", "onnxruntime-gpu")
}

func TestOperatorLibrariesAreRegistered(t *testing.T) {
	dir := t.TempDir()
	source, library, trace := filepath.Join(dir, "ops.c"), filepath.Join(dir, "ops.so"), filepath.Join(dir, "registered")
	code := fmt.Sprintf("#include <stdio.h>\nvoid *RegisterCustomOps(void *options, void *api) { fclose(fopen(%q, \"w\")); return 0; }", trace)
	if err := os.WriteFile(source, []byte(code), 0o644); err != nil {
		t.Fatal(err)
	}
	r := prepare(t, identity("FP32 [1]"), fmt.Sprintf("model_operations { op_library_filename: %q }", library))
	if err := r.open(); err != nil {
		t.Fatal(err)
	}
	_, err := r.model.Initialize(t.Context(), backend.InstanceSpec{})
	mentions(t, errors.Join(err, r.model.Close()), "op_library_filename", library)
	if output, err := exec.Command("cc", "-shared", "-fPIC", "-o", library, source).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	r.start()
	if _, err := os.Stat(trace); err != nil {
		t.Error(err)
	}
}

func TestSessionsSuitTheModelAndTheMachine(t *testing.T) {
	for _, c := range []struct {
		threads, cores int
		bytes          int64
		room           bool
		want           string
	}{
		{0, 8, smallModel, false, "[one all] 0"},
		{0, 8, secondSessionLimit, true, "[all one] 0"},
		{0, 8, secondSessionLimit, false, "[all] 1"},
		{0, 8, secondSessionLimit + 1, true, "[all] 1"},
		{0, 1, 1, true, "[one] 1"},
		{3, 8, 1, true, "[fixed] 3"},
	} {
		if got := fmt.Sprint(chooseSessions(c.threads, c.cores, c.bytes, c.room)); got != c.want {
			t.Errorf("%+v gave %s", c, got)
		}
	}
}

func TestInstancesShareSessionsAndAgreeUnderLoad(t *testing.T) {
	r := serve(t, g.Layers(8, 256), "max_batch_size: 64")
	want := backend.Values[float32](&r.infer(ones(64, 256)).results[0])
	var wg sync.WaitGroup
	for range 4 {
		other := r.initialize(inference.ModelInstanceGroup_KIND_CPU)
		if other.(*instance).device != r.instance.(*instance).device {
			t.Error("an instance has a session of its own")
		}
		wg.Go(func() {
			for range 20 {
				c := r.call(ones(64, 256))
				r.executeOn(other, c)
				if c.err != nil || !slices.EqualFunc(backend.Values[float32](&c.results[0]), want, func(a, b float32) bool { return math.Abs(float64(a-b)) < 1e-5 }) {
					t.Errorf("another answer under load: %v", c.err)
				}
			}
		})
	}
	wg.Wait()
	if got := r.metric("nerite_onnx_runs_total"); got != 81 {
		t.Errorf("%v runs, want 81", got)
	}
}

func TestMetricsSurviveAReloadAndGoWithTheModel(t *testing.T) {
	r := prepare(t, identity("FP32 [n 1]"), "")
	var models []*model
	for range 2 {
		if err := r.open(); err != nil {
			t.Fatal(err)
		}
		models, r.instance = append(models, r.model), r.initialize(inference.ModelInstanceGroup_KIND_CPU)
		r.infer(ones(1, 1))
	}
	for i, want := range []float64{2, -1} {
		if err := models[i].Close(); err != nil || r.metric("nerite_onnx_runs_total") != want {
			t.Errorf("after close %d: %v runs, %v; want %v", i, r.metric("nerite_onnx_runs_total"), err, want)
		}
	}
}

// counter loops as many times as its input says.
func counter() []byte {
	body := g.Field(6, g.Field(2, g.Part("body")), g.Input("i INT64 []"), g.Input("go BOOL []"), g.Input("last INT64 []"),
		g.Node("again = Identity go"), g.Node("next = Identity i"), g.Output("again BOOL []"), g.Output("next INT64 []"))
	return g.Model(g.Input("x INT64 []"), g.Output("y INT64 []"), g.Initializer(tensor("yes", nil, true)),
		g.Node("y = Loop x yes x", g.Field(5, g.Field(1, g.Part("body")), body, g.Number(20, 5))))
}

// endless starts a run that only an interruption ends, and returns once the instance is in it.
func (r *rig) endless(ctx context.Context, on backend.Instance) (wait func() error) {
	c := r.call(tensor("x", shape(1), int64(math.MaxInt64)))
	c.Context = ctx
	var wg sync.WaitGroup
	wg.Go(func() { r.executeOn(on, c) })
	for running := &on.(*instance).running; running.TryLock(); time.Sleep(time.Millisecond) {
		running.Unlock()
	}
	time.Sleep(10 * time.Millisecond)
	return func() error { wg.Wait(); return c.err }
}

// expectInterruption cancels an endless run, after which the instance must answer again.
func (r *rig) expectInterruption(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	wait := r.endless(ctx, r.instance)
	cancel()
	if err := wait(); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	r.expect(r.infer(tensor("x", shape(1), int64(3))), tensor("y", shape(1), int64(2)))
}

func TestRunStopsWhenItsCallerLeaves(t *testing.T) {
	serve(t, counter(), "").expectInterruption(t)
}

func TestLongRunAfterManyQuickOnesStopsWhenItsCallerLeaves(t *testing.T) {
	r := serve(t, counter(), "")
	for range 2 {
		for runs := 0; runs < 100 || !r.instance.(*instance).turn.Light(); runs++ {
			r.infer(tensor("x", shape(1), int64(1)))
		}
		r.expectInterruption(t)
	}
}

func TestLongRunIsAnsweredAndInterrupted(t *testing.T) {
	r := serve(t, counter(), "")
	for range 20 { // The expected cost at most doubles in a run.
		r.expect(r.infer(tensor("x", shape(1), int64(20000))), tensor("y", shape(1), int64(19999)))
	}
	if r.instance.(*instance).turn.Light() {
		t.Fatal("the run counts as light")
	}
	r.expectInterruption(t)
}

func TestClosingDuringARunIsSafe(t *testing.T) {
	r := prepare(t, counter(), "")
	if err := r.open(); err != nil {
		t.Fatal(err)
	}
	instance, err := r.model.Initialize(t.Context(), backend.InstanceSpec{})
	if err != nil {
		t.Fatal(err)
	}
	wait := r.endless(t.Context(), instance)
	// Closing first is what a Finalize that gave up waiting comes to.
	if err := r.model.Close(); err != nil {
		t.Fatal(err)
	}
	time.Sleep(10 * time.Millisecond)
	if err := instance.Finalize(t.Context()); err != nil {
		t.Fatal(err)
	}
	interrupted, late := wait(), r.call(tensor("x", shape(1), int64(3)))
	r.executeOn(instance, late)
	for _, err := range []error{interrupted, late.err} {
		if backend.CodeOf(err) != backend.Unavailable {
			t.Errorf("got %v, want Unavailable", err)
		}
	}
}

func BenchmarkExecute(b *testing.B) {
	for _, size := range []int{1, 16} {
		b.Run(fmt.Sprint(size, " requests"), func(b *testing.B) {
			r := serve(b, g.Layers(1, 16), "max_batch_size: 16")
			batch := make([]*backend.Request, size)
			for i := range batch {
				batch[i] = &r.call(ones(1, 16)).Request
				batch[i].Sender = backend.SenderFunc(func(backend.Response) {})
			}
			b.ReportAllocs()
			for b.Loop() {
				r.instance.Execute(batch)
			}
		})
	}
}
