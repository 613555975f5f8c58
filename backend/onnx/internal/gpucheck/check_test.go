//go:build gpu

package gpucheck

import (
	"fmt"
	"math"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/nerite-server/nerite/internal/gpu"
	pb "github.com/nerite-server/nerite/proto/inference"
)

// TestMain begins with the doctor's report, which names the card. Without a GPU it is all there is to say.
func TestMain(m *testing.M) {
	doctor := exec.Command(inKit("nerite"), "doctor", "--device=cuda")
	doctor.Stdout, doctor.Stderr = os.Stdout, os.Stderr
	if err := doctor.Run(); err != nil {
		fmt.Println("FAIL: nerite doctor:", err)
		os.Exit(1)
	}
	m.Run()
}

func TestReadmesRequestIsServedFromTheGPU(t *testing.T) {
	s := serve(t, map[string]model{"iris": {must(os.ReadFile(inKit("model.onnx"))), ""}})
	mentions(t, s.http(http.MethodPost, s.addresses.HTTP, "/v2/models/iris/generate", `{"measurements": [5.1, 3.5, 1.4, 0.2]}`), `"setosa"`, "[0.998")
	mentions(t, s.metrics(), `nerite_onnx_runs_total{model="iris",threads="gpu",version="1"} 1`)
}

// gap returns the largest difference between two answers, as a share of the first's largest number.
func gap(a, b []float32) float64 {
	var difference, size float64
	for i := range a {
		difference, size = max(difference, math.Abs(float64(a[i]-b[i]))), max(size, math.Abs(float64(a[i])))
	}
	return difference / size
}

func TestAnswersAreTheCPUsAloneAndInABatch(t *testing.T) {
	const rows, tolerance = 4, 1e-3
	// The runtime refuses this config unless CUDA takes every node. TF32 would round far more than the CPU.
	strict := onGPU(1) + parameter("session.disable_cpu_ep_fallback", "1") + fmt.Sprintf(`max_batch_size: %d
		dynamic_batching { preferred_batch_size: %[1]d max_queue_delay_microseconds: 500000 }
		optimization { execution_accelerators { gpu_execution_accelerator { name: "cuda" parameters { key: "use_tf32" value: "0" } } } }`, rows)
	for _, n := range networks {
		t.Run(n.name, func(t *testing.T) {
			s := serve(t, map[string]model{"gpu": {n.file(), strict}, "cpu": {n.file(), "instance_group { kind: KIND_CPU count: 1 }"}})
			var want [rows][]float32
			for i := range want {
				want[i] = must(s.infer("cpu", n.input(1, uint64(i))))
			}
			if apart := gap(want[0], want[1]); !(apart > 10*tolerance) {
				t.Fatalf("the answers to different requests are only %g apart", apart)
			}
			compare := func(i int) {
				got, err := s.infer("gpu", n.input(1, uint64(i)))
				if err != nil {
					t.Error(err)
				} else if away := gap(want[i], got); !(away <= tolerance) {
					t.Errorf("answer %d is %g away from the CPU's", i, away)
				}
			}
			compare(0)
			var all sync.WaitGroup
			for i := range rows {
				all.Go(func() { compare(i) })
			}
			all.Wait()
			if answered, runs := s.counts("gpu"); runs >= answered {
				t.Errorf("%d requests took %d runs, so none was batched", answered, runs)
			}
		})
	}
}

func TestBrokenCuDNNIsFoundAtStart(t *testing.T) {
	t.Setenv("PYTHONPATH", inKit("broken")+":"+os.Getenv("PYTHONPATH"))
	mentions(t, refusal(t, nil), "a trial of Conv and Relu fails on GPU 0", "install cuda")
}

func TestMissingGPUIsRefused(t *testing.T) {
	devices := must(gpu.Devices())
	config := fmt.Sprintf("instance_group { kind: KIND_GPU gpus: [0, %d] }", len(devices))
	mentions(t, refusal(t, map[string]model{"m": {rowwise("Neg"), config}}), fmt.Sprint("there is no GPU ", len(devices)), devices[0].Name)
}

func TestMemoryLimitIsForEachInstance(t *testing.T) {
	const instances, limit = 12, 32 << 20
	config := onGPU(instances) + "max_batch_size: 1\n" + parameter("gpu_mem_limit", fmt.Sprint(limit)) + parameter("arena_extend_strategy", "1")
	s := serve(t, map[string]model{"m": {rowwise("Neg"), config}})
	// An input and its output take a quarter of the limit, so that five at once would exceed a shared one.
	fitting := noise("x", 1, 0, 1, limit/4/8)
	var all sync.WaitGroup
	for range instances {
		all.Go(func() {
			for range 5 {
				if _, err := s.infer("m", fitting); err != nil {
					t.Error(err)
				}
			}
		})
	}
	all.Wait()
	_, err := s.infer("m", noise("x", 1, 0, 1, limit/4+1))
	mentions(t, fmt.Sprint(err), "Available memory")
	if !must(s.ServerLive(t.Context(), &pb.ServerLiveRequest{})).Live {
		t.Error("a lack of memory was taken for a fatal error")
	}
}

func TestFallbackToTheCPUIsLogged(t *testing.T) {
	s := serve(t, map[string]model{"partly": {rowwise("Neg", "ai.onnx.ml/Normalizer", "Relu"), ""}})
	if !regexp.MustCompile(`fell back.*partly`).MatchString(s.log()) {
		t.Error("the log does not tell")
	}
}

func TestOnlyVisibleGPUsAreMeasured(t *testing.T) {
	last := fmt.Sprint(must(gpu.Count()) - 1)
	if visible := strings.Split(os.Getenv("CUDA_VISIBLE_DEVICES"), ","); visible[0] != "" {
		last = visible[len(visible)-1]
	}
	t.Setenv("CUDA_VISIBLE_DEVICES", last)
	metrics := serve(t, nil).metrics()
	mentions(t, metrics, `nerite_gpu_info{device="0"`)
	if n := strings.Count(metrics, "\nnv_gpu_memory_total_bytes{"); n != 1 {
		t.Errorf("%d GPUs are measured, want 1", n)
	}
}

func TestFatalErrorEndsLiveness(t *testing.T) {
	trap := fmt.Sprintf("instance_group { kind: KIND_CPU } model_operations { op_library_filename: %q }", inKit("trap.so"))
	s := serve(t, map[string]model{"m": {rowwise("Neg"), onGPU(1)}, "trap": {rowwise("Neg"), trap}}, "--model-control-mode=explicit", "--load-model=m")
	x := noise("x", 1, 0, 1, 4)
	must(s.infer("m", x))
	must(s.RepositoryModelLoad(t.Context(), &pb.RepositoryModelLoadRequest{ModelName: "trap"}))
	_, err := s.infer("m", x)
	mentions(t, fmt.Sprint(err), "GPU 0 has had a fatal error")
	if must(s.ServerLive(t.Context(), &pb.ServerLiveRequest{})).Live {
		t.Fatal("the server is still live")
	}
	s.eventually("the model is not ready", func() bool { return !must(s.ModelReady(t.Context(), &pb.ModelReadyRequest{Name: "m"})).Ready })
}
