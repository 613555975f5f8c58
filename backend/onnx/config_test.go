package onnx

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/nerite-server/nerite/backend"
	g "github.com/nerite-server/nerite/backend/onnx/internal/onnxtest"
)

func both(declaration string) string {
	return ` input { name: "x" data_type: TYPE_FP32 ` + declaration + ` } output { name: "y" data_type: TYPE_FP32 ` + declaration + ` } `
}

func withSequence() []byte {
	sequence := g.Field(12, g.Field(1, g.Part("scores")), g.Field(2, g.Field(4, g.Field(1, g.Field(1, g.Number(1, 1))))))
	return negation("FP32 [n 2]", g.Output("y FP32 [n 2]"), sequence, g.Node("scores = SequenceConstruct x"))
}

func negation(input string, rest ...g.Part) []byte {
	return g.Model(append(rest, g.Input("x "+input), g.Node("y = Neg x"))...)
}

func TestCompletion(t *testing.T) {
	const batches = "max_batch_size: 4 dynamic_batching {}"
	for name, c := range map[string]struct {
		file          []byte
		written, want string
	}{
		"a varying first dimension is the batch":    {identity("FP32 [n 3 m]"), "", batches + both("dims: [3, -1]")},
		"a fixed one is not":                        {identity("FP32 [2 3]"), "", both("dims: [2, 3]")},
		"rows of one value are reshaped":            {identity("FP32 [n]"), "", batches + both("dims: 1 reshape {}")},
		"a scalar has shape 1":                      {identity("FP32 []"), "", both("dims: 1")},
		"max_batch_size is kept":                    {identity("FP32 [n 3]"), "max_batch_size: 16", "max_batch_size: 16 dynamic_batching {}" + both("dims: 3")},
		"a batch of one needs no batcher":           {identity("FP32 [n 3]"), "max_batch_size: 1", "max_batch_size: 1" + both("dims: 3")},
		"a full config is left alone":               {identity("FP32 [n 3]"), both("dims: [-1, 3]"), both("dims: [-1, 3]")},
		"a sequence is left out":                    {withSequence(), "", batches + both("dims: 2")},
		"a size of 0 is kept":                       {identity("FP32 [0 3]"), "", both("dims: [0, 3]")},
		"an unknown rank is shown as one dimension": {identity("FP32"), "", both("dims: -1")},
		"an output by name alone is inferred":       {negation("FP32 [n 3]", g.Field(12, g.Field(1, g.Part("y")))), "", batches + both("dims: 3")},
		"a stale size is corrected":                 {negation("FP32 [n 3]", g.Output("y FP32 [n 9]")), "", batches + both("dims: 3")},
		"a stale rank is corrected":                 {negation("FP32 [n 3]", g.Output("y FP32 [n 3 1]")), "", batches + both("dims: 3")},
		"a stale first dimension is corrected":      {negation("FP32 [n 3]", g.Output("y FP32 [1 3]")), "", both("dims: [-1, 3]")},
		"a scalar is told from an unknown rank":     {negation("FP32 []", g.Output("y FP32 [4]")), "", both("dims: 1")},
		"a listed input is kept": {identity("FP32 [n m]"), `input { name: "x" data_type: TYPE_FP32 dims: 5 }`,
			batches + `input { name: "x" data_type: TYPE_FP32 dims: 5 } output { name: "y" data_type: TYPE_FP32 dims: -1 }`},
		"a whole input leaves no batch":  {identity("FP32 [n]"), `input { name: "x" data_type: TYPE_FP32 dims: -1 }`, both("dims: -1")},
		"a whole output leaves no batch": {identity("FP32 [n 3]"), `output { name: "y" data_type: TYPE_FP32 dims: [-1, 3] }`, both("dims: [-1, 3]")},
		"an initializer is not listed": {g.Model(g.Input("x FP32 [n 1]"), g.Input("b FP32 [1]"), g.Output("y FP32 [n 1]"),
			g.Node("y = Add x b"), g.Initializer(tensor("b", shape(1), float32(1)))), "", batches + both("dims: 1")},
		"an unstated shape is inferred": {g.Model(g.Input("x FP32 [n 3]"), g.Output("y FP32"), g.Node("y = Neg x")), "", batches + both("dims: 3")},
	} {
		t.Run(name, func(t *testing.T) {
			r := serve(t, c.file, c.written)
			if want := parseConfig(t, `name: "m" `+c.want); !proto.Equal(r.spec.Config, want) {
				t.Errorf("got  %v\nwant %v", r.spec.Config, want)
			}
		})
	}
}

