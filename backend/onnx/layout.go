package onnx

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/backend/onnx/internal/signature"
	"github.com/nerite-server/nerite/proto/inference"
)

// A layout says how the tensors of requests become those of a run, and back.
type layout struct {
	batching bool
	// apart is set when requests cannot share a run, because a scalar has no room for rows.
	apart       bool
	scalars     map[string]bool // Inputs of rank 0.
	ragged      map[string]bool
	batchInputs []*inference.BatchInput
	outputs     []output
	padding     padding
}

// An output is one that a request may ask for.
type output struct {
	name string
	// dims are the config's, as the model sees them, without the batch dimension.
	dims []int64
	// scatter names the input whose shape says how much of the output each request gets.
	scatter string
}

func newLayout(config *inference.ModelConfig, file *signature.Signature) *layout {
	l := &layout{batching: config.MaxBatchSize > 0, scalars: map[string]bool{}, ragged: map[string]bool{}, batchInputs: config.BatchInput}
	for _, v := range file.Inputs {
		if v.Scalar() {
			l.scalars[v.Name] = true
		}
	}
	for _, input := range config.Input {
		if input.AllowRaggedBatch {
			l.ragged[input.Name] = true
		}
	}
	add := func(name string, dims []int64) {
		if !slices.ContainsFunc(l.outputs, func(o output) bool { return o.name == name }) {
			l.outputs = append(l.outputs, output{name, dims, scatterSource(config, name)})
			l.apart = l.apart || signature.Find(file.Outputs, name).Scalar()
		}
	}
	for _, o := range config.Output {
		add(o.Name, modelDims(o))
	}
	for _, state := range config.GetSequenceBatching().GetState() {
		add(state.OutputName, state.Dims)
	}
	return l
}

// fits reports whether b can be in the same run as a.
func (l *layout) fits(a, b *backend.Request) bool {
	if !l.batching || l.apart || len(a.Inputs) == 0 || len(a.Inputs) != len(b.Inputs) {
		return false
	}
	for i := range a.Inputs {
		first, other := &a.Inputs[i], inputAt(b, i, a.Inputs[i].Name)
		if other == nil || other.Type != first.Type || len(first.Shape) == 0 || len(other.Shape) == 0 || l.scalars[first.Name] {
			return false
		}
		if !l.ragged[first.Name] && !slices.Equal(first.Shape[1:], other.Shape[1:]) && !l.padding.differOnlyInLength(a, b, first, other) {
			return false
		}
	}
	return true
}

// inputAt returns the named input, which most callers put in the same place.
func inputAt(r *backend.Request, guess int, name string) *backend.Tensor {
	if guess < len(r.Inputs) && r.Inputs[guess].Name == name {
		return &r.Inputs[guess]
	}
	return r.Input(name)
}

func rowsOf(r *backend.Request) int64 {
	if len(r.Inputs) == 0 || len(r.Inputs[0].Shape) == 0 {
		return 1
	}
	return r.Inputs[0].Shape[0]
}

// merge appends the inputs of a run for requests that fit together, padded to the length unless
// that is zero. The caller must release them, also after an error.
func (l *layout) merge(inputs []backend.Tensor, batch []*backend.Request, length int64) ([]backend.Tensor, error) {
	for i, t := range batch[0].Inputs {
		t.Buffer = nil // The request holds it until it ends.
		switch {
		case l.ragged[t.Name]:
			t.Shape = []int64{0}
			for _, r := range batch {
				t.Shape[0] += elements(inputAt(r, i, t.Name).Shape)
			}
		case l.scalars[t.Name]:
			if elements(t.Shape) != 1 {
				return inputs, backend.Errorf(backend.InvalidArgument,
					"input '%s' has shape %s, but is a scalar in the model; send one element", t.Name, shapeText(t.Shape))
			}
			t.Shape = nil
		case len(batch) > 1:
			t.Shape = slices.Clone(t.Shape)
			for _, r := range batch[1:] {
				t.Shape[0] += inputAt(r, i, t.Name).Shape[0]
			}
		}
		if axis := l.padding.axes[t.Name]; axis > 0 && length > 0 {
			t.Shape[axis] = length
			t.Buffer = l.padding.pad(&t, batch, i)
			t.Data = t.Buffer.Bytes()
		} else if len(batch) > 1 {
			t.Buffer = concatenate(batch, i, t.Name)
			t.Data = t.Buffer.Bytes()
		}
		inputs = append(inputs, t)
	}
	return appendBatchInputs(inputs, l.batchInputs, batch), nil
}

