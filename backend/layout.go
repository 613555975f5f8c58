package backend

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nerite-server/nerite/proto/inference"
)

// A Layout says which of a model's requests can share a batch, how their inputs are merged into
// the tensors of one run, and how its outputs are split between them again. It never changes, so
// its methods may be called concurrently. They expect inputs that were validated against the config.
type Layout struct {
	batched     bool
	ragged      map[string]bool
	batchInputs []*inference.BatchInput
	scatters    map[string]scatter // By the name of the output.
	padding     Padding
}

// A Merger is an Instance that runs a whole batch as one computation, so that a larger batch may
// be cheaper for each request. The batcher sizes and pads the batches of such an instance.
type Merger interface {
	Layout() *Layout
}

// NewLayout returns the layout of a completed and valid config.
func NewLayout(config *inference.ModelConfig, padding Padding) *Layout {
	l := &Layout{
		batched: TraitsOf(config).Batched, ragged: map[string]bool{}, batchInputs: config.GetBatchInput(),
		scatters: readScatters(config), padding: padding,
	}
	for _, input := range config.GetInput() {
		if input.GetAllowRaggedBatch() {
			l.ragged[input.GetName()] = true
		}
	}
	return l
}

// Fits reports whether two requests with these inputs can share a batch. They need the same inputs
// in the same shapes, apart from the batch dimension, ragged inputs and axes that can be padded.
func (l *Layout) Fits(a, b []Tensor) bool {
	if len(a) != len(b) || l.padding.Mask != "" && (l.Length(a) == 0) != (l.Length(b) == 0) {
		return false
	}
	for i := range a {
		x, y := &a[i], find(b, i, a[i].Name)
		if y == nil || y.Type != x.Type {
			return false
		}
		if equalExcept(x.Shape, y.Shape, 0) || l.ragged[x.Name] {
			continue
		}
		if !equalExcept(x.Shape, y.Shape, l.padding.Axes[x.Name]) || l.Length(a) == 0 || l.Length(b) == 0 {
			return false
		}
	}
	return true
}

// equalExcept reports whether two shapes differ only in the batch dimension and in one other axis.
func equalExcept(a, b []int64, axis int) bool {
	if len(a) != len(b) {
		return false
	}
	for i := 1; i < len(a); i++ {
		if a[i] != b[i] && i != axis {
			return false
		}
	}
	return true
}

// find returns the named tensor, or nil. It is usually at the guessed index.
func find(tensors []Tensor, guess int, name string) *Tensor {
	if guess < len(tensors) && tensors[guess].Name == name {
		return &tensors[guess]
	}
	return (&Request{Inputs: tensors}).Input(name)
}

// Rows returns the size of the request's batch dimension, if its model has one.
func (r *Request) Rows() int {
	if len(r.Inputs) == 0 || len(r.Inputs[0].Shape) == 0 {
		return 1
	}
	return int(r.Inputs[0].Shape[0])
}

// Merge appends to inputs those of one run for requests that fit together: first the requests'
// own, and then the config's batch inputs. A lone request's bytes are not copied. The caller must
// release the tensors.
func (l *Layout) Merge(inputs []Tensor, batch []*Request) []Tensor {
	length := l.paddedLength(batch)
	for i, t := range batch[0].Inputs {
		t.Buffer = nil // The request holds it until it ends.
		if l.ragged[t.Name] {
			t.Shape = []int64{0}
			for _, r := range batch {
				t.Shape[0] += elements(find(r.Inputs, i, t.Name).Shape)
			}
		} else if len(batch) > 1 {
			t.Shape = slices.Clone(t.Shape)
			for _, r := range batch[1:] {
				t.Shape[0] += find(r.Inputs, i, t.Name).Shape[0]
			}
		}
		if length > 0 && l.padding.Axes[t.Name] > 0 {
			l.padding.pad(&t, batch, i, length)
		} else if len(batch) > 1 {
			concatenate(&t, batch, i)
		}
		inputs = append(inputs, t)
	}
	return appendBatchInputs(inputs, l.batchInputs, batch)
}

// concatenate gives the merged tensor the bytes of that input of all the requests.
func concatenate(merged *Tensor, batch []*Request, guess int) {
	size := 0
	for _, r := range batch {
		size += len(find(r.Inputs, guess, merged.Name).Data)
	}
	merged.Buffer = NewBuffer(size)
	merged.Data = merged.Buffer.Bytes()
	rest := merged.Data
	for _, r := range batch {
		rest = rest[copy(rest, find(r.Inputs, guess, merged.Name).Data):]
	}
}

// Split divides the outputs of a run between the requests that were merged for it. With n outputs,
// request i gets parts[i*n:(i+1)*n]. The parts share the outputs' bytes, and for a lone request
// also their slice. Padding is trimmed in place, so the outputs must not have been passed on yet.
func (l *Layout) Split(outputs []Tensor, batch []*Request) (parts []Tensor, err error) {
	if parts = outputs; len(batch) > 1 {
		parts = make([]Tensor, len(outputs)*len(batch))
	}
	length := l.paddedLength(batch)
	for i, whole := range outputs {
		var shapes []int64 // Those of all the parts, end to end, to save allocations.
		if scatter, ok := l.scatters[whole.Name]; ok {
			shapes, err = scatter.shapes(&whole, batch)
		} else if len(batch) > 1 || l.batched && !hasRows(&whole, batch[0].Rows()) {
			shapes, err = rowShapes(&whole, batch)
		} else {
			continue
		}
		if err != nil {
			return nil, err
		}
		rank, rest := len(shapes)/len(batch), whole.Data
		for j, r := range batch {
			part := &parts[j*len(outputs)+i]
			*part = whole
			part.Shape = shapes[j*rank : (j+1)*rank : (j+1)*rank]
			part.Data, rest = cutElements(rest, whole.Type, elements(part.Shape))
			if length > 0 {
				if err := l.padding.trim(part, length, l.Length(r.Inputs)); err != nil {
					return nil, err
				}
			}
		}
	}
	return parts, nil
}

func hasRows(t *Tensor, rows int) bool { return len(t.Shape) > 0 && t.Shape[0] == int64(rows) }

// rowShapes gives each request as many rows of an output as its inputs had.
func rowShapes(whole *Tensor, batch []*Request) ([]int64, error) {
	rows := 0
	for _, r := range batch {
		rows += r.Rows()
	}
	if !hasRows(whole, rows) {
		return nil, fmt.Errorf("output '%s' has shape %s, but the batch size is %d: with a max_batch_size above 0, the model must "+
			"give one row for each row of its inputs; if its first dimension is not the batch, write max_batch_size: 0 "+
			"in a config that lists the inputs and outputs", whole.Name, shapeText(whole.Shape), rows)
	}
	shapes := make([]int64, 0, len(batch)*len(whole.Shape))
	for _, r := range batch {
		shapes = append(append(shapes, int64(r.Rows())), whole.Shape[1:]...)
	}
	return shapes, nil
}

// cutElements returns the first count elements of data, and the rest.
func cutElements(data []byte, t DataType, count int64) (first, rest []byte) {
	if rest = data[int(count)*t.Size():]; t == Bytes {
		for range count {
			_, rest, _ = cutString(rest)
		}
	}
	size := len(data) - len(rest)
	return data[:size:size], rest
}

// elements is Elements for the shape of a tensor that exists, and so cannot overflow.
func elements(shape []int64) int64 {
	count, _ := Elements(shape)
	return count
}

func shapeText(shape []int64) string { return strings.ReplaceAll(fmt.Sprint(shape), " ", ", ") }
