package rows

import (
	"slices"

	"github.com/nerite-server/nerite/backend/onnx/internal/signature"
)

// A value is what is known of a tensor. It is of one of two kinds:
//
//   - It has rows if one axis has the batch symbol in its size. What it holds for a row then
//     depends on that row of the inputs alone.
//   - Otherwise it is shared: it is the same whichever requests of one shape are in the batch.
//
// There are three exceptions, which may be used only where they are known to do no harm: elements
// with the batch symbol, an index with a stride, and a doubt.
type value struct {
	// shape is nil if not even the rank is known, which only a shared value can afford.
	shape []size
	// blocks says how often the batch axis runs through the rows. For instance, it is the length of
	// the sequence after a tensor of [sequence, batch, width] was reshaped to [sequence*batch, width].
	blocks size
	// elements are the contents of a small shared value, such as a shape.
	elements []size
	index    index
	// doubt says why the contents may depend on the batch. It is harmless if only the shape is used.
	doubt string
}

// An index says that each element is stride times the number of its row, plus a whole number
// from 0 to below span. The zero value says nothing.
type index struct {
	stride, span size
	// leading is set if this holds only for the first element along the last axis.
	leading bool
}

// batchAxis returns -1 for a shared value.
func (v *value) batchAxis() int { return slices.IndexFunc(v.shape, size.batched) }

func (v *value) hasRows() bool { return v.batchAxis() >= 0 }

// countsRows reports whether the value gives away how many rows there are, or where one lies.
func (v *value) countsRows() bool {
	return v.doubt != "" || v.index.stride != zero || slices.ContainsFunc(v.elements, size.batched)
}

func (v *value) shared() bool { return !v.hasRows() && !v.countsRows() }

// dims returns a copy of a shape that must be known.
func (v *value) dims() []size {
	need(v.shape != nil)
	return slices.Clone(v.shape)
}

func (v *value) rank() int { return len(v.dims()) }

// axis counts a negative axis from the end.
func (v *value) axis(n int64) int { return axisAmong(n, v.rank()) }

func axisAmong(n int64, rank int) int {
	need(n >= -int64(rank) && n < int64(rank))
	return (int(n) + rank) % rank
}

// small returns the number of elements, if it is known and they are few enough to follow.
func (v *value) small() (count int, ok bool) {
	count = 1
	for _, dim := range v.shape {
		if count *= int(min(dim.constant, signature.MostNumbers+1)); !dim.known() || count < 0 || count > signature.MostNumbers {
			return 0, false
		}
	}
	return count, v.shape != nil
}

// at returns an element. As in broadcasting, the position may have more axes than the value.
func (v *value) at(position []int64) size {
	var offset int64
	for i, place := range position[len(position)-len(v.shape):] {
		if dim := v.shape[i].constant; dim != 1 {
			need(place >= 0 && place < dim)
			offset = offset*dim + place
		}
	}
	return v.elements[offset]
}

// fill computes the elements of a small value.
func (v *value) fill(element func(position []int64) size) {
	count, ok := v.small()
	need(ok)
	v.elements = make([]size, count)
	for i := range v.elements {
		position, rest := make([]int64, len(v.shape)), int64(i)
		for axis, dim := range slices.Backward(v.shape) {
			position[axis], rest = rest%dim.constant, rest/dim.constant
		}
		v.elements[i] = element(position)
	}
}

// shaped returns a value whose shape is the parts, end to end.
func shaped(parts ...[]size) *value {
	return &value{shape: append([]size{}, slices.Concat(parts...)...)}
}

func list(sizes ...size) []size { return sizes }
