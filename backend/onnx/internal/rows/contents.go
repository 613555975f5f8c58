package rows

import "slices"

// Exporters compute the shape for a Reshape from other shapes, and pick an element of each row by
// counting through the rows. The code in this file follows the contents of such tensors.

// Values of the attribute "to" of a Cast.
const toFloat, toInt32, toInt64, toBool, toDouble = 1, 6, 7, 9, 11

// keepsContents reports whether the operator passes on its first input's elements in their order.
func (n *node) keepsContents() bool {
	switch n.Op {
	case "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze":
		return true
	case "Cast":
		return slices.Contains([]int64{toFloat, toInt32, toInt64, toDouble}, n.number("to", 0))
	}
	return false
}

// fold works out the elements of a small result. Where it can, they carry on any batch symbol of
// the inputs, whose use is then accounted for.
func (n *node) fold(result *value) {
	_, small := result.small()
	if !small || result.elements != nil || slices.ContainsFunc(n.given(), func(v *value) bool { return v.elements == nil }) {
		return
	}
	if n.keepsContents() {
		result.elements = n.inputs[0].elements
	} else if !attempt(func() { result.fill(n.element) }) {
		result.elements = nil
		return
	}
	for i := range n.inputs {
		n.account(i)
	}
}

// element returns one element of a small result.
func (n *node) element(position []int64) size {
	x := n.inputs[0]
	switch n.Op {
	case "Expand":
		return x.at(position)
	case "Concat":
		axis := x.axis(n.number("axis", 0))
		for i := 0; ; i++ {
			if dim := n.inputs[i].shape[axis].constant; position[axis] >= dim {
				position[axis] -= dim
			} else {
				return n.inputs[i].at(position)
			}
		}
	case "Slice":
		for _, c := range n.cuts() {
			first, _ := c.bounds(x.shape[c.axis])
			position[c.axis] = first + position[c.axis]*c.step.constant
		}
		return x.at(position)
	case "Transpose":
		from := make([]int64, len(position))
		for i, axis := range n.permutation() {
			from[axis] = position[i]
		}
		return x.at(from)
	case "Gather":
		need(x.rank() == 1)
		return x.elements[axisAmong(n.inputs[1].at(position).number(), len(x.elements))]
	case "ReduceProd":
		need(x.rank() == 1 && n.number("noop_with_empty_axes", 0) == 0)
		return product(x.elements...)
	}
	var operands []size
	for _, v := range n.inputs {
		operands = append(operands, v.at(position))
	}
	if result, ok := n.calculate(operands); ok {
		return result
	}
	need(!slices.ContainsFunc(operands, size.batched))
	return n.someNumber()
}

// calculate returns the result of an elementwise operator, if it is certain.
func (n *node) calculate(operands []size) (result size, ok bool) {
	a, b := operands[0], operands[len(operands)-1]
	truth := map[bool]size{true: one, false: zero}
	exact := func(s size) bool { return s.known() && s.constant > -huge && s.constant < huge }
	known := exact(a) && exact(b)
	switch n.Op {
	case "Mul":
		return product(a, b), true
	case "Div":
		return a.over(b)
	case "Add":
		if known || a.length() && b.length() {
			return n.sum(a, b), true
		}
	case "Sub":
		return fixed(a.constant - b.constant), known
	case "Mod":
		return fixed(a.constant % max(b.constant, 1)), known && a.constant >= 0 && b.constant > 0
	case "Abs":
		return size{max(a.constant, -a.constant), a.symbols}, known || a.length()
	case "Equal":
		negative := func(s size) bool { return s.known() && s.constant < 0 }
		return truth[a == b], known || a.length() && (a == b && !a.known() || negative(b)) || b.length() && negative(a)
	case "Not":
		return truth[a == zero], known
	case "Cast":
		return truth[a != zero], known && n.number("to", 0) == toBool
	case "Where":
		if a == zero {
			return b, true
		}
		return operands[1], a.known()
	}
	return zero, false
}

// followIndex carries on what is known of tensors that count through the rows, or through an axis.
func (n *node) followIndex(result *value) {
	if len(n.inputs) == 0 || n.inputs[0] == nil {
		return
	}
	x, at := n.inputs[0], n.inputs[0].index
	switch {
	case at.leading:
	case at.span != zero && (n.keepsContents() || n.Op == "Expand"):
		result.index = at
		n.account(0)
	case n.Op == "Concat" && at.stride != zero && x.axis(n.number("axis", 0)) == x.rank()-1 && x.shape[x.rank()-1] == one:
		result.index = index{at.stride, at.span, true}
		n.account(0)
	case n.Op == "Mul" || n.Op == "Add":
		if !n.combine(result, 0) {
			n.combine(result, 1)
		}
	}
}

// combine follows the product or sum of that input, as an index, and the other, and reports whether it could.
func (n *node) combine(result *value, input int) bool {
	other := n.inputs[1-input]
	at, scalar := n.inputs[input].index, len(other.elements) == 1
	switch {
	case at.span == zero || at.leading || other.countsRows():
		return false
	case n.Op == "Add" && scalar && other.elements[0] == zero:
	case n.Op == "Add" && at.span == one && other.index.span != zero:
		at.span = other.index.span
	case n.Op == "Mul" && at.span == one && scalar && other.elements[0].length():
		at.stride = product(at.stride, other.elements[0])
	default:
		return false
	}
	result.index = at
	n.account(input)
	return true
}
