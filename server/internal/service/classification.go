package service

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/x448/float16"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/budget"
)

const classificationParameter = "classification"

// classify turns scores into the best count classes of each row, as "score:index[:label]".
func classify(permit *budget.Permit, t *backend.Tensor, count uint64, batched bool, labels []string) (backend.Tensor, error) {
	var shape []int64
	rows := 1
	if batched && len(t.Shape) > 0 {
		rows, shape = int(t.Shape[0]), []int64{t.Shape[0]}
	}
	order, score := scores(t)
	if order == nil {
		return *t, invalid("class result not available for output due to unsupported type '%v'; expected a numeric type for '%s'", t.Type, t.Name)
	}
	classes := len(t.Data) / t.Type.Size() / max(rows, 1)
	best := int(min(count, uint64(classes)))
	// The caller chooses the count, and a class as text is many times the size of its score.
	scratch := int64(8*classes + 2*len(t.Data) + 2*stringOverhead*rows*best)
	if err := permit.Reserve(scratch); err != nil {
		return *t, err
	}
	defer permit.Return(scratch)
	indices := make([]int, classes)
	var items []string
	for row := 0; row < rows && classes > 0; row++ {
		for i := range indices {
			indices[i] = row*classes + i
		}
		slices.SortFunc(indices, func(a, b int) int { return cmp.Or(order(b, a), a-b) })
		for _, at := range indices[:best] {
			class := at - row*classes
			item := score(at) + ":" + strconv.Itoa(class)
			if class < len(labels) && labels[class] != "" {
				item += ":" + labels[class]
			}
			items = append(items, item)
		}
	}
	return backend.NewStrings(t.Name, append(shape, int64(best)), items), nil
}

// scores returns how to compare and print the elements, or nil if they are not numbers.
func scores(t *backend.Tensor) (order func(a, b int) int, text func(int) string) {
	switch t.Type {
	case backend.Uint8:
		return ranking(backend.Values[uint8](t))
	case backend.Uint16:
		return ranking(backend.Values[uint16](t))
	case backend.Uint32:
		return ranking(backend.Values[uint32](t))
	case backend.Uint64:
		return ranking(backend.Values[uint64](t))
	case backend.Int8:
		return ranking(backend.Values[int8](t))
	case backend.Int16:
		return ranking(backend.Values[int16](t))
	case backend.Int32:
		return ranking(backend.Values[int32](t))
	case backend.Int64:
		return ranking(backend.Values[int64](t))
	case backend.FP16, backend.BF16, backend.FP32:
		return ranking(Float32s(t))
	case backend.FP64:
		return ranking(backend.Values[float64](t))
	}
	return nil, nil
}

func ranking[T cmp.Ordered](values []T) (func(a, b int) int, func(int) string) {
	return func(a, b int) int { return cmp.Compare(values[a], values[b]) }, func(i int) string {
		switch value := any(values[i]).(type) {
		case float32, float64:
			return fmt.Sprintf("%f", value)
		default:
			return fmt.Sprint(value)
		}
	}
}

// Float32s returns the elements of an FP32, FP16 or BF16 tensor.
func Float32s(t *backend.Tensor) []float32 {
	if t.Type == backend.FP32 {
		return backend.Values[float32](t)
	}
	values := make([]float32, len(t.Data)/2)
	for i, bits := range backend.Values[uint16](t) {
		if t.Type == backend.FP16 {
			values[i] = float16.Frombits(bits).Float32()
		} else {
			values[i] = math.Float32frombits(uint32(bits) << 16)
		}
	}
	return values
}
