package signature

import (
	"encoding/binary"
	"math"

	"google.golang.org/protobuf/encoding/protowire"
)

// Field numbers of onnx.proto for the parts of a graph.
const (
	modelFunction                                                   = 25
	functionName, functionInput, functionOutput, functionNode       = 1, 4, 5, 7
	functionDomain, functionDefault, functionOverload               = 10, 11, 13
	graphNode, graphValueInfo                                       = 1, 13
	nodeInput, nodeOutput, nodeName, nodeOp                         = 1, 2, 3, 4
	nodeAttribute, nodeDomain, nodeOverload                         = 5, 7, 8
	attributeName, attributeFloat, attributeInt, attributeText      = 1, 2, 3, 4
	attributeTensor, attributeGraph, attributeFloats, attributeInts = 5, 6, 7, 8
	attributeTexts, attributeType, attributeReference               = 9, 20, 21
	tensorDims, tensorElement, tensorFloats, tensorInt32s           = 1, 2, 4, 5
	tensorInt64s, tensorRaw                                         = 7, 9
)

// Values of the enums of onnx.proto.
const (
	elementFloat, elementInt32, elementInt64, elementBool = 1, 6, 7, 9
	kindFloat, kindInt, kindText                          = 1, 2, 3
)

// MostNumbers is the length of the longest list or tensor whose contents are read. Those that
// describe shapes are far shorter, and weights are of no interest.
const MostNumbers = 64

// A Graph is the structure of a model, of a function or of a branch.
type Graph struct {
	Inputs, Outputs []string
	Nodes           []Node
	Constants       map[string]Constant
	// Defaults are the attributes that a call of a function may leave out.
	Defaults map[string]Attribute
}

// A Node is one use of an operator.
type Node struct {
	// Op begins with the operator's domain and a slash, unless that is ONNX's own.
	Op, Name        string
	Inputs, Outputs []string
	Attributes      map[string]Attribute
}

// An Attribute has the fields that its kind uses.
type Attribute struct {
	// Numbers has one number or a list of them. It is nil if Count is above MostNumbers.
	Numbers []float64
	// Count is the length of a list of numbers or of texts.
	Count  int
	Text   string
	Tensor *Constant
	Graph  *Graph
	// Reference names the attribute of the enclosing function that gives the value.
	Reference string
}

// A Constant is a tensor that is stored in the file.
type Constant struct {
	Shape []int64
	// Numbers is nil for a tensor that is large or of an unusual type.
	Numbers []float64
}

func qualify(domain, op, overload string) string {
	if overload != "" {
		op += ":" + overload
	}
	if domain == "" || domain == "ai.onnx" {
		return op
	}
	return domain + "/" + op
}

func (p *parser) textOf(message span, id protowire.Number) string {
	return p.text(p.child(message, id))
}

// readGraph adds to g, because protobuf merges a message that is given twice.
func (p *parser) readGraph(message span, g *Graph) *Graph {
	if g.Constants == nil {
		g.Constants = map[string]Constant{}
	}
	for f := range p.fields(message) {
		switch f.id {
		case graphNode:
			g.Nodes = append(g.Nodes, p.node(f.body))
		case graphInitializer:
			g.Constants[p.textOf(f.body, tensorName)] = p.constant(f.body)
		case graphInput:
			g.Inputs = append(g.Inputs, p.textOf(f.body, valueName))
		case graphOutput:
			g.Outputs = append(g.Outputs, p.textOf(f.body, valueName))
		}
	}
	return g
}

func (p *parser) function(message span) (op string, g *Graph) {
	g = &Graph{Defaults: map[string]Attribute{}}
	for f := range p.fields(message) {
		switch f.id {
		case functionInput:
			g.Inputs = append(g.Inputs, p.text(f.body))
		case functionOutput:
			g.Outputs = append(g.Outputs, p.text(f.body))
		case functionNode:
			g.Nodes = append(g.Nodes, p.node(f.body))
		case functionDefault:
			g.Defaults[p.textOf(f.body, attributeName)] = p.attribute(f.body)
		}
	}
	return qualify(p.textOf(message, functionDomain), p.textOf(message, functionName), p.textOf(message, functionOverload)), g
}

