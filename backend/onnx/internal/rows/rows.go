// Package rows proves, from a model's graph, that each row of the outputs depends on the same row
// of the inputs and on nothing else, so that requests may share a run.
//
// It follows the batch dimension through every operator that leads to an output, with shapes as
// products of symbols. It errs on one side only: an operator or a use of one that it has no rule
// for counts as mixing the rows.
package rows

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"

	"github.com/nerite-server/nerite/backend/onnx/internal/signature"
)

// A Verdict is what is known of a graph whose inputs all begin with the batch dimension.
type Verdict struct {
	// Doubt is empty if the rows are independent. Otherwise it names the first place that may mix them.
	Doubt string
	// RowForRow reports that each output is shown to have one row for each row of the inputs.
	RowForRow bool
}

// Bounds on the work for a graph whose functions call each other without end.
const mostSteps, deepestCall = 1 << 20, 50

type analysis struct {
	symbols
	functions map[string]*signature.Graph
	steps     int
	doubt     string
}

// Analyze follows the inputs that requests give to the outputs that they get.
func Analyze(file *signature.Signature, inputs, outputs []string) Verdict {
	if file.Graph == nil {
		return Verdict{Doubt: "the graph of a file in this format is not read"}
	}
	a := &analysis{symbols: symbols{named: map[string]size{}, limits: map[size]size{}}, functions: file.Functions}
	top := a.newScope(file.Graph, nil)
	for _, v := range file.Inputs {
		if slices.Contains(inputs, v.Name) {
			top.values[v.Name] = a.input(v)
		}
	}
	rowForRow := true
	for _, name := range outputs {
		if v := top.find(name); v == nil || v.batchAxis() != 0 || v.shape[0] != batch {
			a.suspect("the first dimension of the output '%s' is not shown to be the batch", name)
			rowForRow = false
		} else if v.countsRows() {
			a.suspect("the output '%s' depends on where a row lies in the batch", name)
		}
	}
	return Verdict{a.doubt, rowForRow}
}

func (a *analysis) suspect(format string, args ...any) {
	a.doubt = cmp.Or(a.doubt, fmt.Sprintf(format, args...))
}

func (a *analysis) input(v signature.Value) *value {
	switch {
	case len(v.Shape) == 0 || v.Shape[0] != -1:
		a.suspect("the input '%s' is not known to begin with the batch", v.Name)
		return &value{}
	case v.Optional:
		a.suspect("the input '%s' is optional", v.Name)
	case v.Symbols[0] != "" && slices.Contains(v.Symbols[1:], v.Symbols[0]):
		a.suspect("the input '%s' has its first dimension twice", v.Name)
	}
	shape := list(batch)
	for i := 1; i < len(v.Shape); i++ {
		switch {
		case v.Shape[i] >= 0:
			shape = append(shape, fixed(v.Shape[i]))
		case v.Symbols[i] != "":
			shape = append(shape, a.derived("input "+v.Symbols[i]))
		default:
			shape = append(shape, a.someLength())
		}
	}
	return &value{shape: shape, blocks: one}
}

// A scope holds the values of one graph, which are worked out when they are first needed.
type scope struct {
	*analysis
	graph     *signature.Graph
	parent    *scope
	producers map[string]*signature.Node
	values    map[string]*value
	// arguments are the attributes of the call, and depth the number of calls, within a function.
	arguments map[string]signature.Attribute
	depth     int
}

func (a *analysis) newScope(graph *signature.Graph, parent *scope) *scope {
	s := &scope{analysis: a, graph: graph, parent: parent, producers: map[string]*signature.Node{}, values: map[string]*value{}}
	if parent != nil {
		s.arguments, s.depth = parent.arguments, parent.depth
	}
	for i := range graph.Nodes {
		for _, name := range graph.Nodes[i].Outputs {
			s.producers[name] = &graph.Nodes[i]
		}
	}
	return s
}

// find returns nil for an input that is left out.
func (s *scope) find(name string) *value {
	if v, ok := s.values[name]; ok || name == "" {
		return v
	}
	s.values[name] = &value{} // This also ends a cycle, which the runtime refuses.
	if producer := s.producers[name]; producer != nil {
		for i, v := range s.evaluate(producer) {
			s.values[producer.Outputs[i]] = v
		}
		delete(s.values, "")
	} else if constant, ok := s.graph.Constants[name]; ok {
		attempt(func() { s.values[name] = s.constant(constant) })
	} else if s.parent != nil {
		s.values[name] = s.parent.find(name)
	}
	return s.values[name]
}

func (a *analysis) constant(c signature.Constant) *value {
	v := shaped()
	for _, dim := range c.Shape {
		v.shape = append(v.shape, fixed(dim))
	}
	for _, number := range c.Numbers {
		v.elements = append(v.elements, a.fromFloat(number))
	}
	return a.withElements(v)
}

// withElements gives a small value unknown elements where it has none, so that it can be put
// together with known ones.
func (a *analysis) withElements(v *value) *value {
	if _, ok := v.small(); ok && v.elements == nil {
		v.fill(func([]int64) size { return a.someNumber() })
	}
	return v
}

var errNoRule = errors.New("no rule covers this use of the operator")

// need abandons a rule whose condition is not met.
func need(condition bool) {
	if !condition {
		panic(errNoRule)
	}
}

// attempt reports whether a rule held. The rules take a node to be well formed, so one that lacks
// an input or an axis fails here as well. The runtime will say what is wrong with it.
func attempt(rule func()) (held bool) {
	defer func() {
		if cause := recover(); cause != nil {
			if _, malformed := cause.(runtime.Error); !malformed && cause != any(errNoRule) {
				panic(cause)
			}
		}
	}()
	rule()
	return true
}

// evaluate returns a value for each output of the node.
func (s *scope) evaluate(source *signature.Node) []*value {
	n := &node{scope: s, Node: *source}
	n.Attributes = maps.Clone(source.Attributes)
	branches := false
	for name, attribute := range source.Attributes {
		if given, ok := s.arguments[attribute.Reference]; ok {
			n.Attributes[name] = given
		} else if attribute.Reference != "" {
			delete(n.Attributes, name)
		}
		branches = branches || n.Attributes[name].Graph != nil
	}
	for _, name := range n.Inputs {
		n.inputs = append(n.inputs, s.find(name))
	}
	var outputs []*value
	if !attempt(func() { outputs = n.apply()[:len(n.Outputs)] }) {
		// Any operator makes shared values of shared values, unless it draws lots or reaches for others.
		if branches || s.functions[n.Op] != nil || slices.Contains(random, n.Op) || !n.sharedBut() {
			s.suspect("%s may reach across rows", n.describe())
		}
		outputs = nil
		for range n.Outputs {
			outputs = append(outputs, &value{})
		}
	}
	return outputs
}

var random = strings.Fields("Bernoulli Dropout Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike")
