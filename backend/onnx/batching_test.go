package onnx

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/nerite-server/nerite/backend"
	g "github.com/nerite-server/nerite/backend/onnx/internal/onnxtest"
)

// square returns a model from x, of [n 4 4], to y. A node may be followed by attributes, as in
// "y = Softmax x; axis 1; perm [0 2 1]", and may use the constants below.
func square(nodes string, more ...g.Part) []byte {
	graph := append(more, g.Input("x FP32 [n 4 4]"), g.Output("y FP32"), g.Initializer(ramp("w", 4, 4)), g.Initializer(ramp("v", 4)),
		g.Initializer(ramp("w3", 3, 1, 1)), g.Initializer(ramp("kernel", 4, 4, 3)), g.Initializer(ramp("gates", 1, 4, 4)),
		g.Initializer(tensor("s0", nil, int64(0))), g.Initializer(tensor("s1", nil, int64(1))), g.Initializer(tensor("f", nil, float32(9))))
	for _, list := range [][]int64{{0}, {1}, {2}, {4}, {-1}, {99}, {-99}, {0, 16}, {-1, 4}, {4, -1}, {-1, 4, 4}, {4, -1, 4}, {1, 1, 1}} {
		name := strings.ReplaceAll(fmt.Sprint(list), " ", ",")
		graph = append(graph, g.Initializer(tensor(name, shape(int64(len(list))), list...)))
	}
	return g.Model(append(graph, parseNodes(nodes)...)...)
}

func parseNodes(text string) (nodes []g.Part) {
	for line := range strings.SplitSeq(text, "|") {
		parts := strings.Split(line, ";")
		var attributes []g.Part
		for _, attribute := range parts[1:] {
			name, value, _ := strings.Cut(strings.TrimSpace(attribute), " ")
			var numbers []int64
			for word := range strings.FieldsSeq(strings.Trim(value, "[]")) {
				var number int64
				if _, err := fmt.Sscan(word, &number); err == nil {
					numbers = append(numbers, number)
				}
			}
			switch {
			case value[0] == '[':
				attributes = append(attributes, g.Ints(name, numbers...))
			case numbers == nil:
				attributes = append(attributes, g.Text(name, value))
			default:
				attributes = append(attributes, g.Int(name, numbers[0]))
			}
		}
		nodes = append(nodes, g.Node(parts[0], attributes...))
	}
	return nodes
}

// ramp returns numbers that all differ, and are in no order.
func ramp(name string, dims ...int64) backend.Tensor {
	values := make([]float32, elements(dims))
	for i := range values {
		values[i] = float32(i*37%101+1) / 50
	}
	return tensor(name, dims, values...)
}

// mixesRows asks the runtime whether three rows get other answers together than alone.
func mixesRows(t *testing.T, file []byte) bool {
	t.Helper()
	r := prepare(t, file, "")
	r.spec.Unbatched = true
	r.start()
	x := ramp("x", 3, 4, 4)
	together := r.infer(x)
	if together.err != nil {
		t.Fatal(together.err)
	}
	y := together.results[0]
	for row := range 3 {
		alone, size := r.infer(backend.Tensor{Name: "x", Type: x.Type, Shape: shape(1, 4, 4), Data: x.Data[row*64:][:64]}), len(y.Data)/3
		part := backend.Tensor{Type: y.Type, Shape: slices.Concat(shape(1), y.Shape[1:]), Data: y.Data[row*size:][:size]}
		if alone.err != nil || y.Shape[0] != 3 || !nearlyEqual(alone.results[0], part) {
			return true
		}
	}
	return false
}

func batchedByDefault(t *testing.T, file []byte) bool {
	t.Helper()
	r := prepare(t, file, "max_batch_size: 8")
	return r.open() == nil && r.spec.Config.GetDynamicBatching() != nil
}

const (
	rowCount   = "shape = Shape x | n = Gather shape s0 | [n] = Unsqueeze n [0] | "
	rowNumbers = rowCount + "r = Range s0 n s1 | "
)