func (p *parser) op(node span) string {
	return qualify(p.textOf(node, nodeDomain), p.textOf(node, nodeOp), p.textOf(node, nodeOverload))
}

func (p *parser) node(message span) Node {
	n := Node{Op: p.op(message), Attributes: map[string]Attribute{}}
	for f := range p.fields(message) {
		switch f.id {
		case nodeInput:
			n.Inputs = append(n.Inputs, p.text(f.body))
		case nodeOutput:
			n.Outputs = append(n.Outputs, p.text(f.body))
		case nodeName:
			n.Name = p.text(f.body)
		case nodeAttribute:
			n.Attributes[p.textOf(f.body, attributeName)] = p.attribute(f.body)
		}
	}
	return n
}

func (p *parser) attribute(message span) (a Attribute) {
	var kind uint64
	for f := range p.fields(message) {
		switch f.id {
		case attributeFloat, attributeFloats:
			p.numbers(f, true, a.add)
		case attributeInt, attributeInts:
			p.numbers(f, false, a.add)
		case attributeTexts:
			a.Count++
		case attributeText:
			a.Text = p.text(f.body)
		case attributeTensor:
			a.Tensor = new(p.constant(f.body))
		case attributeGraph:
			a.Graph = p.readGraph(f.body, &Graph{})
		case attributeReference:
			a.Reference = p.text(f.body)
		case attributeType:
			kind = f.number
		}
	}
	if a.Count == 0 && (kind == kindFloat || kind == kindInt) {
		a.add(0) // Some writers leave a zero out.
	}
	return a
}

func (a *Attribute) add(number float64) {
	if a.Count++; a.Count <= MostNumbers {
		a.Numbers = append(a.Numbers, number)
	} else {
		a.Numbers = nil
	}
}

// numbers passes on the floats or integers of a field, which holds one or a packed list.
func (p *parser) numbers(f field, floats bool, add func(float64)) {
	switch {
	case f.kind == protowire.Fixed32Type:
		add(float64(math.Float32frombits(uint32(f.number))))
	case f.kind == protowire.VarintType:
		add(float64(int64(f.number)))
	case floats:
		for data := p.bytes(f.body); len(data) >= 4; data = data[4:] {
			add(float64(math.Float32frombits(binary.LittleEndian.Uint32(data))))
		}
	default:
		for data := p.bytes(f.body); len(data) > 0; {
			number, size := protowire.ConsumeVarint(data)
			if size < 0 {
				return
			}
			add(float64(int64(number)))
			data = data[size:]
		}
	}
}

func (p *parser) dims(tensor span) (shape []int64, element uint64) {
	for f := range p.fields(tensor) {
		switch f.id {
		case tensorDims:
			p.numbers(f, false, func(dim float64) { shape = append(shape, int64(dim)) })
		case tensorElement:
			element = f.number
		}
	}
	return shape, element
}

func (p *parser) constant(tensor span) Constant {
	shape, element := p.dims(tensor)
	count := 1.0
	for _, dim := range shape {
		count *= float64(dim)
	}
	width := map[uint64]int{elementFloat: 4, elementInt32: 4, elementInt64: 8, elementBool: 1}[element]
	if count > MostNumbers || width == 0 {
		return Constant{Shape: shape}
	}
	var list Attribute
	for f := range p.fields(tensor) {
		switch f.id {
		case tensorFloats, tensorInt32s, tensorInt64s:
			p.numbers(f, f.id == tensorFloats, list.add)
		case tensorRaw:
			for data := p.bytes(f.body); len(data) >= width; data = data[width:] {
				list.add(decode(data, element))
			}
		}
	}
	if list.Count != int(count) { // The numbers are in another file.
		return Constant{Shape: shape}
	}
	return Constant{shape, list.Numbers}
}

func decode(data []byte, element uint64) float64 {
	switch element {
	case elementFloat:
		return float64(math.Float32frombits(binary.LittleEndian.Uint32(data)))
	case elementInt32:
		return float64(int32(binary.LittleEndian.Uint32(data)))
	case elementInt64:
		return float64(int64(binary.LittleEndian.Uint64(data)))
	}
	return float64(data[0])
}