func TestDefaultMaxBatchSizeIsASetting(t *testing.T) {
	for setting, want := range map[string]string{"32": "max_batch_size: 32 dynamic_batching {}" + both("dims: 3"), "0": both("dims: [-1, 3]")} {
		r := prepare(t, identity("FP32 [n 3]"), "")
		// No runtime is needed to open a model.
		b, err := New(Options{Library: "absent.so", Settings: map[string]string{"default-max-batch-size": setting}})
		if err != nil {
			t.Fatal(err)
		}
		r.backend = b.(*onnxBackend)
		if err := r.open(); err != nil || !proto.Equal(r.spec.Config, parseConfig(t, `name: "m" `+want)) {
			t.Errorf("%s gave %v, %v", setting, r.spec.Config, err)
		}
		_, err = r.model.Initialize(t.Context(), backend.InstanceSpec{})
		mentions(t, err, "cannot load ONNX Runtime from absent.so")
	}
}

func TestBadSettingsAreAllNamed(t *testing.T) {
	_, err := New(Options{Settings: map[string]string{"default-max-batch-size": "-1", "colour": "red", "enable-global-threadpool": "maybe"}})
	mentions(t, err, `default-max-batch-size is "-1"`, "colour is not a setting", `enable-global-threadpool is "maybe"`)
}

func TestOutputThatIsNoTensorIsWarnedAbout(t *testing.T) {
	r := serve(t, withSequence(), "")
	mentions(t, r.warnings(), `"scores" is left out`, "a sequence")
	r.expect(r.infer(tensor("x", shape(1, 2), float32(1), 2)), tensor("y", shape(1, 2), float32(-1), -2))
}

func blamed(err error) (fields []string) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, err := range joined.Unwrap() {
			fields = append(fields, blamed(err)...)
		}
	} else if config, ok := errors.AsType[*backend.ConfigError](err); ok {
		fields = append(fields, config.Field)
	}
	return fields
}

