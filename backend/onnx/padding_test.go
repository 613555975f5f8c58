package onnx

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/nerite-server/nerite/backend"
	g "github.com/nerite-server/nerite/backend/onnx/internal/onnxtest"
)

func padConfig(inputs, outputs string) string {
	return fmt.Sprintf(`max_batch_size: 32 dynamic_batching {}
		parameters { key: "pad_inputs" value { string_value: %q } }
		parameters { key: "trim_outputs" value { string_value: %q } }`, inputs, outputs)
}

// attention is one masked layer. Its bias is added to the scores, so padding must make that tiny.
func attention() []byte {
	return g.Model(g.Input("x FP32 [batch length 4]"), g.Input("bias FP32 [batch 1 length]"),
		g.Output("y FP32 [batch length 4]"), g.Output("weights FP32 [batch length length]"), g.Output("sum FP32 [batch 1 4]"),
		g.Node("t = Transpose x", g.Ints("perm", 0, 2, 1)), g.Node("scores = MatMul x t"), g.Node("masked = Add scores bias"),
		g.Node("weights = Softmax masked"), g.Node("y = MatMul weights x"), g.Node("mask = Exp bias"), g.Node("sum = MatMul mask y"))
}

const attentionOutputs = "y, weights, weights axis=2"

func TestPaddedAnswersEqualSingleOnes(t *testing.T) {
	r := serve(t, attention(), padConfig("x value=0.5, bias axis=2 value=-inf", attentionOutputs))
	rapid.Check(t, func(t *rapid.T) {
		var calls []*call
		for range rapid.IntRange(2, 5).Draw(t, "requests") {
			rows, length := rapid.Int64Range(1, 3).Draw(t, "rows"), rapid.Int64Range(1, 9).Draw(t, "length")
			x := rapid.SliceOfN(rapid.Float32Range(-1, 1), int(rows*length*4), int(rows*length*4)).Draw(t, "x")
			calls = append(calls, r.call(tensor("x", shape(rows, length, 4), x...), tensor("bias", shape(rows, 1, length), make([]float32, rows*length)...)))
		}
		before := r.metric("nerite_onnx_runs_total")
		if r.execute(calls...); r.metric("nerite_onnx_runs_total") != before+1 {
			t.Fatal("the requests did not share one run")
		}
		for _, c := range calls {
			want := r.infer(c.Inputs...).results
			if len(want) != 3 || !slices.EqualFunc(c.results, want, func(a, b backend.Tensor) bool {
				return slices.Equal(a.Shape, b.Shape) && slices.EqualFunc(backend.Values[float32](&a), backend.Values[float32](&b),
					func(x, y float32) bool { return math.Abs(float64(x-y)) <= 1e-4 })
			}) {
				t.Fatalf("got %v, %v\nwant %v", c.results, c.err, want)
			}
		}
	})
}

func TestEachTypeIsPaddedWithItsValue(t *testing.T) {
	for _, c := range []struct {
		kind, value string
		want        float32
	}{
		{"BOOL", "true", 1}, {"INT8", "-3", -3}, {"UINT16", "300", 300}, {"INT64", "-100", -100}, {"UINT64", "7", 7},
		{"FP16", "1.5", 1.5}, {"BF16", "-2.5", -2.5}, {"FP32", "0.25", 0.25}, {"FP64", "1e3", 1000},
	} {
		r := serve(t, g.Model(g.Input("x "+c.kind+" [batch length]"), g.Output("y FP32 [batch 1]"), g.Initializer(tensor[int64]("axes", shape(1), 1)),
			g.Node("f = Cast x", g.To(backend.FP32)), g.Node("y = ReduceSum f axes")), padConfig("x value="+c.value, ""))
		kind, _ := backend.ParseDataType(c.kind)
		zeros := func(length int64) *call {
			return r.call(backend.Tensor{Name: "x", Type: kind, Shape: shape(1, length), Data: make([]byte, int(length)*kind.Size())})
		}
		short, long := zeros(1), zeros(4)
		r.execute(short, long)
		r.expect(short, tensor("y", shape(1, 1), 3*c.want))
		r.expect(long, tensor[float32]("y", shape(1, 1), 0))
		if got := r.metric("nerite_onnx_padding_bytes_total"); got != float64(3*kind.Size()) {
			t.Errorf("%s: %v bytes of padding were counted", c.kind, got)
		}
	}
}

func TestOutputOfAnotherLengthIsRunAgainUnpadded(t *testing.T) {
	r := serve(t, g.Model(g.Input("x INT32 [batch length]"), g.Output("y INT32 [batch twice]"), g.Node("y = Concat x x", g.Int("axis", 1))), padConfig("x", "y"))
	a, b := r.call(tensor[int32]("x", shape(1, 1), 1)), r.call(tensor[int32]("x", shape(1, 2), 2, 3))
	r.execute(a, b)
	r.expect(a, tensor[int32]("y", shape(1, 2), 1, 1))
	r.expect(b, tensor[int32]("y", shape(1, 4), 2, 3, 2, 3))
}

func TestPaddingMistakesAreRefusedByName(t *testing.T) {
	for _, c := range [][3]string{
		{"z", attentionOutputs, "'z', which is not an input"},
		{"x, x", attentionOutputs, "'x' twice"},
		{"x,", attentionOutputs, "empty entry"},
		{"x bias", attentionOutputs, `"bias" after 'x'; expected a comma`},
		{"bias", attentionOutputs, "axis 1 is not a -1"},
		{"x axis=0", attentionOutputs, "the batch is axis 0"},
		{"x axis=9", attentionOutputs, "axis 9 is not"},
		{"x value=none", attentionOutputs, `"none"; expected one that FP32 can hold`},
		{"x", "y, weights", `list "weights axis=2"`},
		{"x", "y value=1", `"value=1" after 'y'`},
		{"x", "z", "'z', which is not an output"},
		{"", "y", "nothing is padded"},
	} {
		mentions(t, prepare(t, attention(), padConfig(c[0], c[1])).open(), c[2])
	}
	r := prepare(t, attention(), padConfig("x", attentionOutputs))
	r.spec.Config.GetDynamicBatching().PreserveOrdering = true
	mentions(t, r.start().warnings(), `"pad_inputs" has no effect`)
}

func TestRunsTeachTheCostModel(t *testing.T) {
	r := serve(t, g.Layers(1, 8), "")
	row := func() *call { return r.call(tensor("x", shape(1, 8), make([]float32, 8)...)) }
	if got := r.metric("nerite_onnx_efficient_batch_size"); got != 0 {
		t.Errorf("before any run the size is %v", got)
	}
	for range 10 {
		r.execute(row())
		r.execute(row(), row(), row(), row())
	}
	if got := r.metric("nerite_onnx_efficient_batch_size"); got < 1 {
		t.Errorf("after lone and merged runs the size is %v", got)
	}
}
