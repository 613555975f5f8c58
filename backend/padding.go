package backend

import (
	"fmt"
	"slices"
)

// Padding lets requests of different lengths share a batch. Its maps are keyed by the names of
// tensors, which must not be BYTES or ragged. The batch is axis 0. The zero value pads nothing.
type Padding struct {
	// Axes holds the axis along which each padded input is filled up to the longest in the batch.
	Axes map[string]int
	// Fill holds the bytes of the element that each padded input is filled with.
	Fill map[string][]byte
	// Trim holds the axes along which an output is cut back to each request's own length.
	Trim map[string][]int
	// Mask may name a padded input of two dimensions. A request is then padded only if each of its
	// rows begins with a 1, because a row that attends to nothing of its own would see the padding.
	Mask string
}

// Length returns the size that a request's padded inputs have along their axes. It is zero, and
// the request is never padded, if it has no such inputs or if they are empty or disagree.
func (l *Layout) Length(inputs []Tensor) (length int64) {
	if len(l.padding.Axes) == 0 {
		return 0
	}
	for i := range inputs {
		if axis, ok := l.padding.Axes[inputs[i].Name]; ok {
			shape := inputs[i].Shape
			if axis >= len(shape) || shape[axis] == 0 || length != 0 && length != shape[axis] {
				return 0
			}
			if inputs[i].Name == l.padding.Mask && !beginsWithOnes(&inputs[i]) {
				return 0
			}
			length = shape[axis]
		}
	}
	return length
}

func beginsWithOnes(mask *Tensor) bool {
	for row := range slices.Chunk(mask.Data, stride(mask, 1)) {
		if row[0] != 1 || slices.ContainsFunc(row[1:mask.Type.Size()], func(b byte) bool { return b != 0 }) {
			return false
		}
	}
	return true
}

// paddedLength returns what a batch is padded to, or zero if it needs no padding.
func (l *Layout) paddedLength(batch []*Request) int64 {
	shortest := l.Length(batch[0].Inputs)
	if shortest == 0 {
		return 0
	}
	longest := shortest
	for _, r := range batch[1:] {
		length := l.Length(r.Inputs)
		shortest, longest = min(shortest, length), max(longest, length)
	}
	if shortest == longest {
		return 0
	}
	return longest
}

// stride returns the size in bytes of what lies along an axis and those after it.
func stride(t *Tensor, axis int) int { return int(elements(t.Shape[axis:])) * t.Type.Size() }

// pad is concatenate for an input that is filled up to a length.
func (p Padding) pad(merged *Tensor, batch []*Request, guess int, length int64) {
	axis, fill := p.Axes[merged.Name], p.Fill[merged.Name]
	merged.Shape[axis] = length
	merged.Buffer = NewBuffer(stride(merged, 0))
	merged.Data = merged.Buffer.Bytes()
	rest, long := merged.Data, stride(merged, axis)
	for _, r := range batch {
		t := find(r.Inputs, guess, merged.Name)
		for piece := range slices.Chunk(t.Data, max(1, stride(t, axis))) {
			gap := rest[copy(rest, piece):long]
			for done := copy(gap, fill); done < len(gap); done *= 2 {
				copy(gap[done:], gap[:done])
			}
			rest = rest[long:]
		}
	}
}

// trim cuts a request's part of an output from the padded length back to its own, in place.
func (p Padding) trim(t *Tensor, padded, length int64) error {
	for _, axis := range p.Trim[t.Name] {
		if axis >= len(t.Shape) || t.Shape[axis] != padded {
			return fmt.Errorf("output '%s' has shape %s, whose axis %d is not the padded length, %d", t.Name, shapeText(t.Shape), axis, padded)
		}
		long := stride(t, axis)
		t.Shape[axis] = length
		short, kept := stride(t, axis), 0
		for piece := range slices.Chunk(t.Data, max(1, long)) {
			kept += copy(t.Data[kept:], piece[:short])
		}
		t.Data = t.Data[:kept:kept]
	}
	return nil
}
