package repository_test

import (
	"context"
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing/fstest"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/repository"
)

// scaler is a backend, its model and its instance in one. It multiplies by the config's factor.
type scaler struct{ factor float32 }

func (scaler) Info() backend.Info { return backend.Info{Name: "scaler"} }

func (scaler) Open(_ context.Context, spec backend.Spec) (backend.Model, error) {
	factor, err := strconv.ParseFloat(spec.Config.GetParameters()["factor"].GetStringValue(), 32)
	return scaler{float32(factor)}, err
}

func (s scaler) Initialize(context.Context, backend.InstanceSpec) (backend.Instance, error) {
	return s, nil
}

func (s scaler) Execute(batch []*backend.Request) {
	for _, request := range batch {
		x := request.Input("x")
		var y []float32
		for _, value := range backend.Values[float32](x) {
			y = append(y, s.factor*value)
		}
		request.Reply(backend.NewTensor("y", x.Shape, y))
	}
}

func (scaler) Finalize(context.Context) error { return nil }

func (scaler) Close() error { return nil }

// A program opens a folder of models and infers in its own process, with the validation, batching
// and reloads that the server has. To serve ONNX models as well, add onnx.New to the backends.
func Example() {
	ctx := context.Background()
	models, err := repository.New(repository.Options{
		Sources:  []repository.Source{repository.Folder("testdata/models")},
		Backends: []backend.Backend{scaler{}},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer models.Close(ctx)
	if err := models.Start(ctx); err != nil {
		log.Fatal(err)
	}

	outputs, err := models.Infer(ctx, "double", backend.NewTensor("x", []int64{1, 2}, []float32{1.5, 4}))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(outputs[0].Name, backend.Values[float32](&outputs[0]))
	// Output: y [3 8]
}

// catalogue is a Source that keeps its configs in memory, and writes out those that are asked for.
type catalogue struct {
	configs map[string]string
	cache   string
}

func (catalogue) String() string { return "the catalogue" }

func (c catalogue) List(context.Context) ([]string, error) {
	return slices.Collect(maps.Keys(c.configs)), nil
}

// Fetch leaves a folder that is up to date alone, since any write makes the model reload.
func (c catalogue) Fetch(_ context.Context, name string) (string, error) {
	dir := filepath.Join(c.cache, name)
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	return dir, os.CopyFS(dir, fstest.MapFS{"config.pbtxt": {Data: []byte(c.configs[name])}})
}

// A program supplies its own source of models, and has each loaded at its first request.
func ExampleSource() {
	ctx := context.Background()
	cache, err := os.MkdirTemp("", "catalogue")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(cache)
	source := catalogue{cache: cache, configs: map[string]string{"triple": `
		backend: "scaler"
		parameters { key: "factor" value { string_value: "3" } }
		input { name: "x" data_type: TYPE_FP32 dims: 1 }
		output { name: "y" data_type: TYPE_FP32 dims: 1 }`}}
	models, err := repository.New(repository.Options{
		Sources: []repository.Source{source}, Backends: []backend.Backend{scaler{}}, OnDemand: true,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer models.Close(ctx)
	if err := models.Start(ctx); err != nil {
		log.Fatal(err)
	}

	outputs, err := models.Infer(ctx, "triple", backend.NewTensor("x", []int64{1}, []float32{5}))
	if err != nil {
		log.Fatal(err)
	}
	index, err := models.Index(ctx, true)
	fmt.Println(backend.Values[float32](&outputs[0]), index[0].Name, index[0].State, err)
	// Output: [15] triple READY <nil>
}
