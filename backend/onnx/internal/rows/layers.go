package rows

import "slices"

// The rules in this file are those of operators that have a batch axis of their own, and treat
// each item along it by itself.

// items returns the size of that axis of the first input, after checking that the batch lies on no
// other, and that the inputs not listed are shared. The listed ones must have the same first axis.
func (n *node) items(others ...int) size {
	x := n.inputs[0]
	need(x.rank() >= 2 && x.batchAxis() <= 0 && n.sharedBut(append(others, 0)...))
	for _, i := range others {
		need(n.input(i) == nil || n.inputs[i].shape[0] == x.shape[0])
	}
	return x.shape[0]
}

func perItem(n *node) []*value {
	n.items()
	return sameShape(n)
}

func batchNormalization(n *node) []*value {
	if n.inputs[0].hasRows() && (n.number("training_mode", 0) != 0 || len(n.Outputs) > 1) {
		n.mixes()
	}
	return append(perItem(n), &value{shape: list(n.someLength())})
}

func resized(n *node) []*value {
	shape := list(n.items())
	for range n.inputs[0].rank() - 1 {
		shape = append(shape, n.someLength())
	}
	return only(shape)
}

// convolution returns the rule for one whose weights are that input.
func convolution(weights int) rule {
	return func(n *node) []*value {
		kernel := n.inputs[weights].dims()
		return only(list(n.items(), kernel[0]), n.windows(kernel[2:]))
	}
}

func pool(n *node) []*value {
	need(!n.wants(1)) // The indices of MaxPool count from the start of the batch.
	return only(list(n.items(), n.inputs[0].shape[1]), n.windows(n.operand("kernel_shape", -1)))
}

// windows returns how often a kernel fits along each axis of the picture.
func (n *node) windows(kernel []size) []size {
	setting := func(name string, i int, absent int64) int64 {
		if values := n.operand(name, -1); values != nil {
			return values[i].number()
		}
		return absent
	}
	dims, padding := n.inputs[0].dims()[2:], n.Attributes["auto_pad"].Text
	for i, dim := range dims {
		stride, pads := setting("strides", i, 1), setting("pads", i, 0)+setting("pads", len(dims)+i, 0)
		room := dim.constant + pads - (kernel[i].constant-1)*setting("dilations", i, 1) - 1
		switch {
		case !dim.known() || !kernel[i].known() || n.number("ceil_mode", 0) != 0 && room%stride != 0:
			dims[i] = n.someLength()
		case padding == "SAME_UPPER" || padding == "SAME_LOWER":
			dims[i] = fixed((dim.constant + stride - 1) / stride)
		default:
			dims[i] = fixed(room/stride + 1)
		}
	}
	return dims
}

func globalPool(n *node) []*value {
	need(n.number("channels_last", 0) == 0)
	return only(list(n.items(), n.inputs[0].shape[1]), slices.Repeat(list(one), n.inputs[0].rank()-2))
}

// recurrent is the rule of layers whose first axis is time, and whose second is the batch.
func recurrent(n *node) []*value {
	const lengths, hidden, cell = 4, 5, 6
	x := n.inputs[0]
	need(n.number("layout", 0) == 0 && x.batchAxis() == 1 && n.sharedBut(0, lengths, hidden, cell))
	for i, axis := range map[int]int{lengths: 0, hidden: 1, cell: 1} {
		need(n.input(i) == nil || n.inputs[i].shape[axis] == x.shape[1])
	}
	state := list(n.inputs[2].shape[0], x.shape[1], n.inputs[2].shape[2])
	return []*value{shaped(x.shape[:1], state), shaped(state)}
}

func classifier(n *node) []*value {
	return []*value{shaped(list(n.items())), shaped(list(n.items(), n.someLength()))}
}

func regressor(n *node) []*value {
	width := n.someLength()
	switch n.Op {
	case ml + "LinearRegressor":
		width = fixed(n.number("targets", 1))
	case ml + "SVMRegressor":
		width = one
	case ml + "TreeEnsemble", ml + "TreeEnsembleRegressor":
		width = fixed(n.number("n_targets", 1))
	}
	others := make([]int, len(n.inputs))
	for i := range others {
		others[i] = i
	}
	return only(list(n.items(others...), width))
}

func oneHotEncoder(n *node) []*value {
	return only(n.inputs[0].dims(), list(fixed(int64(n.Attributes["cats_int64s"].Count+n.Attributes["cats_strings"].Count))))
}

// attention is the rule of ONNX's own operator, without a cache of keys and values.
func attention(n *node) []*value {
	const mask = 3
	query := n.inputs[0].dims()
	need(len(n.Outputs) == 1 && n.sharedBut(0, 1, 2, mask) && n.inputs[0].batchAxis() == 0)
	need(n.inputs[1].shape[0] == query[0] && n.inputs[2].shape[0] == query[0])
	if m := n.input(mask); m != nil {
		need(m.batchAxis() <= 0 && (m.rank() == 4 && (m.shape[0] == one || m.shape[0] == query[0]) || m.rank() < 4 && m.shared()))
	}
	if len(query) == 4 {
		return only(query[:3], n.inputs[2].dims()[3:])
	}
	return only(query[:2], list(n.attended(n.inputs[2].shape[2], n.number("q_num_heads", 0) == n.number("kv_num_heads", 0))))
}

// attended returns the width of the result, which is that of the values where all is regular.
func (n *node) attended(width size, regular bool) size {
	if regular {
		return width
	}
	return n.someLength()
}

// fusedAttention returns the rule of an operator that ONNX Runtime's optimizer writes. The mask and
// the data are those inputs, and the mask is followed by a cache or a bias that is added to the scores.
func fusedAttention(mask int, data ...int) rule {
	return func(n *node) []*value {
		const bias = 5
		perItem := append(slices.Clone(data), mask)
		if b := n.input(bias); b != nil && b.shape[0] != one {
			perItem = append(perItem, bias)
		}
		need(len(n.Outputs) == 1 && len(n.inputs) <= bias+1 && (mask == 4 || n.input(4) == nil) && n.inputs[0].rank() == 3)
		return only(list(n.items(perItem...), n.inputs[0].shape[1], n.someLength()))
	}
}

func skipNormalization(n *node) []*value {
	need(!n.wants(1) && !n.wants(2))
	n.items(1)
	return only(n.inputs[0].dims())
}

func embedNormalization(n *node) []*value {
	const segments, words, mask, positions = 1, 2, 7, 8
	perItem := []int{segments, mask}
	if p := n.input(positions); p != nil && p.shape[0] != one {
		perItem = append(perItem, positions)
	}
	embedded := list(n.items(perItem...), n.inputs[0].shape[1], n.inputs[words].shape[1])
	return []*value{shaped(embedded), shaped(embedded[:1]), shaped(embedded)}
}
