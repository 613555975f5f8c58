package rows

import (
	"slices"
	"strings"
)

// The rules in this file are those of operators that compute along any axes.

func only(parts ...[]size) []*value { return []*value{shaped(parts...)} }

func sameShape(n *node) []*value {
	need(n.sharedBut(0))
	return only(n.inputs[0].dims())
}

func castLike(n *node) []*value { return only(n.inputs[0].dims()) }

func dropout(n *node) []*value {
	training := n.operand("", 2)
	need(training == nil || training[0] == zero)
	return sameShape(n)
}

func elementwise(n *node) []*value {
	var shape []size
	for _, v := range n.given() {
		shape = n.broadcast(shape, v.dims())
	}
	return only(shape)
}

// broadcast returns the shape of an elementwise result. Against the batch, a shared value may have
// only a 1: otherwise a row would meet another part of it, depending on where the row lies.
func (n *node) broadcast(a, b []size) []size {
	if len(a) < len(b) {
		a, b = b, a
	}
	shape := slices.Clone(a)
	for i, y := range b {
		x := &shape[len(a)-len(b)+i]
		switch {
		case *x == y || y == one:
		case *x == one:
			*x = y
		case x.batched() || y.batched():
			need(false)
		case x.known() || n.limits[y] == *x:
		case y.known() || n.limits[*x] == y:
			*x = y
		default:
			*x = n.derived("broadcast", *x, y)
		}
	}
	return shape
}

func reduce(n *node) []*value {
	x := n.inputs[0]
	if len(n.axes(1, x.rank())) == 0 && n.number("noop_with_empty_axes", 0) != 0 {
		return only(x.dims())
	}
	return n.reduced(n.axesOrAll(1, x.rank())...)
}

func argument(n *node) []*value {
	axis := n.inputs[0].axis(n.number("axis", 0))
	outputs := n.reduced(axis)
	outputs[0].index.span = n.inputs[0].shape[axis]
	return outputs
}

func (n *node) reduced(axes ...int) []*value {
	var shape []size
	for axis, dim := range n.inputs[0].dims() {
		if !slices.Contains(axes, axis) {
			shape = append(shape, dim)
		} else if n.number("keepdims", 1) != 0 {
			shape = append(shape, one)
		}
	}
	return only(shape)
}

// from is the rule of an operator that combines the elements along an axis and all after it.
func (n *node) from(axis int) []*value {
	if n.inputs[0].batchAxis() >= axis {
		n.mixes()
	}
	return sameShape(n)
}

// softmax holds for every version. The older ones begin at axis 1, and take in the later axes.
func softmax(n *node) []*value {
	x := n.inputs[0]
	return n.from(x.axis(n.number("axis", int64(min(1, x.rank()-1)))))
}

func layerNormalization(n *node) []*value {
	need(!n.wants(1) && !n.wants(2))
	elementwise(n) // The scale and the bias are broadcast.
	return n.from(n.inputs[0].axis(n.number("axis", -1)))
}

func trilu(n *node) []*value { return n.from(n.inputs[0].axis(-2)) }

func lpNormalization(n *node) []*value {
	n.along(n.inputs[0], n.inputs[0].axis(n.number("axis", -1)))
	return sameShape(n)
}

func cumSum(n *node) []*value {
	n.along(n.inputs[0], n.inputs[0].axis(n.operand("", 1)[0].number()))
	return sameShape(n)
}

func meanVariance(n *node) []*value {
	x := n.inputs[0]
	axes := n.axes(-1, x.rank())
	if len(axes) == 0 || slices.Contains(axes, x.batchAxis()) {
		n.mixes()
	}
	return sameShape(n)
}

func topK(n *node) []*value {
	shape := n.inputs[0].dims()
	shape[n.inputs[0].axis(n.number("axis", -1))] = n.lengths(n.operand("k", 1))[0]
	return only(shape)
}

func quantize(n *node) []*value {
	if x, scale := n.inputs[0], n.inputs[1]; x.hasRows() && product(scale.dims()...) != one {
		need(scale.rank() == 1 && x.axis(n.number("axis", 1)) != x.batchAxis())
	}
	return sameShape(n)
}

// dynamicQuantize gives a scale and a zero point, both taken from the whole tensor.
func dynamicQuantize(n *node) []*value { return append(sameShape(n), shaped()) }

// matMul returns the rule for a product whose second factor is that input.
func matMul(second int) rule {
	return func(n *node) []*value {
		a, b := n.inputs[0].dims(), n.inputs[second].dims()
		need(n.sharedBut(0, second) && n.number("transBatchA", 0) == 0 && n.number("transBatchB", 0) == 0)
		for i, v := range n.inputs { // A scale or zero point may be one for each column, but not for each row.
			ofFirst := second == 1 && i == 2 || second == 3 && (i == 1 || i == 2)
			need(v == nil || !ofFirst || product(v.dims()...) == one)
		}
		return only(n.multiply(a, b))
	}
}

func (n *node) multiply(a, b []size) []size {
	for name, shape := range map[string][]size{"transA": a, "transB": b} {
		if n.number(name, 0) != 0 {
			slices.Reverse(shape[len(shape)-2:])
		}
	}
	stackA, stackB := max(len(a)-2, 0), max(len(b)-2, 0)
	need(!a[len(a)-1].batched() && !b[stackB].batched())
	return slices.Concat(n.broadcast(a[:stackA], b[:stackB]), a[stackA:len(a)-1], b[stackB+1:])
}

// gemm returns the rule for a product whose second factor and bias are those inputs.
func gemm(second, bias int) rule {
	return func(n *node) []*value {
		need(n.sharedBut(0, second, bias))
		shape := n.multiply(n.inputs[0].dims(), n.inputs[second].dims())
		if n.input(bias) != nil {
			shape = n.broadcast(shape, n.inputs[bias].dims())
		}
		return only(shape)
	}
}

func packedMatMul(n *node) []*value {
	need(n.sharedBut(0))
	return only(n.multiply(n.inputs[0].dims(), list(fixed(n.number("K", 0)), fixed(n.number("N", 0)))))
}

// einsum covers equations that state their result. An ellipsis counts as one label for many axes.
func einsum(n *node) []*value {
	terms, result, stated := strings.Cut(strings.NewReplacer(" ", "", "...", ".").Replace(n.Attributes["equation"].Text), "->")
	need(stated)
	labels := map[rune][]size{}
	for i, term := range strings.Split(terms, ",") {
		shape := n.inputs[i].dims()
		many := len(shape) - len(term) + 1
		for _, label := range term {
			count := 1
			if label == '.' {
				count = many
			}
			labels[label], shape = n.broadcast(labels[label], shape[:count]), shape[count:]
		}
	}
	var shape []size
	for _, label := range result {
		shape = append(shape, labels[label]...)
	}
	for label, dims := range labels {
		need(strings.ContainsRune(result, label) || !slices.ContainsFunc(dims, size.batched))
	}
	return only(shape)
}