func TestMismatchNamesTheFieldBothSidesAndTheFix(t *testing.T) {
	const x, y = `input { name: "x" data_type: TYPE_FP32 dims: [-1, 3] } `, `output { name: "y" data_type: TYPE_FP32 dims: [-1, 3] } `
	matrix, list := identity("FP32 [batch 3]"), identity("FP32 [n]")
	for _, c := range []struct {
		file           []byte
		config         string
		fields, phrase []string
	}{
		{matrix, "max_batch_size: 8" + both("dims: [-1, 3]"), []string{"input[0].dims", "output[0].dims"},
			[]string{"'x' has shape [-1 (batch), 3] in the model, but [-1, -1, 3] in the config", "write dims: [3]"}},
		{matrix, both("dims: 3"), []string{"input[0].dims", "output[0].dims"}, []string{"but [3] in the config; write dims: [-1, 3]",
			"tensor 'x': the model expects 2 dimensions (shape [-1,3]) but the model configuration specifies 1 dimensions"}},
		{matrix, both("dims: [-1, 4]"), []string{"input[0].dims", "output[0].dims"}, []string{"write dims: [-1, 3]"}},
		{matrix, both("dims: [0, 3]"), []string{"input[0].dims", "output[0].dims"}, []string{"must be integer >= 1", "write dims: [-1, 3]"}},
		{matrix, "max_batch_size: 8" + both("dims: 4 reshape { shape: [2, 2] }"), []string{"input[0].reshape", "output[0].reshape"},
			[]string{"write reshape { shape: [3] }"}},
		{list, "max_batch_size: 8" + both("dims: 1"), []string{"input[0].dims", "output[0].dims"}, []string{"write dims: [1] reshape { shape: [] }"}},
		{identity("FP32 [1 3]"), "max_batch_size: 8", []string{"max_batch_size", "max_batch_size"},
			[]string{"[1, 3] in the model, but [-1, 3]", "write max_batch_size: 0, and dims: [1, 3]"}},
		{identity("FP32 []"), both("dims: 2"), []string{"input[0].dims", "output[0].dims"}, []string{"scalar", "write dims: [1]"}},
		{identity("INT64 [n 3]"), x + y, []string{"input[0].data_type", "output[0].data_type"},
			[]string{"datatype TYPE_FP32 for input 'x', model provides TYPE_INT64; write data_type: TYPE_INT64"}},
		{matrix, `input { name: "z" data_type: TYPE_FP32 dims: 3 }` + y, []string{"input[0].name", "input"},
			[]string{"unexpected inference input 'z', allowed inputs are: x", "no input 'z'; its inputs are 'x'", `add input { name: "x" data_type: TYPE_FP32 dims: [-1, 3] }`}},
		{matrix, `input { name: "x" data_type: TYPE_FP32 dims: [-1, 3] optional: true }` + y, []string{"input[0].optional"}, []string{"no default for 'x'"}},
		{withSequence(), both("dims: [-1, 2]") + `output { name: "scores" }`, []string{"output[1].name"}, []string{"'scores' is a sequence"}},
		{matrix, x + y + `sequence_batching { state { input_name: "a" output_name: "b" } }`,
			[]string{"sequence_batching.state[0].input_name", "sequence_batching.state[0].output_name"}, []string{"no input 'a'", "no output 'b'"}},
		{matrix, raggedInput + scatteredOutput, []string{"input[0].allow_ragged_batch"}, []string{"flattened", "[-1 (batch), 3]"}},
		{list, raggedInput + scatteredOutput + `batch_input { source_input: "z" data_type: TYPE_INT64 } batch_output { target_name: "q" }`,
			[]string{"batch_input[0].source_input", "batch_input[0].data_type", "batch_output[1].source_input", "batch_output[1].target_name"},
			[]string{"source input name 'z'", "not TYPE_INT64", "1 source input, got 0", "output name 'q'"}},
		{list, raggedInput + `output { name: "y" data_type: TYPE_FP32 dims: [-1, -1] } batch_output { target_name: "y" source_input: "x" }`,
			[]string{"batch_output[0].target_name"}, []string{"dims are only [-1]"}},
		{matrix, parameter("execution_mode", "2") + parameter("intra_op_thread_count", "many") + parameter(arenaShrinkage, "tpu:0") +
			`optimization { execution_accelerators { cpu_execution_accelerator { name: "turbo" } } }`,
			[]string{"optimization.execution_accelerators.cpu_execution_accelerator[0].name", "parameters[execution_mode]",
				"parameters[intra_op_thread_count]", "parameters[" + arenaShrinkage + "]"},
			[]string{"'turbo'", "sequential, parallel", `is "many"`, `is "tpu:0"`}},
	} {
		err := prepare(t, c.file, c.config).open()
		if got := blamed(err); !slices.Equal(got, c.fields) {
			t.Errorf("%s\nblames %v, want %v", c.config, got, c.fields)
		}
		mentions(t, err, c.phrase...)
	}
}

func TestConfigIsTakenAsWrittenWhenCompletionIsOff(t *testing.T) {
	r := prepare(t, identity("FP32 [3]"), "")
	r.spec.Complete = false
	mentions(t, r.open(), "needs the input 'x'", "lists no output")
}

func TestUnusableFileIsNamedWithItsCause(t *testing.T) {
	whole := identity("FP32 [3]")
	for cause, file := range map[string][]byte{
		"default_model_filename": nil,
		"holds no graph":         {},
		"cut short":              whole[:len(whole)/2],
		"git lfs pull":           []byte("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"),
	} {
		r := prepare(t, file, "")
		mentions(t, r.open(), filepath.Join(r.spec.VersionDir, modelFile), cause)
	}
}

func TestBrokenLinkGetsNoAdviceForAnAbsentFile(t *testing.T) {
	for target, cause := range map[string]string{"gone": "link to a file that does not exist", modelFile: "too many levels"} {
		r := prepare(t, nil, "")
		if err := os.Symlink(target, filepath.Join(r.spec.VersionDir, modelFile)); err != nil {
			t.Fatal(err)
		}
		if err := r.open(); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "put it there") {
			t.Errorf("%s: got %v, want %q", target, err, cause)
		}
	}
}

func TestModelThatTheRuntimeRefusesFailsToInitialize(t *testing.T) {
	r := prepare(t, g.Model(g.Input("x FP32 [3]"), g.Output("y FP32 [3]"), g.Node("y = Levitate x")), "")
	if err := r.open(); err != nil {
		t.Fatal(err)
	}
	defer r.model.Close()
	_, err := r.model.Initialize(t.Context(), backend.InstanceSpec{})
	mentions(t, err, "ONNX Runtime cannot load the model", "Levitate")
}
