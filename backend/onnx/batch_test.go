package onnx

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/nerite-server/nerite/backend"
	g "github.com/nerite-server/nerite/backend/onnx/internal/onnxtest"
)

// lookup fails inside ONNX Runtime for an index outside 0 to 2.
func lookup() []byte {
	return g.Model(g.Input("index INT64 [n m]"), g.Input("text BYTES [n k]"),
		g.Output("value FP32 [n m]"), g.Output("echo BYTES [n k]"), g.Output("sum FP32 [n]"),
		g.Initializer(tensor("table", shape(3), float32(10), 20, 30)), g.Initializer(tensor("axes", shape(1), int64(1))),
		g.Node("value = Gather table index"), g.Node("echo = Identity text"), g.Node("sum = ReduceSum value axes", g.Int("keepdims", 0)))
}

func TestBatchedAnswersEqualSingleOnes(t *testing.T) {
	r := serve(t, lookup(), "max_batch_size: 64")
	request := rapid.Custom(func(t *rapid.T) backend.Request {
		rows := rapid.Int64Range(1, 3).Draw(t, "rows")
		width := rapid.SampledFrom([]int64{2, 2, 2, 2, 2, 1, 0}).Draw(t, "width")
		index := rapid.SampledFrom(append(slices.Repeat([]int64{0, 1, 2}, 10), 7))
		inputs := []backend.Tensor{
			backend.NewTensor("index", shape(rows, width), rapid.SliceOfN(index, int(rows*width), int(rows*width)).Draw(t, "index")),
			backend.NewStrings("text", shape(rows, 2), rapid.SliceOfN(rapid.StringMatching(`[a-zé ]{0,9}`), int(2*rows), int(2*rows)).Draw(t, "text")),
		}
		outputs := rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"value", "echo", "sum"}), 1, 3, rapid.ID).Draw(t, "outputs")
		return backend.Request{Inputs: rapid.Permutation(inputs).Draw(t, "order"), Outputs: outputs}
	})
	var requests, runs float64
	rapid.Check(t, func(t *rapid.T) {
		var together, alone []*call
		for _, drawn := range rapid.SliceOfN(request, 2, 12).Draw(t, "requests") {
			a, b := r.call(drawn.Inputs...), r.call(drawn.Inputs...)
			a.Outputs, b.Outputs = drawn.Outputs, drawn.Outputs
			r.execute(b)
			together, alone = append(together, a), append(alone, b)
		}
		before := r.metric("nerite_onnx_runs_total")
		r.execute(together...)
		requests, runs = requests+float64(len(together)), runs+r.metric("nerite_onnx_runs_total")-before
		for i, c := range together {
			got := slices.DeleteFunc(c.results, func(t backend.Tensor) bool { return !slices.Contains(c.Outputs, t.Name) })
			if !sameTensors(got, alone[i].results) || fmt.Sprint(c.err) != fmt.Sprint(alone[i].err) {
				t.Fatalf("request %d got %v, %v in the batch, but %v, %v alone", i, got, c.err, alone[i].results, alone[i].err)
			}
		}
	})
	if runs >= requests {
		t.Errorf("%v requests took %v runs: nothing was merged", requests, runs)
	}
}

func (r *rig) lookupCall(index int64) *call {
	return r.call(tensor("index", shape(1, 1), index), backend.NewStrings("text", shape(1, 1), []string{"a"}))
}

func TestOnlyTheRequestAtFaultFails(t *testing.T) {
	r := serve(t, lookup(), "max_batch_size: 8")
	calls := []*call{r.lookupCall(0), r.lookupCall(1), r.lookupCall(9), r.lookupCall(2)}
	for _, c := range calls {
		c.Outputs = []string{"value"}
	}
	r.execute(calls...)
	for i, want := range map[int]float32{0: 10, 1: 20, 3: 30} {
		r.expect(calls[i], tensor("value", shape(1, 1), want))
	}
	mentions(t, calls[2].err, "onnx runtime error", "Gather", "9")
	if code := backend.CodeOf(calls[2].err); code != backend.Internal {
		t.Errorf("code %v, want Internal", code)
	}
	if got := r.metric("nerite_onnx_batch_retries_total"); got != 2 {
		t.Errorf("%v retries, want 2", got)
	}
}

