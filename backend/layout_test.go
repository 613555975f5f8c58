package backend

import (
	"fmt"
	"testing"

	"github.com/nerite-server/nerite/proto/inference"
)

func TestRequestsFitIfTheyDifferOnlyWhereTheLayoutAllows(t *testing.T) {
	config := &inference.ModelConfig{MaxBatchSize: 8, Input: []*inference.ModelInput{{Name: "ragged", AllowRaggedBatch: true}}}
	layout := NewLayout(config, Padding{Axes: map[string]int{"padded": 1}})
	input := func(name string, shape ...int64) Tensor { return Zeros(name, Int32, shape) }
	for name, c := range map[string]struct {
		a, b []Tensor
		want bool
	}{
		"rows":          {[]Tensor{input("x", 1, 2)}, []Tensor{input("x", 3, 2)}, true},
		"order":         {[]Tensor{input("x", 1), input("y", 1, 2)}, []Tensor{input("y", 1, 2), input("x", 1)}, true},
		"ragged":        {[]Tensor{input("ragged", 1, 2)}, []Tensor{input("ragged", 1, 5)}, true},
		"a padded axis": {[]Tensor{input("padded", 1, 2, 4)}, []Tensor{input("padded", 1, 5, 4)}, true},
		"another axis":  {[]Tensor{input("padded", 1, 2, 4)}, []Tensor{input("padded", 1, 2, 5)}, false},
		"no length":     {[]Tensor{input("padded", 1, 2)}, []Tensor{input("padded", 1, 0)}, false},
		"size":          {[]Tensor{input("x", 1, 2)}, []Tensor{input("x", 1, 3)}, false},
		"rank":          {[]Tensor{input("x", 1, 2)}, []Tensor{input("x", 1, 2, 1)}, false},
		"name":          {[]Tensor{input("x", 1)}, []Tensor{input("y", 1)}, false},
		"count":         {[]Tensor{input("x", 1)}, []Tensor{input("x", 1), input("y", 1)}, false},
		"type":          {[]Tensor{input("x", 1)}, []Tensor{Zeros("x", FP32, []int64{1})}, false},
	} {
		if layout.Fits(c.a, c.b) != c.want || layout.Fits(c.b, c.a) != c.want {
			t.Errorf("requests that differ in %s: want %v", name, c.want)
		}
	}
}

func TestBatchInputsDescribeTheRequests(t *testing.T) {
	batch := []*Request{
		{Inputs: []Tensor{{Name: "x", Shape: []int64{1, 3, 1}}}},
		{Inputs: []Tensor{{Name: "x", Shape: []int64{2, 2, 2}}}},
		{Inputs: []Tensor{{Name: "x", Shape: []int64{1, 0, 4}}}},
	}
	for kind, want := range map[inference.BatchInput_Kind]string{
		inference.BatchInput_BATCH_ELEMENT_COUNT:                       "[3] [3 8 0]",
		inference.BatchInput_BATCH_ACCUMULATED_ELEMENT_COUNT:           "[3] [3 11 11]",
		inference.BatchInput_BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO: "[4] [0 3 11 11]",
		inference.BatchInput_BATCH_MAX_ELEMENT_COUNT_AS_SHAPE:          "[8] [0 0 0 0 0 0 0 0]",
		inference.BatchInput_BATCH_ITEM_SHAPE:                          "[4 2] [3 1 2 2 2 2 0 4]",
		inference.BatchInput_BATCH_ITEM_SHAPE_FLATTEN:                  "[8] [3 1 2 2 2 2 0 4]",
	} {
		made := appendBatchInputs(nil, []*inference.BatchInput{
			{Kind: kind, TargetName: []string{"a"}, SourceInput: []string{"x"}, DataType: inference.DataType_TYPE_INT32},
			{Kind: kind, TargetName: []string{"b", "c"}, SourceInput: []string{"x"}, DataType: inference.DataType_TYPE_FP32},
		}, batch)
		integers, floats := fmt.Sprint(made[0].Shape, Values[int32](&made[0])), fmt.Sprint(made[2].Shape, Values[float32](&made[2]))
		if integers != want || floats != want || made[2].Name != "c" {
			t.Errorf("%v gave %s and %s, want %s", kind, integers, floats, want)
		}
	}
}

func TestOnlyRequestsOfOneLengthCanBePadded(t *testing.T) {
	layout := NewLayout(nil, Padding{Axes: map[string]int{"a": 1, "b": 2}})
	for _, c := range []struct {
		a, b []int64
		want int64
	}{{[]int64{1, 5}, []int64{1, 2, 5}, 5}, {[]int64{1, 5}, []int64{1, 5, 2}, 0}, {[]int64{1, 0}, []int64{1, 2, 0}, 0}} {
		inputs := []Tensor{{Name: "other", Shape: []int64{1, 9}}, {Name: "a", Shape: c.a}, {Name: "b", Shape: c.b}}
		if got := layout.Length(inputs); got != c.want {
			t.Errorf("%v and %v have length %d, want %d", c.a, c.b, got, c.want)
		}
	}
}
