//go:build gpu

package gpucheck

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"sync"

	"github.com/nerite-server/nerite/backend"
	g "github.com/nerite-server/nerite/backend/onnx/internal/onnxtest"
)

// A network is a model from x to y. Its weights are made up, because real ones would not fit the kit.
type network struct {
	name string
	file func() []byte
	// input returns rows of x, which depend on the seed.
	input func(rows int, seed uint64) backend.Tensor
}

const tokens, vocabulary = 128, 30522

var networks = []network{
	{"resnet50", sync.OnceValue(resNet50), func(rows int, seed uint64) backend.Tensor {
		// Pictures of plain noise would all get much the same answer, so each has its own contrast.
		return noise("x", 1+float64(seed%4), seed, int64(rows), 3, 224, 224)
	}},
	{"encoder", sync.OnceValue(encoder), func(rows int, seed uint64) backend.Tensor {
		ids, random := make([]int64, rows*tokens), rand.New(rand.NewPCG(seed, 0))
		for i := range ids {
			ids[i] = random.Int64N(vocabulary)
		}
		return backend.NewTensor("x", []int64{int64(rows), tokens}, ids)
	}},
}

func noise(name string, scale float64, seed uint64, shape ...int64) backend.Tensor {
	count, _ := backend.Elements(shape)
	values, random := make([]float32, count), rand.New(rand.NewPCG(seed, 0))
	for i := range values {
		values[i] = float32(random.NormFloat64() * scale)
	}
	return backend.NewTensor(name, shape, values)
}

// A builder collects a graph. Each method returns the name of the value that it adds.
type builder struct{ parts []g.Part }

func (b *builder) constant(t backend.Tensor) string {
	t.Name = fmt.Sprint("c", len(b.parts))
	b.parts = append(b.parts, g.Initializer(t))
	return t.Name
}

// weights keeps the signal at its size through a sum of so many terms.
func (b *builder) weights(terms int64, shape ...int64) string {
	return b.constant(noise("", 1/math.Sqrt(float64(terms)), uint64(len(b.parts)), shape...))
}

func (b *builder) op(operator string, inputs []string, attributes ...g.Part) string {
	name := fmt.Sprint("v", len(b.parts))
	b.parts = append(b.parts, g.Node(name+" = "+operator+" "+strings.Join(inputs, " "), attributes...))
	return name
}

func (b *builder) do(operator string, inputs ...string) string { return b.op(operator, inputs) }

func (b *builder) dense(x string, in, out int64) string {
	return b.do("Add", b.do("MatMul", x, b.weights(in, in, out)), b.weights(100, out))
}

func (b *builder) model(last, x, y string) []byte {
	return g.Model(append(b.parts, g.Node("y = Identity "+last), g.Input("x "+x), g.Output("y "+y))...)
}

// resNet50 has the layers of ResNet-50 as exporters leave them, with the normalization folded in.
func resNet50() []byte {
	var b builder
	conv := func(x string, in, out, size, stride int64) string {
		return b.op("Conv", []string{x, b.weights(in*size*size, out, in, size, size), b.weights(100, out)},
			g.Ints("strides", stride, stride), g.Ints("pads", size/2, size/2, size/2, size/2))
	}
	x := b.op("MaxPool", []string{b.do("Relu", conv("x", 3, 64, 7, 2))},
		g.Ints("kernel_shape", 3, 3), g.Ints("strides", 2, 2), g.Ints("pads", 1, 1, 1, 1))
	in := int64(64)
	for stage, blocks := range []int{3, 4, 6, 3} {
		for block := range blocks {
			width, stride := int64(64)<<stage, int64(1)
			if block == 0 && stage > 0 {
				stride = 2
			}
			y := b.do("Relu", conv(x, in, width, 1, 1))
			y = conv(b.do("Relu", conv(y, width, width, 3, stride)), width, 4*width, 1, 1)
			if block == 0 {
				x = conv(x, in, 4*width, 1, stride)
			}
			x, in = b.do("Relu", b.do("Add", x, y)), 4*width
		}
	}
	return b.model(b.dense(b.do("Flatten", b.do("GlobalAveragePool", x)), in, 1000), "FP32 [batch 3 224 224]", "FP32 [batch 1000]")
}

// encoder has the sizes of all-MiniLM-L6-v2. It has no mask, so that the runtime leaves its attention
// as plain operators: the kit's provider lacks the fused kernels.
func encoder() []byte {
	const width, heads, layers = 384, 12, 6
	var b builder
	number := func(v float32) string { return b.constant(backend.NewTensor("", []int64{}, []float32{v})) }
	reshape := func(x string, shape ...int64) string {
		return b.do("Reshape", x, b.constant(backend.NewTensor("", []int64{int64(len(shape))}, shape)))
	}
	transpose := func(x string, order ...int64) string { return b.op("Transpose", []string{x}, g.Ints("perm", order...)) }
	addAndNormalize := func(x, y string) string {
		return b.do("LayerNormalization", b.do("Add", x, y), b.weights(1, width), b.weights(100, width))
	}
	x := addAndNormalize(b.do("Gather", b.weights(1, vocabulary, width), "x"), b.weights(1, tokens, width))
	for range layers {
		project := func(order ...int64) string {
			return transpose(reshape(b.dense(x, width, width), 0, 0, heads, width/heads), order...)
		}
		scores := b.do("Div", b.do("MatMul", project(0, 2, 1, 3), project(0, 2, 3, 1)), number(float32(math.Sqrt(width/heads))))
		mixed := transpose(b.do("MatMul", b.do("Softmax", scores), project(0, 2, 1, 3)), 0, 2, 1, 3)
		x = addAndNormalize(x, b.dense(reshape(mixed, 0, 0, width), width, width))
		wide := b.dense(x, width, 4*width)
		gelu := b.do("Mul", b.do("Mul", wide, b.do("Add", b.do("Erf", b.do("Div", wide, number(math.Sqrt2))), number(1))), number(0.5))
		x = addAndNormalize(x, b.dense(gelu, 4*width, width))
	}
	mean := b.op("ReduceMean", []string{x}, g.Ints("axes", 1), g.Int("keepdims", 0))
	return b.model(mean, fmt.Sprintf("INT64 [batch %d]", tokens), fmt.Sprintf("FP32 [batch %d]", width))
}

// rowwise applies operators to rows of numbers, one after the other.
func rowwise(operators ...string) []byte {
	var b builder
	x := "x"
	for _, operator := range operators {
		x = b.do(operator, x)
	}
	return b.model(x, "FP32 [batch size]", "FP32 [batch size]")
}
