//go:build gpu

package gpucheck

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/addon"
	pb "github.com/nerite-server/nerite/proto/inference"
)

// inKit returns the path of a file that lies beside this program.
func inKit(name string) string { return filepath.Join(addon.Home(), name) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type model struct {
	file   []byte
	config string
}

// repository writes the models into a folder, and returns that.
func repository(t *testing.T, models map[string]model) string {
	t.Helper()
	root := t.TempDir()
	for name, m := range models {
		dir := filepath.Join(root, name)
		if err := cmp.Or(os.MkdirAll(dir+"/1", 0o755), os.WriteFile(dir+"/1/model.onnx", m.file, 0o644),
			os.WriteFile(dir+"/config.pbtxt", []byte("backend: \"onnxruntime\"\n"+m.config), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

// A server is the real program, started with --device=cuda.
type server struct {
	*testing.T
	pb.GRPCInferenceServiceClient
	addresses struct{ HTTP, GRPC, Metrics string }
	logFile   string
	exited    chan struct{}
}

// launch returns once the server is up or has exited.
func launch(t *testing.T, models map[string]model, flags ...string) (s *server, up bool) {
	t.Helper()
	dir := t.TempDir()
	s = &server{T: t, logFile: dir + "/log", exited: make(chan struct{})}
	log := must(os.Create(s.logFile))
	defer log.Close()
	command := exec.Command(inKit("nerite"), append(flags, "--model-repository="+repository(t, models), "--device=cuda",
		"--http-port=0", "--grpc-port=0", "--metrics-port=0", "--address-file="+dir+"/addresses")...)
	command.Stdout, command.Stderr = log, log
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		defer close(s.exited)
		_ = command.Wait()
	}()
	t.Cleanup(func() {
		_ = command.Process.Signal(os.Interrupt)
		select {
		case <-s.exited:
		case <-time.After(time.Minute):
			t.Error("the server does not stop")
			_ = command.Process.Kill()
		}
		if t.Failed() {
			t.Logf("the server's log:\n%s", s.log())
		}
	})
	s.eventually("the server starts or exits", func() bool {
		select {
		case <-s.exited:
			return true
		default:
			text, _ := os.ReadFile(dir + "/addresses")
			up = json.Unmarshal(text, &s.addresses) == nil
			return up
		}
	})
	return s, up
}

func serve(t *testing.T, models map[string]model, flags ...string) *server {
	t.Helper()
	s, up := launch(t, models, flags...)
	if !up {
		t.Fatal("the server did not start")
	}
	s.GRPCInferenceServiceClient = s.connect()
	return s
}

// refusal returns the log of a server that must not start.
func refusal(t *testing.T, models map[string]model) string {
	t.Helper()
	s, up := launch(t, models)
	if up {
		t.Fatal("the server started")
	}
	return s.log()
}

func (s *server) connect() pb.GRPCInferenceServiceClient {
	connection := must(grpc.NewClient(s.addresses.GRPC, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(1<<30))))
	s.Cleanup(func() { connection.Close() })
	return pb.NewGRPCInferenceServiceClient(connection)
}

func (s *server) eventually(what string, holds func() bool) {
	s.Helper()
	for end := time.Now().Add(3 * time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(end) {
			s.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (s *server) log() string { return string(must(os.ReadFile(s.logFile))) }

func request(name string, x backend.Tensor) *pb.ModelInferRequest {
	return &pb.ModelInferRequest{
		ModelName: name, RawInputContents: [][]byte{x.Data},
		Inputs: []*pb.ModelInferRequest_InferInputTensor{{Name: x.Name, Datatype: x.Type.String(), Shape: x.Shape}},
	}
}

func (s *server) infer(name string, x backend.Tensor) ([]float32, error) {
	response, err := s.ModelInfer(s.Context(), request(name, x))
	if err != nil {
		return nil, err
	}
	return backend.Values[float32](&backend.Tensor{Type: backend.FP32, Data: response.RawOutputContents[0]}), nil
}

// counts returns how many rows a model has answered, and in how many runs.
func (s *server) counts(name string) (rows, runs uint64) {
	stats := must(s.ModelStatistics(s.Context(), &pb.ModelStatisticsRequest{Name: name})).ModelStats[0]
	return stats.InferenceCount, stats.ExecutionCount
}

func (s *server) http(method, address, path, body string) string {
	response := must(http.DefaultClient.Do(must(http.NewRequestWithContext(s.Context(), method, "http://"+address+path, strings.NewReader(body)))))
	defer response.Body.Close()
	return string(must(io.ReadAll(response.Body)))
}

func (s *server) metrics() string { return s.http(http.MethodGet, s.addresses.Metrics, "/metrics", "") }

func mentions(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func parameter(key, value string) string {
	return fmt.Sprintf("parameters { key: %q value { string_value: %q } }\n", key, value)
}

func onGPU(instances int) string {
	return fmt.Sprintf("instance_group { kind: KIND_GPU gpus: 0 count: %d }\n", instances)
}
