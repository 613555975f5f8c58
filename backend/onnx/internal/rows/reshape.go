package rows

import (
	"slices"

	"github.com/nerite-server/nerite/backend/onnx/internal/signature"
)

// The rules in this file are those of operators that make tensors or change their shapes.

func constant(n *node) []*value {
	for name, attribute := range n.Attributes {
		switch name {
		case "value":
			return []*value{n.constant(*attribute.Tensor)}
		case "value_int", "value_float":
			return []*value{n.constant(signature.Constant{Numbers: attribute.Numbers})}
		case "value_ints", "value_floats":
			return []*value{n.constant(signature.Constant{Shape: []int64{int64(attribute.Count)}, Numbers: attribute.Numbers})}
		}
	}
	return []*value{{}}
}

func constantOfShape(n *node) []*value {
	v, element := shaped(n.lengths(n.sizes(0))), zero
	if attribute, ok := n.Attributes["value"]; ok {
		element = n.constant(*attribute.Tensor).elements[0]
	}
	if _, ok := v.small(); ok {
		v.fill(func([]int64) size { return element })
	}
	return []*value{v}
}

func shapeOf(n *node) []*value {
	n.account(0)
	dims := n.inputs[0].dims()
	rank := int64(len(dims))
	start, end := clamp(n.number("start", 0), rank, 0, rank), clamp(n.number("end", rank), rank, 0, rank)
	dims = dims[start:max(start, end)]
	return []*value{{shape: list(fixed(int64(len(dims)))), elements: dims}}
}

// clamp counts a negative place from the end of an axis, and keeps it within bounds.
func clamp(place, dim, least, most int64) int64 {
	if place < 0 {
		place += dim
	}
	return max(least, min(place, most))
}

func sizeOf(n *node) []*value {
	return []*value{{shape: []size{}, elements: list(product(n.inputs[0].dims()...))}}
}

func rangeOf(n *node) []*value {
	start, limit, step := n.operand("", 0)[0], n.sizes(1)[0], n.operand("", 2)[0]
	switch {
	case start != zero || step != one || !limit.length():
		return only(list(n.derived("range", start, limit, step)))
	case limit.batched():
		need(limit == batch)
		return []*value{{shape: list(batch), index: index{stride: one, span: one}}}
	}
	v := &value{shape: list(limit), index: index{span: limit}}
	if _, ok := v.small(); ok {
		v.fill(func(position []int64) size { return fixed(position[0]) })
	}
	return []*value{v}
}

func reshape(n *node) []*value {
	x, shape := n.inputs[0], n.sizes(1)
	rest := slices.Index(shape, fixed(-1))
	for i, dim := range shape {
		switch {
		case dim == zero && n.number("allowzero", 0) == 0:
			shape[i] = x.dims()[i]
		case i == rest:
			shape[i] = one
		case !dim.length():
			need(!dim.batched())
			shape[i] = n.someLength()
		}
	}
	if rest >= 0 {
		quotient, ok := zero, false
		if x.shape != nil {
			quotient, ok = product(x.shape...).over(product(shape...))
		}
		if shape[rest] = quotient; !ok {
			shape[rest] = n.someLength()
		}
	}
	return n.reshaped(shape)
}

// reshaped checks that the rows stay apart in a new shape. In memory, a value with rows is some
// number of blocks, each of which runs through all the rows. The new batch axis must begin at or
// before those runs, and end at or after them.
func (n *node) reshaped(shape []size) []*value {
	x, v := n.inputs[0], shaped(shape)
	need(x.hasRows() == v.hasRows())
	if x.hasRows() {
		var whole, fits bool
		v.blocks, whole = product(x.blocks, product(x.shape[:x.batchAxis()]...)).over(product(shape[:v.batchAxis()]...))
		_, fits = shape[v.batchAxis()].over(v.blocks)
		need(whole && fits)
	}
	return []*value{v}
}

func flatten(n *node) []*value {
	dims := n.inputs[0].dims()
	rank := int64(len(dims))
	axis := clamp(n.number("axis", 1), rank, 0, rank)
	return n.reshaped(list(product(dims[:axis]...), product(dims[axis:]...)))
}

func squeeze(n *node) []*value {
	dims := n.inputs[0].dims()
	axes := n.axes(1, len(dims))
	var shape []size
	for axis, dim := range dims {
		need(len(axes) > 0 || dim.known()) // Otherwise the rank depends on whether it happens to be 1.
		if !slices.Contains(axes, axis) && (len(axes) > 0 || dim != one) {
			shape = append(shape, dim)
		}
	}
	return only(shape)
}

func unsqueeze(n *node) []*value {
	shape := n.inputs[0].dims()
	for _, axis := range slices.Sorted(slices.Values(n.axes(1, len(shape)+len(n.operand("axes", 1))))) {
		shape = slices.Insert(shape, axis, one)
	}
	return only(shape)
}

// permutation returns, for each axis of a transposed tensor, the axis that it came from.
func (n *node) permutation() (from []int) {
	x := n.inputs[0]
	for _, axis := range n.operand("perm", -1) {
		from = append(from, x.axis(axis.number()))
	}
	if from == nil {
		for axis := range slices.Backward(x.dims()) {
			from = append(from, axis)
		}
	}
	return from
}

func transpose(n *node) []*value {
	var shape []size
	for _, axis := range n.permutation() {
		shape = append(shape, n.inputs[0].shape[axis])
	}
	return only(shape)
}

func expand(n *node) []*value { return only(n.broadcast(n.inputs[0].dims(), n.lengths(n.sizes(1)))) }

func tile(n *node) []*value {
	shape := n.inputs[0].dims()
	for axis, times := range n.lengths(n.sizes(1)) {
		need(times == one || !shape[axis].batched() && (!times.batched() || shape[axis] == one))
		shape[axis] = product(shape[axis], times)
	}
	return only(shape)
}

func pad(n *node) []*value {
	need(n.sharedBut(0))
	shape, pads := n.inputs[0].dims(), n.operand("pads", 1)
	axes := n.axesOrAll(3, len(shape))
	for i, axis := range axes {
		before, after := pads[i], pads[len(axes)+i]
		if before != zero || after != zero {
			need(!shape[axis].batched())
			if before.known() && after.known() && shape[axis].known() {
				shape[axis].constant += before.constant + after.constant
			} else {
				shape[axis] = n.derived("pad", shape[axis], before, after)
			}
		}
	}
	return only(shape)
}

func resize(n *node) []*value {
	policy := n.Attributes["keep_aspect_ratio_policy"].Text
	need((policy == "" || policy == "stretch") && n.Attributes["coordinate_transformation_mode"].Text != "tf_crop_and_resize")
	shape, sizes, scales := n.inputs[0].dims(), n.sizes(3), n.operand("scales", min(len(n.inputs)-1, 2))
	for i, axis := range n.axesOrAll(-1, len(shape)) {
		var dim size
		switch {
		case len(sizes) > 0:
			dim = n.lengths(sizes)[i]
		case scales[i].known():
			dim = product(shape[axis], scales[i])
		default:
			dim = n.derived("scale", shape[axis], scales[i])
		}
		need(dim == shape[axis] || !dim.batched() && !shape[axis].batched())
		shape[axis] = dim
	}
	return only(shape)
}

func oneHot(n *node) []*value {
	need(n.sharedBut(0))
	shape := n.inputs[0].dims()
	return only(slices.Insert(shape, axisAmong(n.number("axis", -1), len(shape)+1), n.lengths(n.operand("", 1))[0]))
}
