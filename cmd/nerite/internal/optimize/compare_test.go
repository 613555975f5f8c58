package optimize

import (
	"math"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/nerite-server/nerite/backend"
)

func TestCompareReportsTheWorstSample(t *testing.T) {
	answer := func(label int64, scores ...float32) []backend.Tensor {
		return []backend.Tensor{backend.NewTensor("scores", []int64{1, 2}, scores), backend.NewTensor("label", []int64{1}, []int64{label})}
	}
	want := [][]backend.Tensor{answer(1, 3, 4), answer(0, 1, 0), answer(0, 0, 0), answer(1, 1, 2)}
	got := [][]backend.Tensor{answer(0, 4, 3), answer(0, 3, 0), answer(0, 0, 0), answer(0, 1, 2)}
	expected := []Difference{{Name: "scores", Largest: new(2.0), Cosine: new(24.0 / 25), Agreement: 0.75}, {Name: "label", Agreement: 0.5}}
	if diff := cmp.Diff(expected, compare(want, got), cmpopts.EquateApprox(0, 1e-9)); diff != "" {
		t.Error(diff)
	}
}

func TestNaNOnOneSideIsAsFarAsCanBe(t *testing.T) {
	nan := math.NaN()
	if largest, cosine := distance([]float64{1, 2}, []float64{1, nan}); largest != math.MaxFloat64 || cosine != -1 {
		t.Errorf("on one side: %v and %v", largest, cosine)
	}
	if largest, cosine := distance([]float64{1, nan, math.Inf(-1)}, []float64{1, nan, math.Inf(-1)}); largest != 0 || cosine != 1 {
		t.Errorf("on both sides: %v and %v", largest, cosine)
	}
}