func concatenate(batch []*backend.Request, guess int, name string) *backend.Buffer {
	size := 0
	for _, r := range batch {
		size += len(inputAt(r, guess, name).Data)
	}
	buffer := backend.NewBuffer(size)
	rest := buffer.Bytes()
	for _, r := range batch {
		rest = rest[copy(rest, inputAt(r, guess, name).Data):]
	}
	return buffer
}

// elements counts those of a shape that exists in memory, and so cannot overflow.
func elements(shape []int64) int64 {
	count, _ := backend.Elements(shape)
	return count
}

// wanted appends the outputs that any of the requests asks for.
func (l *layout) wanted(outputs []*output, batch []*backend.Request) []*output {
	for i := range l.outputs {
		name := l.outputs[i].name
		if slices.ContainsFunc(batch, func(r *backend.Request) bool { return slices.Contains(r.Outputs, name) }) {
			outputs = append(outputs, &l.outputs[i])
		}
	}
	return outputs
}

// split cuts the results of a run into those of each request in turn, which share their bytes.
func (l *layout) split(results []backend.Tensor, outputs []*output, batch []*backend.Request) ([]backend.Tensor, error) {
	parts := results
	if len(batch) > 1 {
		parts = make([]backend.Tensor, len(results)*len(batch))
	}
	for i, o := range outputs {
		whole := results[i]
		if len(whole.Shape) == 0 && o.scatter == "" {
			whole.Shape = l.scalarShape(o)
		}
		if len(batch) == 1 && o.scatter == "" && (!l.batching || whole.Shape[0] == rowsOf(batch[0])) {
			parts[i] = whole
			continue
		}
		shapes, err := l.shapes(&whole, o, batch)
		if err != nil {
			return nil, err
		}
		rank, rest := len(shapes)/len(batch), whole.Data
		for j := range batch {
			part := &parts[j*len(results)+i]
			*part = whole
			part.Shape = shapes[j*rank : (j+1)*rank : (j+1)*rank]
			part.Data, rest = cut(rest, whole.Type, elements(part.Shape))
		}
	}
	return parts, nil
}

// scalarShape returns the shape, all ones, in which the protocol carries a scalar.
func (l *layout) scalarShape(o *output) []int64 {
	if l.batching {
		return slices.Repeat([]int64{1}, len(o.dims)+1)
	}
	return slices.Repeat([]int64{1}, len(o.dims))
}

// shapes returns each request's shape of an output, end to end. Together they cover it exactly.
func (l *layout) shapes(whole *backend.Tensor, o *output, batch []*backend.Request) ([]int64, error) {
	if o.scatter != "" {
		return l.scatterShapes(whole, o, batch)
	}
	shapes, rows := make([]int64, 0, len(batch)*len(whole.Shape)), int64(0)
	for _, r := range batch {
		shapes = append(append(shapes, rowsOf(r)), whole.Shape[1:]...)
		rows += rowsOf(r)
	}
	if rows != whole.Shape[0] {
		return nil, fmt.Errorf("output '%s' has shape %s, but the batch size is %d: with a max_batch_size above 0, the model must "+
			"give one row for each row of its inputs; if its first dimension is not the batch, write max_batch_size: 0 "+
			"in a config that lists the inputs and outputs", o.name, shapeText(whole.Shape), rows)
	}
	return shapes, nil
}

// cut returns the first count elements of data, and the rest.
func cut(data []byte, t backend.DataType, count int64) (first, rest []byte) {
	size := int(count) * t.Size()
	if t == backend.Bytes {
		for range count {
			size += 4 + int(binary.LittleEndian.Uint32(data[size:]))
		}
	}
	return data[:size:size], data[size:]
}
