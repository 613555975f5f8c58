// Package onnxtest writes small ONNX files for tests.
package onnxtest

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/backend/onnx/internal/signature"
)

// A Part is an encoded field of an ONNX message.
type Part = []byte

// Field encodes a field that holds a message, a text or bytes.
func Field(id protowire.Number, parts ...Part) Part {
	return protowire.AppendBytes(protowire.AppendTag(nil, id, protowire.BytesType), slices.Concat(parts...))
}

// Number encodes a field that holds an integer.
func Number(id protowire.Number, value int64) Part {
	return protowire.AppendVarint(protowire.AppendTag(nil, id, protowire.VarintType), uint64(value))
}

// Model encodes a model whose graph has these nodes, inputs, outputs and initializers.
func Model(graph ...Part) []byte {
	return slices.Concat(Number(1, 8), Field(7, Field(2, Part("graph")), slices.Concat(graph...)),
		Field(8, Number(2, 17)), Field(8, Field(1, Part("ai.onnx.ml")), Number(2, 3)))
}

// Node encodes a node such as "y = Add a b". An operator may have a domain, as in "ai.onnx.ml/ZipMap".
func Node(text string, attributes ...Part) Part {
	outputs, call, _ := strings.Cut(text, "=")
	words := strings.Fields(call)
	domain, op := "", words[0]
	if before, after, found := strings.Cut(op, "/"); found {
		domain, op = before, after
	}
	parts := []Part{Field(4, Part(op)), Field(7, Part(domain))}
	for _, name := range words[1:] {
		parts = append(parts, Field(1, Part(name)))
	}
	for name := range strings.FieldsSeq(outputs) {
		parts = append(parts, Field(2, Part(name)))
	}
	return Field(1, append(parts, attributes...)...)
}

// Int encodes an integer attribute of a node.
func Int(name string, value int64) Part {
	return Field(5, Field(1, Part(name)), Number(3, value), Number(20, 2))
}

// Ints encodes an attribute that is a list of integers.
func Ints(name string, values ...int64) Part {
	parts := []Part{Field(1, Part(name)), Number(20, 7)}
	for _, value := range values {
		parts = append(parts, Number(8, value))
	}
	return Field(5, parts...)
}

// Text encodes an attribute that is a string.
func Text(name, value string) Part {
	return Field(5, Field(1, Part(name)), Field(4, Part(value)), Number(20, 3))
}

// Branch encodes an attribute that is a graph.
func Branch(name string, graph ...Part) Part {
	return Field(5, Field(1, Part(name)), Field(6, Field(2, Part(name)), slices.Concat(graph...)), Number(20, 5))
}

// To is the attribute of a Cast.
func To(t backend.DataType) Part { return Int("to", int64(signature.ElementType(t))) }

// Input encodes an input such as "x FP32 [batch 3]". Without brackets its shape is not stated.
func Input(text string) Part { return Field(11, value(text)) }

// Output is Input for an output.
func Output(text string) Part { return Field(12, value(text)) }

func value(text string) Part {
	head, dims, shaped := strings.Cut(strings.TrimSuffix(text, "]"), "[")
	words := strings.Fields(head)
	t, ok := backend.ParseDataType(words[1])
	if !ok {
		panic(fmt.Sprintf("onnxtest: %q has no datatype", text))
	}
	tensor := Number(1, int64(signature.ElementType(t)))
	if shaped {
		var shape Part
		for dim := range strings.FieldsSeq(dims) {
			if size, err := strconv.ParseInt(dim, 10, 64); err == nil {
				shape = append(shape, Field(1, Number(1, size))...)
			} else {
				shape = append(shape, Field(1, Field(2, Part(dim)))...)
			}
		}
		tensor = append(tensor, Field(2, shape)...)
	}
	return slices.Concat(Field(1, Part(words[0])), Field(2, Field(1, tensor)))
}

// Initializer encodes a tensor of weights.
func Initializer(t backend.Tensor) Part { return Field(5, describe(t), Field(9, t.Data)) }

// External encodes a tensor whose bytes are the whole of another file.
func External(t backend.Tensor, file string) Part {
	return Field(5, describe(t), Field(13, Field(1, Part("location")), Field(2, Part(file))), Number(14, 1))
}

func describe(t backend.Tensor) Part {
	part := slices.Concat(Field(8, Part(t.Name)), Number(2, int64(signature.ElementType(t.Type))))
	for _, dim := range t.Shape {
		part = append(part, Number(1, dim)...)
	}
	return part
}

// Layers is a model of so many dense layers of one width, from "x" to "y", with made-up weights.
func Layers(count, width int) []byte {
	weights, random := make([]float32, width*width), rand.New(rand.NewPCG(1, 2))
	for i := range weights {
		weights[i] = float32(random.NormFloat64() / math.Sqrt(float64(width))) // At this scale no layer loses the signal.
	}
	shape := fmt.Sprintf("FP32 [batch %d]", width)
	graph := []Part{Input("x " + shape), Output("y " + shape), Initializer(backend.NewTensor("w", []int64{int64(width), int64(width)}, weights))}
	last := ""
	for i := range count {
		graph = append(graph, Node(fmt.Sprintf("m%d = MatMul %s w", i, cmp.Or(last, "x"))), Node(fmt.Sprintf("t%d = Tanh m%[1]d", i)))
		last = fmt.Sprint("t", i)
	}
	return Model(append(graph, Node("y = Identity "+last))...)
}
