package onnx

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/protobuf/encoding/prototext"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/backend/onnx/internal/cores"
	"github.com/nerite-server/nerite/proto/inference"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// library is the one beside a prebuilt test, or else the one that `make runtime` fetches.
func library() string {
	executable, _ := os.Executable()
	beside, _ := filepath.Glob(filepath.Join(filepath.Dir(executable), "libonnxruntime.*"))
	fetched, _ := filepath.Glob("../../bin/libonnxruntime.*")
	return cmp.Or(append(beside, fetched...)...)
}

type host struct {
	backend.Host
	registry *prometheus.Registry
}

func (h host) Metrics() prometheus.Registerer { return h.registry }

// A rig stands in for the repository.
type rig struct {
	testing.TB
	backend  *onnxBackend
	spec     backend.Spec
	logs     *observer.ObservedLogs
	model    *model
	instance backend.Instance
}

// prepare writes a model's files, on a machine of two cores.
func prepare(t testing.TB, file []byte, config string) *rig {
	t.Helper()
	b, err := New(Options{Library: library()})
	if err != nil {
		t.Fatal(err)
	}
	core, logs := observer.New(zap.WarnLevel)
	r := &rig{TB: t, backend: b.(*onnxBackend), logs: logs}
	r.backend.machine = cores.NewMachine(2)
	r.spec = backend.Spec{
		Config: parseConfig(t, config), Version: 1, VersionDir: t.TempDir(), Complete: true,
		Log: zap.New(core), Host: host{registry: prometheus.NewRegistry()},
	}
	r.spec.Config.Name = "m"
	if file != nil {
		r.write(modelFile, file)
	}
	return r
}

func parseConfig(t testing.TB, text string) *inference.ModelConfig {
	t.Helper()
	config := &inference.ModelConfig{}
	if err := prototext.Unmarshal([]byte(text), config); err != nil {
		t.Fatal(err)
	}
	return config
}

func (r *rig) write(name string, content []byte) {
	path := filepath.Join(r.spec.VersionDir, name)
	if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, 0o644)); err != nil {
		r.Fatal(err)
	}
}

func (r *rig) open() error {
	opened, err := r.backend.Open(r.Context(), r.spec)
	if err == nil {
		r.model = opened.(*model)
	}
	return err
}

// start opens the model with one CPU instance, until the test ends.
func (r *rig) start() *rig {
	r.Helper()
	if err := r.open(); err != nil {
		r.Fatal(err)
	}
	r.Cleanup(func() { _ = r.model.Close() })
	r.instance = r.initialize(inference.ModelInstanceGroup_KIND_CPU)
	return r
}

func (r *rig) initialize(kind inference.ModelInstanceGroup_Kind) backend.Instance {
	r.Helper()
	instance, err := r.model.Initialize(r.Context(), backend.InstanceSpec{Kind: kind})
	if err != nil {
		r.Fatal(err)
	}
	r.Cleanup(func() { _ = instance.Finalize(context.Background()) })
	return instance
}

func serve(t testing.TB, file []byte, config string) *rig {
	t.Helper()
	return prepare(t, file, config).start()
}

// A call is a request together with a copy of its answer.
type call struct {
	backend.Request
	results []backend.Tensor
	err     error
	ends    int
}

func (r *rig) call(inputs ...backend.Tensor) *call {
	c := &call{Request: backend.Request{Context: context.Background(), Inputs: inputs}}
	for _, o := range r.model.layout.outputs {
		c.Outputs = append(c.Outputs, o.name)
	}
	c.Sender = backend.SenderFunc(func(response backend.Response) {
		if response.Final {
			c.ends++
		}
		c.err = response.Err
		for _, t := range response.Outputs {
			t.Data, t.Buffer = slices.Clone(t.Data), nil
			c.results = append(c.results, t)
		}
	})
	return c
}

func (r *rig) execute(calls ...*call) { r.Helper(); r.executeOn(r.instance, calls...) }

func (r *rig) executeOn(instance backend.Instance, calls ...*call) {
	r.Helper()
	batch := make([]*backend.Request, len(calls))
	for i, c := range calls {
		batch[i] = &c.Request
	}
	instance.Execute(batch)
	for i, c := range calls {
		if c.ends != 1 {
			r.Errorf("request %d ended %d times", i, c.ends)
		}
	}
}

func (r *rig) infer(inputs ...backend.Tensor) *call {
	r.Helper()
	c := r.call(inputs...)
	r.execute(c)
	return c
}

func (r *rig) expect(c *call, want ...backend.Tensor) {
	r.Helper()
	if c.err != nil || !sameTensors(c.results, want) {
		r.Errorf("got %v, %v\nwant %v", c.results, c.err, want)
	}
}

func sameTensors(a, b []backend.Tensor) bool {
	return slices.EqualFunc(a, b, func(a, b backend.Tensor) bool {
		return a.Name == b.Name && a.Type == b.Type && slices.Equal(a.Shape, b.Shape) && string(a.Data) == string(b.Data)
	})
}

func mentions(t testing.TB, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(got), part) {
			t.Errorf("%q lacks %q", fmt.Sprint(got), part)
		}
	}
}

func (r *rig) warnings() (messages []string) {
	for _, entry := range r.logs.All() {
		messages = append(messages, entry.Message)
	}
	return messages
}

// metric returns the sum of a metric's samples that have all these label values, or -1.
func (r *rig) metric(name string, labels ...string) float64 {
	families, err := r.spec.Host.(host).registry.Gather()
	if err != nil {
		r.Fatal(err)
	}
	sum := -1.0
	for _, family := range families {
		for _, m := range family.Metric {
			missing := slices.Clone(labels)
			for _, label := range m.Label {
				missing = slices.DeleteFunc(missing, func(value string) bool { return value == label.GetValue() })
			}
			if family.GetName() == name && len(missing) == 0 {
				sum = max(sum, 0) + m.GetCounter().GetValue() + m.GetGauge().GetValue()
			}
		}
	}
	return sum
}

func shape(dims ...int64) []int64 { return dims }

func tensor[T backend.Element](name string, shape []int64, values ...T) backend.Tensor {
	return backend.NewTensor(name, shape, values)
}