func TestOnlyIndependentRowsAreBatchedByDefault(t *testing.T) {
	// Each pair has a use of some operators that keeps the rows apart, and one that does not.
	for _, pair := range [][2]string{
		{"q = QuantizeLinear x f | y = DequantizeLinear q f", "q s z = DynamicQuantizeLinear x | y = DequantizeLinear q s z"},
		{"y = Softmax x", "y = Softmax x; axis 0"},
		{"y = LogSoftmax x; axis -2", "y = LogSoftmax x; axis -3"},
		{"m = ReduceMean x; axes [1] | y = Sub x m", "m = ReduceMean x; axes [0] | y = Sub x m"},
		{"m = ReduceMax w | y = Div x m", "m = ReduceMax x | y = Div x m"},
		{"y = CumSum x s1", "y = CumSum x s0"},
		{"y = LpNormalization x", "y = LpNormalization x; axis 0"},
		{"y = LayerNormalization x v", "t = Transpose x; perm [1 0 2] | l = LayerNormalization t v; axis 1 | y = Transpose l; perm [1 0 2]"},
		{"y = MeanVarianceNormalization x; axes [2]", "y = MeanVarianceNormalization x; axes [0 2]"},
		{"y = BatchNormalization x v v v v", "y m s = BatchNormalization x v v v v; training_mode 1"},
		{"y i = TopK x [2]", "t i = TopK x [1]; axis 0 | y = Add x t"},
		{"y = Slice x [-1] [-99] [1] [-1]", "y = Slice x [-1] [-99] [0] [-1]"},
		{"y = Gather x s0; axis 1", "first = Gather x s0 | y = Add x first"},
		{"y = MatMul x w", "y = Add x w3"},
		{"t = Transpose x; perm [0 2 1] | y = MatMul x t", "a = Flatten x | gram = Gemm a a; transA 1 | y = MatMul a gram"},
		{"y = Einsum x x; equation ...ij,...kj->...ik", "y = Einsum x x; equation aij,bij->aij"},
		{"y = Concat x x; axis 1", rowCount + "c = Concat x x; axis 0 | s = Concat [n] [-1]; axis 0 | y = Reshape c s"},
		{"y = Trilu x", "t = Transpose x; perm [1 0 2] | l = Trilu t | y = Transpose l; perm [1 0 2]"},
		{"y = Conv x kernel", "p i = MaxPool x; kernel_shape [2] | y = Cast i; to 1"},
		{"t = Transpose x; perm [1 0 2] | h = RNN t gates gates; hidden_size 4 | y = Transpose h; perm [2 0 1 3]",
			"y = RNN x gates gates; hidden_size 4"},
		{"a = Reshape x [-1,4] | b = MatMul a w | y = Reshape b [-1,4,4]", "a = Reshape x [4,-1] | b = MatMul w a | y = Reshape b [-1,4,4]"},
		{"t = Transpose x; perm [1 0 2] | a = Reshape t [-1,4] | b = Reshape a [4,-1,4] | y = Transpose b; perm [1 0 2]",
			"t = Transpose x; perm [1 0 2] | y = Reshape t [-1,4,4]"},
		{rowCount + "s = Concat [n] [2] [-1]; axis 0 | y = Reshape x s", rowCount + "c = Cast n; to 1 | y = Div x c"},
		{rowCount + "s = Concat [n] [1] [1]; axis 0 | e = Expand f s | y = Add x e", rowCount + "e = Expand [n] [n] | y = Cast e; to 1"},
		{"c = Size w | d = Cast c; to 1 | y = Mul x d", "c = Size x | d = Cast c; to 1 | y = Mul x d"},
		{rowNumbers + "y = Gather x r", rowNumbers + "y = Cast r; to 1"},
		{rowNumbers + "k = Mul r [4] | a = Reshape x [-1,4] | y = Gather a k", rowNumbers + "k = Mul r [2] | a = Reshape x [-1,4] | y = Gather a k"},
		{rowNumbers + "m = Max r r | s = Shape m | y = Expand f s", rowNumbers + "m = Max r r | y = Gather v m"},
		{rowNumbers + "u = Unsqueeze r [1] | y = GatherND x u", rowNumbers + "u = Unsqueeze r [1] | y = GatherND w u"},
		{"y = Dropout x", "r = RandomUniformLike w | y = Add x r"},
	} {
		for i, nodes := range pair {
			t.Run(nodes, func(t *testing.T) {
				if mixes, batched := mixesRows(t, square(nodes)), batchedByDefault(t, square(nodes)); mixes != (i == 1) || batched == mixes {
					t.Errorf("mixes rows: %v, batched: %v", mixes, batched)
				}
			})
		}
	}
}

func TestMixingIsFoundInBranchesAndFunctions(t *testing.T) {
	for axis, want := range map[int64]bool{0: false, 2: true} {
		softmax := g.Node("a = Softmax x", g.Int("axis", axis))
		branches := square("m = ReduceMax w; keepdims 0 | c = Less m f", g.Node("y = If c",
			g.Branch("then_branch", softmax, g.Output("a FP32")), g.Branch("else_branch", g.Node("b = Neg x"), g.Output("b FP32"))))
		reference := g.Field(5, g.Field(1, g.Part("axis")), g.Field(21, g.Part("along")), g.Number(20, 2))
		body := slices.Concat(g.Field(3, g.Part("only")), g.Field(1, g.Part("x")), g.Field(2, g.Part("a")), g.Field(4, g.Part("Softmax")), reference)
		function := slices.Concat(square(fmt.Sprint("y = own/Relu x; along ", axis)), g.Field(8, g.Field(1, g.Part("own")), g.Number(2, 1)),
			g.Field(25, g.Field(1, g.Part("Relu")), g.Field(10, g.Part("own")), g.Field(4, g.Part("x")), g.Field(5, g.Part("a")),
				g.Field(6, g.Part("along")), g.Field(7, body), g.Field(9, g.Number(2, 17))))
		for name, file := range map[string][]byte{"branch": branches, "function": function} {
			if mixesRows(t, file) == want || batchedByDefault(t, file) != want {
				t.Errorf("a %s with a softmax along axis %d: batched is not %v", name, axis, want)
			}
		}
	}
	onData := square("m = ReduceMax x; keepdims 0 | c = Less m f", g.Node("y = If c",
		g.Branch("then_branch", g.Node("a = Abs x"), g.Output("a FP32")), g.Branch("else_branch", g.Node("b = Neg x"), g.Output("b FP32"))))
	if batchedByDefault(t, onData) {
		t.Error("one caller's large number would send the others down another branch")
	}
}

