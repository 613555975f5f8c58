package ort

import (
	"fmt"
	"slices"

	"github.com/nerite-server/nerite/backend"
	g "github.com/nerite-server/nerite/backend/onnx/internal/onnxtest"
)

// Probe runs a small model on prepared providers, with no help from the CPU's own, and checks its
// answer. On a GPU, Conv needs cuDNN and MatMul needs cuBLAS, neither of which starts any earlier.
func Probe(providers ...Provider) error {
	square := func(name string, side int64, values ...float32) backend.Tensor {
		return backend.NewTensor(name, []int64{1, 1, side, side}, values)
	}
	model := g.Model(g.Input("x FP32 [1 1 3 3]"), g.Output("y FP32 [1 1 2 2]"), g.Initializer(square("kernel", 2, 1, 0, 0, -1)),
		g.Node("c = Conv x kernel"), g.Node("r = Relu c"), g.Node("y = MatMul r r"))
	input, want := square("x", 3, 3, 1, 0, 5, 1, 4, 0, 2, 0), []float32{4, 0, 9, 1}

	options := Options{Level: LevelNone, Threads: 1, Providers: providers}
	if len(providers) > 0 {
		options.Entries = map[string]string{"session.disable_cpu_ep_fallback": "1"}
	}
	session, err := NewSessionOf(model, options)
	if err != nil {
		return err
	}
	defer session.Close()
	runner, err := NewRunner(nil)
	if err != nil {
		return err
	}
	defer runner.Close()
	outputs := []backend.Tensor{{Name: "y"}}
	if err := runner.Run(session, []backend.Tensor{input}, outputs); err != nil {
		return err
	}
	defer backend.Release(outputs)
	// Some of cuDNN's algorithms round even small whole numbers.
	got := backend.Values[float32](&outputs[0])
	if !slices.EqualFunc(got, want, func(a, b float32) bool { return a-b < 0.1 && b-a < 0.1 }) {
		return fmt.Errorf("the answer is %v, not %v", got, want)
	}
	return nil
}
