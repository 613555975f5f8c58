package signature

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// Field numbers of onnx.proto.
const (
	modelIRVersion, modelGraph                             = 1, 7
	graphInitializer, graphInput, graphOutput, graphSparse = 5, 11, 12, 15
	sparseValues                                           = 1
	tensorName, tensorExternalData                         = 8, 13
	entryKey, entryValue                                   = 1, 2
	valueName, valueType                                   = 1, 2
	typeTensor, typeSequence, typeMap, typeOptional        = 1, 4, 5, 9
	optionalElement                                        = 1
	tensorTypeElement, tensorTypeShape                     = 1, 2
	shapeDim, dimValue, dimParam                           = 1, 1, 2
)

// overridableSince is the IR version from which an initializer that is also an input can be fed.
const overridableSince = 4

// A span is a range of the file.
type span struct{ start, end int64 }

// A field of a message holds a number or a body, as its wire type says.
type field struct {
	id     protowire.Number
	kind   protowire.Type
	number uint64
	start  int64 // Of the tag.
	body   span
}

// A parser walks messages through a small window on the file, so that skipping weights is free.
// After its first error it finds no more fields.
type parser struct {
	Signature
	initializers, externalFiles map[string]bool
	// unzipped holds the values that ZipMap would make lists of maps.
	unzipped    map[string]bool
	needsLocale bool

	file   io.ReaderAt
	size   int64
	window []byte
	offset int64 // Of the window.
	err    error
}

func parse(file io.ReaderAt, size int64) (*parser, error) {
	p := &parser{file: file, size: size, initializers: map[string]bool{}, externalFiles: map[string]bool{}}
	p.survey(span{0, size}, "model", 0) // It goes first, because it bounds the nesting.
	p.Graph, p.Functions = &Graph{}, map[string]*Graph{}
	var version uint64
	for f := range p.fields(span{0, size}) {
		switch f.id {
		case modelIRVersion:
			version = f.number
		case modelGraph:
			p.graph(f.body)
			p.readGraph(f.body, p.Graph)
		case modelFunction:
			op, body := p.function(f.body)
			p.Functions[op] = body
		}
	}
	if p.err != nil {
		return nil, p.err
	}
	if len(p.Outputs) == 0 {
		return nil, errors.New("it holds no graph with outputs")
	}
	p.unzip()
	p.Inputs = slices.DeleteFunc(p.Inputs, func(v Value) bool { return p.initializers[v.Name] && version < overridableSince })
	for i := range p.Inputs {
		p.Inputs[i].Optional = p.Inputs[i].Optional || p.initializers[p.Inputs[i].Name]
	}
	return p, nil
}

// bytes returns a part of the file, which is valid until the next call.
func (p *parser) bytes(s span) []byte {
	const windowSize = 16 << 10
	if s.start < p.offset || s.end > p.offset+int64(len(p.window)) {
		size := int(min(max(s.end-s.start, windowSize), p.size-s.start))
		p.offset, p.window = s.start, slices.Grow(p.window[:0], size)[:size]
		if n, err := p.file.ReadAt(p.window, p.offset); n < size {
			p.err = err
		}
	}
	return p.window[s.start-p.offset : s.end-p.offset]
}

func (p *parser) text(s span) string { return string(p.bytes(s)) }

func (p *parser) fields(message span) func(yield func(field) bool) {
	return func(yield func(field) bool) {
		for message.start < message.end && p.err == nil {
			f, ok := p.next(message)
			if !ok {
				p.err = fmt.Errorf("it is cut short or damaged at byte %d of %d", message.start, p.size)
			}
			if !ok || !yield(f) {
				return
			}
			message.start = f.body.end
		}
	}
}

// next reads the first field of rest. The body of a number is empty, and lies at the field's end.
func (p *parser) next(rest span) (f field, ok bool) {
	const longestHead = 20
	head := p.bytes(span{rest.start, min(rest.start+longestHead, rest.end)})
	id, kind, tagSize := protowire.ConsumeTag(head)
	if tagSize < 0 {
		return f, false
	}
	f.id, f.kind, f.start = id, kind, rest.start
	var size int
	switch kind {
	case protowire.VarintType, protowire.BytesType:
		f.number, size = protowire.ConsumeVarint(head[tagSize:])
	case protowire.Fixed32Type:
		var bits uint32
		bits, size = protowire.ConsumeFixed32(head[tagSize:])
		f.number = uint64(bits)
	default:
		size = protowire.ConsumeFieldValue(id, kind, head[tagSize:])
	}
	start := rest.start + int64(tagSize+size)
	f.body = span{start, start}
	if kind == protowire.BytesType {
		f.body.end += int64(f.number)
		return f, size >= 0 && f.number <= uint64(rest.end-start)
	}
	return f, size >= 0
}

