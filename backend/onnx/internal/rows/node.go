package rows

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nerite-server/nerite/backend/onnx/internal/signature"
)

// A node is one use of an operator, with what is known of its inputs.
type node struct {
	*scope
	signature.Node
	inputs []*value
	// accounted lists the inputs that may count rows, because the rule has found their use harmless.
	accounted []int
}

// A rule returns the shapes of an operator's outputs, and fails where rows could be mixed. Every
// output has the shape of the last one returned.
type rule func(n *node) []*value

func (n *node) describe() string {
	op := n.Op[strings.LastIndex(n.Op, "/")+1:]
	if n.Name != "" {
		return fmt.Sprintf("the %s node '%s'", op, n.Name)
	}
	return fmt.Sprintf("the %s node that makes '%s'", op, n.Outputs[0])
}

// apply runs the operator's rule, and then makes the checks that all operators have in common.
func (n *node) apply() []*value {
	n.steps++
	need(n.steps < mostSteps)
	if function := n.functions[n.Op]; function != nil {
		return n.call(function)
	}
	if n.Op == "If" {
		return n.choose()
	}
	rule := rules[n.Op]
	need(rule != nil)
	outputs := rule(n)
	for len(outputs) < len(n.Outputs) {
		outputs = append(outputs, shaped(outputs[len(outputs)-1].shape))
	}
	outputs = outputs[:len(n.Outputs)]
	n.fold(outputs[0])
	n.followIndex(outputs[0])
	blocks := zero
	for i, v := range n.inputs {
		if v == nil {
			continue
		}
		n.checkUse(i, outputs)
		if v.hasRows() {
			need(blocks == zero || blocks == v.blocks)
			blocks = v.blocks
		}
	}
	for _, v := range outputs {
		if n.withElements(v); v.hasRows() {
			row, _ := product(v.shape...).over(batch)
			need(!row.batched() && !slices.ContainsFunc(v.shape[v.batchAxis()+1:], size.batched))
			v.blocks = firstSet(v.blocks, blocks, one)
		} else if blocks != zero && n.Op != "Shape" && n.Op != "Size" && n.Op != "CastLike" {
			n.mixes()
		}
	}
	return outputs
}

// checkUse makes sure that nothing that an input tells of the batch is lost sight of.
func (n *node) checkUse(input int, outputs []*value) {
	v := n.inputs[input]
	if v.doubt != "" && n.Op != "Shape" {
		n.suspect("%s", v.doubt)
	}
	if !v.countsRows() || slices.Contains(n.accounted, input) {
		return
	}
	doubt := n.describe() + " computes with the number of rows"
	if n.Op == "Max" { // PyTorch broadcasts indices with it, only to take the shape.
		outputs[0].doubt = doubt
	} else {
		n.suspect("%s", doubt)
	}
}

func firstSet(sizes ...size) size {
	return sizes[slices.IndexFunc(sizes, func(s size) bool { return s != zero })]
}

func (n *node) account(input int) { n.accounted = append(n.accounted, input) }

// mixes notes that the node is sure to combine rows. Its shapes can still be followed.
func (n *node) mixes() { n.suspect("%s reaches across rows", n.describe()) }

// along notes that the operator combines the elements along an axis of a value.
func (n *node) along(v *value, axis int) {
	if v.batchAxis() == axis {
		n.mixes()
	}
}

func (n *node) call(function *signature.Graph) []*value {
	need(n.depth < deepestCall)
	inner := n.newScope(function, nil)
	inner.depth, inner.arguments = n.depth+1, maps.Clone(function.Defaults)
	maps.Copy(inner.arguments, n.Attributes)
	for i, name := range function.Inputs {
		inner.values[name] = n.input(i)
	}
	return inner.results()
}

func (s *scope) results() (outputs []*value) {
	for _, name := range s.graph.Outputs {
		outputs = append(outputs, s.find(name))
		need(outputs[len(outputs)-1] != nil)
	}
	return outputs
}

// choose is the rule of If, whose condition must be the same for every batch.
func (n *node) choose() []*value {
	branch := func(name string) []*value { return n.newScope(n.Attributes[name].Graph, n.scope).results() }
	need(n.sharedBut())
	switch condition := n.inputs[0].elements; {
	case slices.Equal(condition, list(one)):
		return branch("then_branch")
	case slices.Equal(condition, list(zero)):
		return branch("else_branch")
	}
	outputs := branch("then_branch")
	for i, other := range branch("else_branch") {
		v := outputs[i]
		need(!v.countsRows() && !other.countsRows())
		if v.shape != nil && other.shape != nil && slices.Equal(v.shape, other.shape) && v.blocks == other.blocks {
			outputs[i] = n.withElements(&value{shape: v.shape, blocks: v.blocks})
		} else {
			need(v.shared() && other.shared())
			outputs[i] = &value{}
		}
	}
	return outputs
}

// input returns nil for an input that is left out.
func (n *node) input(i int) *value {
	if i < len(n.inputs) {
		return n.inputs[i]
	}
	return nil
}

func (n *node) given() []*value {
	return slices.DeleteFunc(slices.Clone(n.inputs), func(v *value) bool { return v == nil })
}

// sharedBut reports whether all the inputs, apart from these, are shared.
func (n *node) sharedBut(except ...int) bool {
	for i, v := range n.inputs {
		if v != nil && !v.shared() && !slices.Contains(except, i) {
			return false
		}
	}
	return true
}

// wants reports whether the node has that optional output.
func (n *node) wants(output int) bool { return output < len(n.Outputs) && n.Outputs[output] != "" }

// number returns an attribute that is an integer.
func (n *node) number(name string, absent int64) int64 {
	if attribute, ok := n.Attributes[name]; ok {
		return n.fromFloat(attribute.Numbers[0]).number()
	}
	return absent
}

// operand returns a list that older versions of the operator take as an attribute and newer ones
// as an input, or nil if it is absent. For a list that is only ever one of them, the name is "" or
// the input is -1.
func (n *node) operand(name string, input int) []size {
	sizes := []size{}
	if attribute, ok := n.Attributes[name]; ok {
		need(len(attribute.Numbers) == attribute.Count)
		for _, number := range attribute.Numbers {
			sizes = append(sizes, n.fromFloat(number))
		}
		return sizes
	}
	if input < 0 || n.input(input) == nil {
		return nil
	}
	need(n.inputs[input].elements != nil)
	return append(sizes, n.inputs[input].elements...)
}

// sizes returns an input that is a list of sizes. The rule must account for the batch among them.
func (n *node) sizes(input int) []size {
	n.account(input)
	return n.operand("", input)
}

// lengths turns sizes into the dimensions of a shape.
func (n *node) lengths(sizes []size) []size {
	dims := append([]size{}, sizes...)
	for i, s := range dims {
		if !s.length() {
			dims[i] = n.derived("length", s)
		}
	}
	return dims
}

// axes returns the node's list of axes, counted among so many.
func (n *node) axes(input, rank int) (axes []int) {
	for _, axis := range n.operand("axes", input) {
		axes = append(axes, axisAmong(axis.number(), rank))
	}
	return axes
}

// axesOrAll is axes for an operator that applies to every axis where it names none.
func (n *node) axesOrAll(input, rank int) []int {
	axes := n.axes(input, rank)
	if len(axes) == 0 {
		for axis := range rank {
			axes = append(axes, axis)
		}
	}
	return axes
}