func TestBatchIsOneRunAndIsTimed(t *testing.T) {
	r := serve(t, lookup(), "max_batch_size: 8")
	calls := []*call{r.lookupCall(0), r.lookupCall(1), r.lookupCall(2)}
	r.execute(calls...)
	if got := r.metric("nerite_onnx_runs_total", "m", "1"); got != 1 {
		t.Errorf("%v runs, want 1", got)
	}
	for _, c := range calls {
		if c.ComputeStart.IsZero() || !c.ComputeEnd.After(c.ComputeStart) {
			t.Errorf("computed from %v to %v", c.ComputeStart, c.ComputeEnd)
		}
	}
}

func TestCancelledRequestIsLeftOutOfItsBatch(t *testing.T) {
	r := serve(t, lookup(), "max_batch_size: 8")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	gone, waiting := r.lookupCall(9), r.lookupCall(1)
	gone.Context = ctx
	r.execute(gone, waiting)
	if !errors.Is(gone.err, context.Canceled) || waiting.err != nil || r.metric("nerite_onnx_runs_total") != 1 {
		t.Errorf("got %v and %v in %v runs", gone.err, waiting.err, r.metric("nerite_onnx_runs_total"))
	}
}

func TestOutputWithOtherRowsThanTheBatchIsAnError(t *testing.T) {
	r := serve(t, g.Model(g.Input("x FP32 [n]"), g.Output("y FP32 [kept]"), g.Initializer(tensor("zero", nil, float32(0))),
		g.Node("keep = Greater x zero"), g.Node("y = Compress x keep")), "max_batch_size: 4")
	calls := []*call{r.call(tensor("x", shape(2), float32(1), -2)), r.call(tensor("x", shape(2), float32(3), 4))}
	r.execute(calls...)
	mentions(t, calls[0].err, "output 'y' has shape [1]", "batch size is 2", "max_batch_size: 0")
	r.expect(calls[1], tensor("y", shape(2), float32(3), 4))
}

func TestScalarsOfABatchingModelAreNeverShared(t *testing.T) {
	const config = `max_batch_size: 4 input {name: "x" data_type: TYPE_INT32 dims: 1} output {name: "y" data_type: TYPE_INT32 dims: 1}`
	r := serve(t, identity("INT32 []"), config)
	calls := []*call{r.call(tensor("x", shape(1, 1), int32(1))), r.call(tensor("x", shape(1, 1), int32(2))), r.call(tensor("x", shape(2, 1), int32(3), 4))}
	r.execute(calls...)
	r.expect(calls[0], tensor("y", shape(1, 1), int32(1)))
	r.expect(calls[1], tensor("y", shape(1, 1), int32(2)))
	mentions(t, calls[2].err, "input 'x' has shape [2, 1]", "scalar")
}

func TestRequestsToAModelWithoutBatchingRunApart(t *testing.T) {
	r := serve(t, g.Model(g.Input("x FP32 [n]"), g.Output("y FP32 []"), g.Node("y = ReduceSum x", g.Int("keepdims", 0))), "")
	calls := []*call{r.call(tensor("x", shape(2), float32(1), 2)), r.call(tensor("x", shape(2), float32(3), 4))}
	r.execute(calls...)
	r.expect(calls[0], tensor("y", shape(1), float32(3)))
	r.expect(calls[1], tensor("y", shape(1), float32(7)))
}

func TestSequenceStateIsFedAndFetchedButNotListed(t *testing.T) {
	r := serve(t, g.Model(g.Input("x INT32 [n 1]"), g.Input("start INT32 [n 1]"), g.Input("before INT32 [n 1]"),
		g.Output("y INT32 [n 1]"), g.Output("after INT32 [n 1]"), g.Node("after = Add x before"), g.Node("y = Mul after start")),
		`sequence_batching {
			control_input { name: "start" control { int32_false_true: [0, 1] } }
			state { input_name: "before" output_name: "after" data_type: TYPE_INT32 dims: 1 }
		}`)
	if c := r.spec.Config; len(c.Input) != 1 || len(c.Output) != 1 || c.GetDynamicBatching() != nil {
		t.Errorf("completed to %v", c)
	}
	one := func(name string, value int32) backend.Tensor { return tensor(name, shape(1, 1), value) }
	calls := []*call{r.call(one("x", 1), one("start", 1), one("before", 10)), r.call(one("x", 2), one("start", 0), one("before", 20))}
	r.execute(calls...)
	r.expect(calls[0], one("y", 11), one("after", 11))
	r.expect(calls[1], one("y", 0), one("after", 22))
}