// child returns the body of a message's field, which is empty if the field is absent.
func (p *parser) child(message span, id protowire.Number) span {
	for f := range p.fields(message) {
		if f.id == id {
			return f.body
		}
	}
	return span{message.end, message.end}
}

func (p *parser) graph(graph span) {
	for f := range p.fields(graph) {
		switch f.id {
		case graphInitializer:
			p.initializer(f.body)
		case graphSparse:
			p.initializer(p.child(f.body, sparseValues))
		case graphInput:
			p.Inputs = append(p.Inputs, p.value(f.body, true))
		case graphOutput:
			p.Outputs = append(p.Outputs, p.value(f.body, false))
		}
	}
}

func (p *parser) initializer(tensor span) {
	p.initializers[p.text(p.child(tensor, tensorName))] = true
}

// toTensors lists, for each message of onnx.proto, the fields through which a tensor is reached.
var toTensors = map[string]map[protowire.Number]string{
	"model":     {modelGraph: "graph", modelFunction: "function"},
	"function":  {functionNode: "node", functionDefault: "attribute"},
	"graph":     {graphNode: "node", graphInitializer: "tensor", graphSparse: "sparse"},
	"node":      {nodeAttribute: "attribute"},
	"attribute": {attributeTensor: "tensor", attributeGraph: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
	"sparse":    {sparseValues: "tensor", 2: "tensor"},
}

// survey notes the files of the tensors anywhere in a message, and any need for a locale.
func (p *parser) survey(message span, kind string, depth int) {
	const deepest = 100 // As in protobuf's own parsers.
	if depth > deepest {
		p.err = fmt.Errorf("it nests more than %d messages", deepest)
	}
	p.needsLocale = p.needsLocale || kind == "node" && p.lacksLocale(message)
	children := toTensors[kind]
	for f := range p.fields(message) {
		if child, ok := children[f.id]; ok {
			p.survey(f.body, child, depth+1)
		} else if kind == "tensor" && f.id == tensorExternalData && p.text(p.child(f.body, entryKey)) == "location" {
			p.externalFiles[filepath.Clean(p.textOf(f.body, entryValue))] = true
		}
	}
}

func (p *parser) value(info span, isInput bool) Value {
	v := Value{Name: p.text(p.child(info, valueName))}
	kind := p.child(info, valueType)
	if optional := p.child(kind, typeOptional); optional.start < optional.end {
		if !isInput {
			v.Unservable = "an optional value"
			return v
		}
		v.Optional, kind = true, p.child(optional, optionalElement)
	}
	v.Unservable = Untyped
	for f := range p.fields(kind) {
		switch f.id {
		case typeTensor:
			p.tensorType(f.body, &v)
		case typeSequence:
			v.Type, v.Unservable = 0, "a sequence"
		case typeMap:
			v.Type, v.Unservable = 0, "a map"
		}
	}
	return v
}

func (p *parser) tensorType(tensor span, v *Value) {
	for f := range p.fields(tensor) {
		switch f.id {
		case tensorTypeElement:
			if v.Type, v.Unservable = DataType(f.number), ""; f.number == 0 {
				v.Unservable = Untyped
			} else if v.Type == 0 {
				v.Unservable = fmt.Sprintf("a tensor of ONNX element type %d", f.number)
			}
		case tensorTypeShape:
			v.Shape, v.Symbols = []int64{}, nil
			for dim := range p.fields(f.body) {
				if dim.id == shapeDim {
					size, symbol := p.dimension(dim.body)
					v.Shape, v.Symbols = append(v.Shape, size), append(v.Symbols, symbol)
				}
			}
			v.Stated = slices.Clone(v.Shape)
		}
	}
}

func (p *parser) dimension(dim span) (size int64, symbol string) {
	size = -1
	for f := range p.fields(dim) {
		switch f.id {
		case dimValue:
			size = max(int64(f.number), -1)
		case dimParam:
			symbol = p.text(f.body)
		}
	}
	return size, symbol
}
