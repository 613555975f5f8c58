package onnx

import (
	"fmt"
	"slices"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/proto/inference"
)

// appendBatchInputs appends the tensors that tell a model where each request lies in a ragged batch.
func appendBatchInputs(inputs []backend.Tensor, wanted []*inference.BatchInput, batch []*backend.Request) []backend.Tensor {
	for _, input := range wanted {
		shape, values := batchInput(input.Kind, input.SourceInput[0], batch)
		var t backend.Tensor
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
func batchInput(kind inference.BatchInput_Kind, source string, batch []*backend.Request) (shape, values []int64) {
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
func filled[T int32 | float32](shape, values []int64) backend.Tensor {
	data := make([]T, elements(shape))
	for i, value := range values {
		data[i] = T(value)
	}
	return backend.NewTensor("", shape, data)
}

// scatterSource returns the source input of the batch output of that name, or "".
func scatterSource(config *inference.ModelConfig, name string) string {
	for _, scatter := range config.BatchOutput {
		if slices.Contains(scatter.TargetName, name) && len(scatter.SourceInput) > 0 {
			return scatter.SourceInput[0]
		}
	}
	return ""
}

// scatterShapes gives each request the output's dims, with its source input's sizes for those that vary.
func (l *layout) scatterShapes(whole *backend.Tensor, o *output, batch []*backend.Request) ([]int64, error) {
	dims := o.dims
	if l.batching {
		dims = append([]int64{-1}, dims...)
	}
	shapes, total := make([]int64, 0, len(batch)*len(dims)), int64(0)
	for _, r := range batch {
		from := r.Input(o.scatter).Shape
		for i, dim := range dims {
			if dim == -1 {
				dim = from[i]
			}
			shapes = append(shapes, dim)
		}
		count, ok := backend.Elements(shapes[len(shapes)-len(dims):])
		if total += count; !ok || total > elements(whole.Shape) {
			total = -1
			break
		}
	}
	if total != elements(whole.Shape) {
		return nil, fmt.Errorf("output '%s' has %d elements, which do not fill the shape %s that batch_output takes from the input '%s'",
			o.name, elements(whole.Shape), shapeText(shapes[len(shapes)-len(dims):]), o.scatter)
	}
	return shapes, nil
}
