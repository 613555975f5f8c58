package onnx

import (
	"fmt"
	"slices"

	"github.com/nerite-server/nerite/backend"
)

// differOnlyInLength reports whether padding can give one input of two requests the same shape.
func (p padding) differOnlyInLength(a, b *backend.Request, first, other *backend.Tensor) bool {
	axis, ok := p.axes[first.Name]
	return ok && p.axes.Length(a.Inputs) > 0 && p.axes.Length(b.Inputs) > 0 &&
		slices.Equal(first.Shape[1:axis], other.Shape[1:axis]) && slices.Equal(first.Shape[axis+1:], other.Shape[axis+1:])
}

// length returns what a batch is padded to, or zero if it needs no padding.
func (p padding) length(batch []*backend.Request) int64 {
	if len(p.axes) == 0 {
		return 0
	}
	shortest := p.axes.Length(batch[0].Inputs)
	longest := shortest
	for _, r := range batch[1:] {
		length := p.axes.Length(r.Inputs)
		shortest, longest = min(shortest, length), max(longest, length)
	}
	if shortest == longest {
		return 0
	}
	return longest
}

// stride returns the size in bytes of what lies along an axis and those after it.
func stride(t *backend.Tensor, axis int) int { return int(elements(t.Shape[axis:])) * t.Type.Size() }

// pad joins one input of the requests into the merged tensor's shape.
func (p padding) pad(merged *backend.Tensor, batch []*backend.Request, guess int) *backend.Buffer {
	axis, fill := p.axes[merged.Name], p.fill[merged.Name]
	buffer, long := backend.NewBuffer(stride(merged, 0)), stride(merged, axis)
	rest := buffer.Bytes()
	for _, r := range batch {
		t := inputAt(r, guess, merged.Name)
		for piece := range slices.Chunk(t.Data, max(1, stride(t, axis))) {
			gap := rest[copy(rest, piece):long]
			for done := copy(gap, fill); done < len(gap); done *= 2 {
				copy(gap[done:], gap[:done])
			}
			rest = rest[long:]
		}
	}
	return buffer
}

// trimAll cuts each request's parts of the results back to its own length. It does so in place,
// for nobody has seen them yet.
func (p padding) trimAll(parts []backend.Tensor, batch []*backend.Request, padded int64) error {
	for i := range parts {
		t := &parts[i]
		for _, axis := range p.trim[t.Name] {
			if axis >= len(t.Shape) || t.Shape[axis] != padded {
				return fmt.Errorf("output '%s' has shape %s, whose axis %d is not the padded length, %d", t.Name, shapeText(t.Shape), axis, padded)
			}
			long := stride(t, axis)
			t.Shape[axis] = p.axes.Length(batch[i*len(batch)/len(parts)].Inputs)
			short, kept := stride(t, axis), 0
			for piece := range slices.Chunk(t.Data, max(1, long)) {
				kept += copy(t.Data[kept:], piece[:short])
			}
			t.Data = t.Data[:kept:kept]
		}
	}
	return nil
}
