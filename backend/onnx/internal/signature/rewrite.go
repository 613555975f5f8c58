package signature

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/nerite-server/nerite/backend"
)

const zipMap = "ai.onnx.ml/ZipMap"

// unzip makes tensors of the outputs of ZipMap, which only pairs each column with its class.
func (p *parser) unzip() {
	p.unzipped = map[string]bool{}
	for _, zip := range p.Graph.Nodes {
		if zip.Op != zipMap || len(zip.Outputs) != 1 {
			continue
		}
		names, ok := p.Graph.copies(zip.Outputs[0])
		if !ok {
			continue
		}
		classes := zip.Attributes["classlabels_int64s"].Count + zip.Attributes["classlabels_strings"].Count
		for _, name := range names {
			if p.unzipped[name] = true; Find(p.Outputs, name) != nil {
				*Find(p.Outputs, name) = Value{Name: name, Type: backend.FP32, Shape: []int64{-1, int64(classes)}}
			}
		}
	}
}

// copies returns a name and those that Identity gives the same value, if no other operator uses it.
func (g *Graph) copies(name string) (names []string, ok bool) {
	names = []string{name}
	for i := 0; i < len(names); i++ {
		for _, n := range g.Nodes {
			if !slices.Contains(n.Inputs, names[i]) {
				continue
			}
			if n.Op != "Identity" || len(n.Outputs) != 1 || slices.Contains(names, n.Outputs[0]) {
				return nil, false
			}
			names = append(names, n.Outputs[0])
		}
	}
	return names, true
}

// Adapted returns the model as the runtime is to load it, or nil if that is the file as it is.
// ZipMap passes its tensor on, and StringNormalizer does not ask for a locale that is not installed.
func Adapted(path string) ([]byte, error) {
	return rewrite(path, func(w *rewriter) bool { return len(w.unzipped) > 0 || w.needsLocale })
}

// Skeleton returns the adapted model with inputs in the place of its weights, and without the shapes
// that it states for anything else. From that the runtime infers the outputs quickly and afresh. For
// each output in rankOf there is one more at the end, whose length is the rank.
func Skeleton(path string, rankOf ...string) ([]byte, error) {
	return rewrite(path, func(w *rewriter) bool {
		w.skeleton, w.rankOf = true, rankOf
		return true
	})
}

type rewriter struct {
	*parser
	skeleton bool
	rankOf   []string
	// inputs holds the names of all the graph's inputs.
	inputs []string
}

func rewrite(path string, wanted func(*rewriter) bool) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	p, err := parseFile(file)
	if err != nil {
		return nil, err
	}
	w := &rewriter{parser: p, inputs: p.Graph.Inputs}
	if !wanted(w) {
		return nil, nil
	}
	model := w.message(span{0, p.size}, "model")
	if p.err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", path, p.err)
	}
	return model, nil
}

func encode(id protowire.Number, parts ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, id, protowire.BytesType), slices.Concat(parts...))
}

func encodeNumber(id protowire.Number, number uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, id, protowire.VarintType), number)
}

// message copies a message, and rewrites the nodes that lie anywhere in it.
func (w *rewriter) message(message span, kind string) (out []byte) {
	lacksLocale := kind == "node" && w.lacksLocale(message)
	for f := range w.fields(message) {
		switch child := toTensors[kind][f.id]; {
		case kind == "model" && f.id == modelGraph:
			out = append(out, encode(f.id, w.mainGraph(f.body))...)
		case lacksLocale && f.id == nodeAttribute && w.textOf(f.body, attributeName) == "locale":
		case child == "" || child == "tensor" || child == "sparse":
			out = append(out, w.bytes(span{f.start, f.body.end})...)
		default:
			out = append(out, encode(f.id, w.message(f.body, child))...)
		}
	}
	if lacksLocale {
		out = append(out, encode(nodeAttribute, encode(attributeName, []byte("locale")),
			encode(attributeText, []byte(neutralLocale)), encodeNumber(attributeType, kindText))...)
	}
	return out
}

func (w *rewriter) mainGraph(graph span) (out []byte) {
	for f := range w.fields(graph) {
		replacement, ok := w.replace(f)
		if !ok {
			replacement = w.bytes(span{f.start, f.body.end})
		}
		out = append(out, replacement...)
	}
	for _, name := range w.rankOf {
		rank := []byte("rank of " + name)
		out = append(out, encode(graphNode, encode(nodeOp, []byte("Shape")), encode(nodeInput, []byte(name)), encode(nodeOutput, rank))...)
		out = append(out, encode(graphOutput, encode(valueName, rank))...)
	}
	return out
}

// replace returns what takes the place of a field of the main graph, if it is not to be kept.
func (w *rewriter) replace(f field) (replacement []byte, ok bool) {
	switch f.id {
	case graphNode:
		if output := w.textOf(f.body, nodeOutput); w.unzipped[output] {
			input := w.textOf(f.body, nodeInput)
			return encode(f.id, encode(nodeOp, []byte("Identity")), encode(nodeInput, []byte(input)), encode(nodeOutput, []byte(output))), true
		}
		return encode(f.id, w.message(f.body, "node")), true
	case graphOutput:
		name := w.textOf(f.body, valueName)
		if v := Find(w.Outputs, name); v.Type != 0 && (w.unzipped[name] || w.skeleton) {
			return encode(f.id, valueInfo(name, uint64(ElementType(v.Type)))), true
		}
	case graphValueInfo:
		name := w.textOf(f.body, valueName)
		v := Find(w.Outputs, name)
		return nil, w.unzipped[name] || w.skeleton && (v == nil || v.Unservable != Untyped)
	case graphInitializer:
		if w.skeleton {
			return w.weightsAsInput(f.body)
		}
	}
	return nil, false
}

func (w *rewriter) weightsAsInput(tensor span) (input []byte, ok bool) {
	const longestKept = 1 << 10
	name, external := w.textOf(tensor, tensorName), w.child(tensor, tensorExternalData)
	if tensor.end-tensor.start <= longestKept && external.start == external.end {
		return nil, false
	}
	if slices.Contains(w.inputs, name) {
		return nil, true
	}
	dims, element := w.dims(tensor)
	var shape []byte
	for _, dim := range dims {
		shape = append(shape, encode(shapeDim, encodeNumber(dimValue, uint64(dim)))...)
	}
	return encode(graphInput, valueInfo(name, element, encode(tensorTypeShape, shape))), true
}

func valueInfo(name string, element uint64, shape ...[]byte) []byte {
	tensor := encode(typeTensor, encodeNumber(tensorTypeElement, element), slices.Concat(shape...))
	return slices.Concat(encode(valueName, []byte(name)), encode(valueType, tensor))
}

// lacksLocale reports whether a node is a StringNormalizer for English, which is the default, on a
// machine without that locale. Another language may have rules of its own, and is left to fail.
func (p *parser) lacksLocale(node span) bool {
	if p.textOf(node, nodeOp) != "StringNormalizer" {
		return false
	}
	locale := ""
	for f := range p.fields(node) {
		if f.id == nodeAttribute && p.textOf(f.body, attributeName) == "locale" {
			locale = p.textOf(f.body, attributeText)
		}
	}
	if locale == "" {
		locale = "en_US.UTF-8"
	}
	return (strings.HasPrefix(locale, "en_") || strings.HasPrefix(locale, "en-")) && !hasLocale(locale)
}