func TestNoRandomGraphThatMixesRowsIsBatched(t *testing.T) {
	// Each step keeps three axes, of which two have size 4 or were made so, and leaves the batch on any.
	steps := []string{
		"%s = Transpose %s; perm [1 0 2]", "%s = Transpose %s; perm [0 2 1]", "%s = Transpose %s; perm [2 1 0]",
		"%s = Reshape %s [-1,4,4]", "%s = Reshape %s [4,-1,4]", "%s = Softmax %s; axis 0", "%s = Softmax %s; axis 2",
		"%s = CumSum %s s1", "%s = Slice %s [-1] [-99] [1] [-1]", "%s = Trilu %s", "%[1]s = Mul %[2]s %[2]s",
		"%[1]sm = ReduceMax %[2]s; axes [1] | %[1]s = Sub %[2]s %[1]sm",
		"%[1]sa = Reshape %[2]s [-1,4] | %[1]sb = MatMul %[1]sa w | %[1]sc = Shape %[2]s | %[1]s = Reshape %[1]sb %[1]sc",
		"%[1]sa = Reshape %[2]s [4,-1] | %[1]sb = MatMul w %[1]sa | %[1]sc = Shape %[2]s | %[1]s = Reshape %[1]sb %[1]sc",
	}
	seed := rand.Uint64()
	random := rand.New(rand.NewPCG(seed, 0))
	for batched := 0; batched < 40; {
		nodes := []string{"t0 = Identity x"}
		for i := range 5 {
			nodes = append(nodes, fmt.Sprintf(steps[random.IntN(len(steps))], fmt.Sprint("t", i+1), fmt.Sprint("t", i)))
		}
		text := strings.Join(nodes, " | ") + " | y = Identity t5"
		if batchedByDefault(t, square(text)) {
			if batched++; mixesRows(t, square(text)) {
				t.Fatalf("seed %d: %s", seed, text)
			}
		}
	}
}

func TestBatchingThatAConfigAsksForIsKeptWithAWarning(t *testing.T) {
	const quantized, asked = "q s z = DynamicQuantizeLinear x | y = DequantizeLinear q s z", "max_batch_size: 8 dynamic_batching {}"
	for _, config := range []string{asked, asked + both("dims: [4, 4]")} {
		r := serve(t, square(quantized), config)
		mentions(t, r.warnings(), "other requests in its batch", "DynamicQuantizeLinear")
		if r.spec.Config.GetDynamicBatching() == nil {
			t.Error("dynamic_batching is gone")
		}
		if warnings := serve(t, square("y = Neg x"), config).warnings(); len(warnings) > 0 {
			t.Errorf("warned of independent rows: %v", warnings)
		}
	}
	if r := serve(t, square(quantized), ""); len(r.warnings()) > 0 || r.spec.Config.MaxBatchSize != 4 || r.spec.Config.SchedulingChoice != nil {
		t.Errorf("without a config: %v, %v", r.spec.Config, r.warnings())
	}
}

func TestFirstDimensionsThatDifferAreNoBatch(t *testing.T) {
	towers := func(a, b string) []byte {
		return negation("FP32 ["+a+" 2]", g.Output("y FP32"), g.Input("u FP32 ["+b+" 2]"), g.Node("z = Neg u"), g.Output("z FP32"))
	}
	for want, files := range map[int32][][]byte{
		0: {towers("texts", "pictures"), g.Model(g.Input("x FP32 [n 3]"), g.Output("y FP32 [found]"),
			g.Node("keep = Cast x", g.To(backend.Bool)), g.Initializer(tensor("flat", shape(1), int64(-1))),
			g.Node("list = Reshape keep flat"), g.Node("y = Compress x list"))},
		4: {towers("n", "n"), towers("unk__1", "unk__2")},
	} {
		for i, file := range files {
			if got := serve(t, file, "").spec.Config.MaxBatchSize; got != want {
				t.Errorf("file %d has max_batch_size %d, want %d", i, got, want)
			}
		}
	}
}
