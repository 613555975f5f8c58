package onnx

import (
	"slices"
	"testing"

	"github.com/nerite-server/nerite/backend"
	g "github.com/nerite-server/nerite/backend/onnx/internal/onnxtest"
)

// attending gives each token a mix of the others', by weights that the node "seen" has masked or not.
func attending(seen string) []byte {
	return g.Model(append(parseNodes(`e = Gather table input_ids | t = Transpose e; perm [0 2 1] | scores = MatMul e t |
		m = Cast attention_mask; to 9 | mask = Unsqueeze m [1] | seen = `+seen+` | p = Softmax seen |
		tokens = MatMul p e | first = Gather tokens s0; axis 1`),
		g.Input("input_ids INT64 [n s]"), g.Input("attention_mask INT64 [n s]"), g.Output("first FP32 [n 4]"), g.Output("tokens FP32 [n s 4]"),
		g.Initializer(ramp("table", 25, 4)), g.Initializer(tensor("least", nil, float32(-1e30))),
		g.Initializer(tensor("[1]", shape(1), int64(1))), g.Initializer(tensor("s0", nil, int64(0))))...)
}

const masked = "Where mask scores least"

func texts(rows, length, mask int64) []backend.Tensor {
	ids := make([]int64, rows*length)
	for i := range ids {
		ids[i] = int64(1 + i%23)
	}
	return []backend.Tensor{
		tensor("attention_mask", shape(rows, length), slices.Repeat([]int64{mask}, len(ids))...), tensor("input_ids", shape(rows, length), ids...),
	}
}

// runsFor answers the requests as one batch, checks each against its answer alone, and counts the runs.
func (r *rig) runsFor(requests ...[]backend.Tensor) float64 {
	r.Helper()
	var calls []*call
	for _, inputs := range requests {
		calls = append(calls, r.call(inputs...))
	}
	before := r.metric("nerite_onnx_runs_total")
	r.execute(calls...)
	runs := r.metric("nerite_onnx_runs_total") - before
	for i, c := range calls {
		if alone := r.infer(requests[i]...); c.err != nil || !slices.EqualFunc(c.results, alone.results, nearlyEqual) {
			r.Errorf("request %d got %v, %v\nalone %v", i, c.results, c.err, alone.results)
		}
	}
	return runs
}

func TestTextsArePaddedOnlyWhereTheMaskHidesIt(t *testing.T) {
	for _, c := range []struct {
		seen, config string
		runs         float64
	}{{masked, "", 1}, {"Identity scores", "", 3}, {masked, parameter(padInputs, ""), 3}} {
		if got := serve(t, attending(c.seen), c.config).runsFor(texts(1, 2, 1), texts(2, 7, 1), texts(1, 4, 1)); got != c.runs {
			t.Errorf("%+v took %v runs", c, got)
		}
	}
}

func TestTextThatIsAllMaskedIsNeverPadded(t *testing.T) {
	if got := serve(t, attending(masked), "").runsFor(texts(1, 3, 1), texts(1, 3, 0), texts(1, 9, 1)); got != 3 {
		t.Errorf("took %v runs", got)
	}
}

func TestRunsKeepToTheBudgetOfTokens(t *testing.T) {
	r := serve(t, attending(masked), "")
	if got := r.spec.Config.MaxBatchSize; got != encoderBatchSize {
		t.Errorf("max_batch_size is %d", got)
	}
	if got := r.runsFor(texts(30, 4, 1), texts(2, 64, 1), texts(1, 4, 1)); got != 2 {
		t.Errorf("33 rows of 64 took %v runs", got)
	}
	many := texts(2*mostTokens/16+1, 16, 1)
	if got := r.runsFor(many); got != 3 {
		t.Errorf("a large request took %v runs", got)
	}
	whole := prepare(t, attending(masked), "")
	whole.spec.Unbatched = true
	if got, want := r.infer(many...), whole.start().infer(many...); got.err != nil || !slices.EqualFunc(got.results, want.results, nearlyEqual) {
		t.Errorf("in parts the answer differs: %v", got.err)
	}
}
