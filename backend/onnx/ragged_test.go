package onnx

import (
	"testing"

	g "github.com/nerite-server/nerite/backend/onnx/internal/onnxtest"
)

const raggedInput = `max_batch_size: 8 input { name: "x" data_type: TYPE_FP32 dims: -1 allow_ragged_batch: true } `

const scatteredOutput = `output { name: "y" data_type: TYPE_FP32 dims: -1 } batch_output { target_name: "y" source_input: "x" } `

func TestRaggedRequestsShareOneRun(t *testing.T) {
	r := serve(t, g.Model(g.Input("x FP32 [total]"), g.Input("ends FP32 [n]"), g.Output("y FP32 [total]"), g.Output("end FP32 [n]"),
		g.Node("y = Neg x"), g.Node("end = Identity ends")),
		raggedInput+scatteredOutput+`output { name: "end" data_type: TYPE_FP32 dims: 1 reshape {} }
		batch_input { kind: BATCH_ACCUMULATED_ELEMENT_COUNT target_name: "ends" data_type: TYPE_FP32 source_input: "x" }`)
	calls := []*call{r.call(tensor("x", shape(1, 3), float32(1), 2, 3)), r.call(tensor[float32]("x", shape(1, 0))), r.call(tensor("x", shape(1, 1), float32(4)))}
	r.execute(calls...)
	r.expect(calls[0], tensor("y", shape(1, 3), float32(-1), -2, -3), tensor("end", shape(1), float32(3)))
	r.expect(calls[1], tensor[float32]("y", shape(1, 0)), tensor("end", shape(1), float32(3)))
	r.expect(calls[2], tensor("y", shape(1, 1), float32(-4)), tensor("end", shape(1), float32(4)))
	if got := r.metric("nerite_onnx_runs_total"); got != 1 {
		t.Errorf("%v runs, want 1", got)
	}
}

func TestScatteredOutputOfAnotherSizeIsAnError(t *testing.T) {
	r := serve(t, g.Model(g.Input("x FP32 [n]"), g.Output("y FP32 [m]"), g.Node("y = Concat x x", g.Int("axis", 0))), raggedInput+scatteredOutput)
	calls := []*call{r.call(tensor("x", shape(1, 2), float32(1), 2)), r.call(tensor("x", shape(1, 1), float32(3)))}
	r.execute(calls...)
	mentions(t, calls[0].err, "output 'y' has 4 elements", "[1, 2]", "'x'")
	mentions(t, calls[1].err, "output 'y' has 2 elements", "[1, 1]")
}
