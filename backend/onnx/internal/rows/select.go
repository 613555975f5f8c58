package rows

import "slices"

// The rules in this file are those of operators that join tensors or take parts of them.

func concat(n *node) []*value {
	first := n.inputs[0]
	shape, axis := first.dims(), first.axis(n.number("axis", 0))
	need(first.batchAxis() != axis)
	for _, v := range n.inputs[1:] {
		need(v.batchAxis() == first.batchAxis() && (!v.hasRows() || v.shape[v.batchAxis()] == shape[v.batchAxis()]))
		shape[axis] = n.sum(shape[axis], v.dims()[axis])
	}
	return only(shape)
}

func split(n *node) (outputs []*value) {
	x, parts := n.inputs[0], n.operand("split", 1)
	axis := x.axis(n.number("axis", 0))
	need(x.batchAxis() != axis)
	for i := range n.Outputs {
		shape := x.dims()
		switch part, even := shape[axis].over(fixed(int64(len(n.Outputs)))); {
		case len(parts) > 0:
			shape[axis] = n.lengths(parts)[i]
		case even:
			shape[axis] = part
		default:
			shape[axis] = n.someLength()
		}
		outputs = append(outputs, shaped(shape))
	}
	return outputs
}

// A cut is what a Slice takes along one axis.
type cut struct {
	axis             int
	start, end, step size
}

func (n *node) cuts() []cut {
	n.account(2) // An end may be the batch, which slice checks.
	starts, ends, steps := n.operand("starts", 1), n.operand("ends", 2), n.operand("", 4)
	axes, cuts := n.axesOrAll(3, n.inputs[0].rank()), make([]cut, len(starts))
	for i := range cuts {
		if cuts[i] = (cut{axes[i], starts[i], ends[i], one}); len(steps) > 0 {
			cuts[i].step = steps[i]
		}
	}
	return cuts
}

// bounds returns the first place and the number of places, where all is known.
func (c cut) bounds(length size) (first, count int64) {
	dim, step := length.number(), c.step.number()
	if step > 0 {
		first = clamp(c.start.number(), dim, 0, dim)
		return first, max(0, (clamp(c.end.number(), dim, 0, dim)-first+step-1)/step)
	}
	first = clamp(c.start.number(), dim, 0, dim-1)
	return first, max(0, (first-clamp(c.end.number(), dim, -1, dim-1)-step-1)/-step)
}

func slice(n *node) []*value {
	shape := n.inputs[0].dims()
	for _, c := range n.cuts() {
		dim, fromStart := shape[c.axis], c.start == zero && c.step == one
		switch {
		case fromStart && (c.end == dim || c.end.known() && c.end.constant >= huge-1):
		case dim.known() && c.start.known() && c.end.known() && c.step.known():
			_, count := c.bounds(dim)
			shape[c.axis] = fixed(count)
		default:
			shape[c.axis] = n.derived("slice", dim, c.start, c.end, c.step)
			if fromStart && c.end.length() {
				n.limits[shape[c.axis]] = c.end
			}
		}
	}
	return only(shape)
}

func gather(n *node) []*value {
	need(n.sharedBut(0, 1))
	data, indices := n.inputs[0], n.inputs[1]
	shape, axis := data.dims(), data.axis(n.number("axis", n.number("gather_axis", 0)))
	if data.batchAxis() == axis {
		// Rows may be picked only by indices that keep each row to its own part of the axis.
		at := indices.index
		need(!at.leading && shape[axis] == product(batch, at.stride) && (at.span == one || at.span == at.stride) && data.blocks == one)
		n.account(1)
	}
	return only(shape[:axis], indices.dims(), shape[axis+1:])
}

func gatherElements(n *node) []*value {
	data, indices := n.inputs[0], n.inputs[1]
	axis, rows := data.axis(n.number("axis", 0)), indices.batchAxis()
	need(data.shared() && (rows < 0 || rows == axis) ||
		data.batchAxis() == rows && rows != axis && data.shape[rows] == indices.shape[rows])
	return only(indices.dims())
}

func gatherND(n *node) []*value {
	data, indices := n.inputs[0], n.inputs[1]
	last, stacked := indices.rank()-1, int(n.number("batch_dims", 0))
	taken := stacked + int(indices.shape[last].number())
	switch rows := data.batchAxis(); {
	case rows >= taken || rows < 0:
		need(indices.batchAxis() < 0 || indices.batchAxis() >= stacked)
	case rows < stacked:
		need(indices.shape[rows] == data.shape[rows])
	default:
		need(stacked == 0 && data.shape[0] == batch && indices.index.stride == one && indices.index.span == one)
		n.account(1)
	}
	return only(indices.shape[:last], data.dims()[taken:])
}

// extractFeatures picks along the last axis, by indices that it reads as one flat list.
func extractFeatures(n *node) []*value {
	shape, indices := n.inputs[0].dims(), n.inputs[1]
	need(!shape[len(shape)-1].batched() && indices.batchAxis() <= 0)
	if len(shape) == 1 {
		shape = slices.Insert(shape, 0, one)
	}
	return only(shape[:len(shape)-1], list(product(indices.dims()...)))
}
