package backend

import (
	"fmt"
	"slices"

	"github.com/nerite-server/nerite/proto/inference"
)

// appendBatchInputs appends the tensors that tell a model where each request lies in a ragged batch.
func appendBatchInputs(inputs []Tensor, wanted []*inference.BatchInput, batch []*Request) []Tensor {
	for _, input := range wanted {
		shape, values := batchInput(input.Kind, input.SourceInput[0], batch)
		var t Tensor
		if input.DataType == inference.DataType_TYPE_FP32 {
			t = filled[float32](shape, values)
		} else {
			t = filled[int32](shape, values)
		}
		for _, name := range input.TargetName {
			t.Name = name
			inputs = append(inputs, t)
		}
	}
	return inputs
}

// batchInput returns a batch input's shape and its values, or none if only the shape matters.
func batchInput(kind inference.BatchInput_Kind, source string, batch []*Request) (shape, values []int64) {
	var total, longest, rows int64
	var item []int64
	if kind == inference.BatchInput_BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO {
		values = append(values, 0)
	}
	for _, r := range batch {
		from := r.Input(source).Shape
		count := elements(from)
		total, longest = total+count, max(longest, count)
		switch kind {
		case inference.BatchInput_BATCH_ELEMENT_COUNT:
			values = append(values, count)
		case inference.BatchInput_BATCH_ACCUMULATED_ELEMENT_COUNT, inference.BatchInput_BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO:
			values = append(values, total)
		case inference.BatchInput_BATCH_ITEM_SHAPE, inference.BatchInput_BATCH_ITEM_SHAPE_FLATTEN:
			item, rows = from[1:], rows+from[0]
			values = append(values, slices.Repeat(item, int(from[0]))...)
		}
	}
	switch kind {
	case inference.BatchInput_BATCH_MAX_ELEMENT_COUNT_AS_SHAPE:
		return []int64{longest}, nil
	case inference.BatchInput_BATCH_ITEM_SHAPE:
		return []int64{rows, int64(len(item))}, values
	}
	return []int64{int64(len(values))}, values
}

// filled returns a tensor that holds the values, and zeros after them.
func filled[T int32 | float32](shape, values []int64) Tensor {
	data := make([]T, elements(shape))
	for i, value := range values {
		data[i] = T(value)
	}
	return NewTensor("", shape, data)
}

// A scatter is a batch_output: an output of which each request gets as much as one of its inputs had.
type scatter struct {
	source string
	// dims are the config's as the model sees them, with any batch dimension.
	dims []int64
}

func readScatters(config *inference.ModelConfig) map[string]scatter {
	scatters := map[string]scatter{}
	for _, output := range config.GetOutput() {
		dims := output.GetDims()
		if output.GetReshape() != nil {
			dims = output.GetReshape().GetShape()
		}
		if TraitsOf(config).Batched {
			dims = append([]int64{-1}, dims...)
		}
		for _, b := range config.GetBatchOutput() {
			if slices.Contains(b.GetTargetName(), output.GetName()) && len(b.GetSourceInput()) > 0 {
				scatters[output.GetName()] = scatter{b.GetSourceInput()[0], dims}
			}
		}
	}
	return scatters
}

// shapes gives each request the output's dims, with its source input's sizes for those that vary.
func (s scatter) shapes(whole *Tensor, batch []*Request) ([]int64, error) {
	dims := s.dims
	shapes, total := make([]int64, 0, len(batch)*len(dims)), int64(0)
	for _, r := range batch {
		from := r.Input(s.source).Shape
		for i, dim := range dims {
			if dim == -1 {
				dim = from[i]
			}
			shapes = append(shapes, dim)
		}
		count, ok := Elements(shapes[len(shapes)-len(dims):])
		if total += count; !ok || total > elements(whole.Shape) {
			total = -1
			break
		}
	}
	if total != elements(whole.Shape) {
		return nil, fmt.Errorf("output '%s' has %d elements, which do not fill the shape %s that batch_output takes from the input '%s'",
			whole.Name, elements(whole.Shape), shapeText(shapes[len(shapes)-len(dims):]), s.source)
	}
	return shapes, nil
}
