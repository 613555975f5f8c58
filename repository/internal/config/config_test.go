package config

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/nerite-server/nerite/internal/diagnostic"
	"github.com/nerite-server/nerite/internal/gpu"
	"github.com/nerite-server/nerite/proto/inference"
)

func readString(t *testing.T, text string) (*File, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.pbtxt")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Read(path)
}

// verdict returns everything that is said about a complete config of a Python model.
func verdict(t *testing.T, text string) (problems []diagnostic.Problem) {
	t.Helper()
	file, err := readString(t, text)
	if err != nil {
		return (&File{}).Explain(err)
	}
	return append(file.Support("python"), file.Validate(file.Config, false)...)
}

func TestMistakeGivesLineAndFix(t *testing.T) {
	const x = `name: "x" data_type: TYPE_FP32`
	for text, want := range map[string][2]string{
		"\nmax_batch: 4":                                                   {":2:", "unknown field: max_batch"},
		"\nmax_batchsize: 4":                                               {":2:", "write max_batch_size"},
		"input [\n{\n  dim: [1] }]":                                        {":3:", "write dims"},
		"dynamic_batching {\n cheese: 1 }":                                 {":2:", "the fields here are preferred_batch_size, "},
		"input {\n data_type: FP32 }":                                      {":2:", "write TYPE_FP32"},
		"input { data_type: TYPE_BYTES }":                                  {":1:", "write TYPE_STRING"},
		"\n\nmax_batch_size: ${batch}":                                     {":3:", "${batch} is an unfilled placeholder"},
		"name: “model”":                                                    {":1:", "straight ones"},
		"// remark":                                                        {":1:", "comments start with #"},
		"name: \"caf\xe9\"":                                                {":1:", "save the file as UTF-8"},
		"input {\n name: \"x\"\n":                                          {":2:", "ends too early"},
		"input [{" + x + " dims: 1},\n{" + x + " dims: 1}]":                {":2: input[1].name", "declared twice"},
		"# [{\noutput {" + x + "\n dims: [2,\n 0] }":                       {":3: output[0].dims", "sizes from 1"},
		"input {" + x + " dims: 4\n reshape { shape: [3] } }":              {":2: input[0].reshape", "cannot be reshaped"},
		"max_batch_size: 2 dynamic_batching {\npreferred_batch_size: 4 }":  {":2: dynamic_batching.preferred_batch_size", "which is 2"},
		"dynamic_batching { priority_levels: 2 }":                          {":1: dynamic_batching.default_priority_level", "from 1"},
		"default_model_filename: \"../other/1/model.py\"":                  {":1:", "leaves the model's folder"},
		"instance_group [{},\n{ kind: KIND_CPU\n gpus: 0 }]":               {":3: instance_group[1].gpus", "KIND_GPU"},
		"metric_tags [{key: \"a\"},\n{key: \"b-c\"}]":                      {":2: metric_tags[b-c]", "letters"},
		"sequence_batching { control_input { name: \"s\"\n control {} } }": {":2:", "int32_false_true"},
		"model_warmup {\n inputs { key: \"x\" value { data_type: TYPE_FP32 dims: -1 zero_data: true } } }": {":2:", "without -1"},
	} {
		problems := verdict(t, text)
		if len(problems) != 1 || !strings.Contains(problems[0].Error(), "config.pbtxt"+want[0]) || !strings.Contains(problems[0].Error(), want[1]) {
			t.Errorf("%q: got %v, want one problem with %q", text, problems, want)
		}
	}
}

func TestConfigAsEditorsSaveItReadsTheSame(t *testing.T) {
	const clean = "# Größe\nname: \"modèle\"\nmax_batch_size: 4\n"
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	want := &inference.ModelConfig{Name: "modèle", MaxBatchSize: 4}
	for _, text := range []string{"\uFEFF" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"), wide, strings.Replace(clean, "öß", "\xf6\xdf", 1)} {
		if file, err := readString(t, text); err != nil || !proto.Equal(file.Config, want) {
			t.Errorf("%q: got %v, %v", text, file, err)
		}
	}
}

// honoured lists the fields that take effect, with all that is inside them. The tests of the
// batcher, the repository and the backends show how.
var honoured = strings.Fields(`name platform backend version_policy max_batch_size default_model_filename metric_tags
	parameters model_warmup model_transaction_policy dynamic_batching model_metrics.metric_control.histogram_options
	input.name input.data_type input.format input.dims input.reshape input.allow_ragged_batch input.optional
	output.name output.data_type output.dims output.reshape output.label_filename
	instance_group.name instance_group.kind instance_group.count instance_group.gpus
	sequence_batching.direct sequence_batching.oldest sequence_batching.max_sequence_idle_microseconds
	sequence_batching.control_input sequence_batching.iterative_sequence
	sequence_batching.state.input_name sequence_batching.state.output_name sequence_batching.state.data_type
	sequence_batching.state.dims sequence_batching.state.initial_state
	ensemble_scheduling.max_inflight_requests ensemble_scheduling.step.model_name ensemble_scheduling.step.model_version
	ensemble_scheduling.step.input_map ensemble_scheduling.step.output_map`)

// fill sets a field, and those on the way to it, to something other than their defaults.
func fill(message protoreflect.Message, path []protoreflect.FieldDescriptor) {
	field := path[0]
	sample := func(field protoreflect.FieldDescriptor, fresh func() protoreflect.Value) protoreflect.Value {
		if field.Message() != nil {
			value := fresh()
			if len(path) > 1 {
				fill(value.Message(), path[1:])
			}
			return value
		}
		return protoreflect.ValueOf(map[protoreflect.Kind]any{
			protoreflect.BoolKind: true, protoreflect.StringKind: "x", protoreflect.EnumKind: protoreflect.EnumNumber(1),
			protoreflect.Int32Kind: int32(1), protoreflect.Int64Kind: int64(1), protoreflect.Uint32Kind: uint32(1),
		}[field.Kind()])
	}
	switch {
	case field.IsMap():
		entries := message.Mutable(field).Map()
		entries.Set(protoreflect.ValueOf("x").MapKey(), sample(field.MapValue(), entries.NewValue))
	case field.IsList():
		items := message.Mutable(field).List()
		items.Append(sample(field, items.NewElement))
	default:
		message.Set(field, sample(field, func() protoreflect.Value { return message.NewField(field) }))
	}
}

func TestEveryFieldIsHonouredOrWarnedAboutOrRefused(t *testing.T) {
	var walk func(protoreflect.MessageDescriptor, []protoreflect.FieldDescriptor, string)
	walk = func(message protoreflect.MessageDescriptor, above []protoreflect.FieldDescriptor, prefix string) {
		for i := range message.Fields().Len() {
			field := message.Fields().Get(i)
			path, name := append(slices.Clip(above), field), prefix+string(field.Name())
			switch {
			case slices.Contains(honoured, name):
			case field.Message() != nil && !field.IsMap():
				walk(field.Message(), path, name+".")
			default:
				file := &File{Config: &inference.ModelConfig{}}
				fill(file.Config.ProtoReflect(), path)
				if !slices.ContainsFunc(file.Support("python"), func(p diagnostic.Problem) bool {
					return strings.HasPrefix(name, strings.ReplaceAll(p.Field, "[0]", ""))
				}) {
					t.Errorf("%s is ignored in silence", name)
				}
			}
		}
	}
	walk((&inference.ModelConfig{}).ProtoReflect().Descriptor(), nil, "")
}

func TestGPUConfigFollowsTheHardware(t *testing.T) {
	gpus := func(count int) func() (int, error) { return func() (int, error) { return count, nil } }
	for _, c := range []struct {
		group    string
		hardware Hardware
		devices  []int
		kind     inference.ModelInstanceGroup_Kind
		severity diagnostic.Severity
	}{
		{"kind: KIND_GPU count: 2", Hardware{GPUs: gpus(2)}, []int{0, 1, 0, 1}, inference.ModelInstanceGroup_KIND_GPU, ""},
		{"gpus: 1", Hardware{GPUs: gpus(2)}, []int{1}, inference.ModelInstanceGroup_KIND_GPU, ""},
		{"", Hardware{GPUs: gpus(0), CPUInstances: 3}, []int{0, 0, 0}, inference.ModelInstanceGroup_KIND_CPU, ""},
		{"kind: KIND_GPU gpus: 2", Hardware{GPUs: gpus(2)}, []int{2}, inference.ModelInstanceGroup_KIND_GPU, diagnostic.Invalid},
		{"kind: KIND_GPU", Hardware{GPUs: gpus(0)}, []int{0}, inference.ModelInstanceGroup_KIND_CPU, diagnostic.Warning},
		{"", Hardware{GPUs: func() (int, error) { return 0, gpu.ErrUnusable }}, []int{0}, inference.ModelInstanceGroup_KIND_CPU, diagnostic.Warning},
		{"kind: KIND_GPU", Hardware{GPUs: gpus(0), RequireGPU: true}, []int{0}, inference.ModelInstanceGroup_KIND_CPU, diagnostic.Unsupported},
		{"kind: KIND_CPU", Hardware{RequireGPU: true}, []int{0}, inference.ModelInstanceGroup_KIND_CPU, ""},
	} {
		file, err := readString(t, "instance_group {"+c.group+"}")
		if err != nil {
			t.Fatal(err)
		}
		specs, problems := file.Place(file.Config, c.hardware)
		var devices []int
		for _, spec := range specs {
			devices = append(devices, spec.Device)
		}
		if !slices.Equal(devices, c.devices) || specs[0].Kind != c.kind || append(problems, diagnostic.Problem{})[0].Severity != c.severity {
			t.Errorf("%q: got %v and %v", c.group, specs, problems)
		}
	}
}

func TestOverrideIsReadAsLooselyAsTritonReadsIt(t *testing.T) {
	want, err := readString(t, `input { name: "x" data_type: TYPE_FP32 dims: 9007199254740993 optional: true reshape { shape: [2, 3] } }
		instance_group { kind: KIND_CPU } version_policy { specific { versions: 2 } }
		model_warmup { inputs { key: "x" value { data_type: TYPE_FP32 dims: 4 } } } parameters { key: "dims" value { string_value: "true" } }`)
	if err != nil {
		t.Fatal(err)
	}
	got, err := FromJSON(`{"input": {"name": "x", "data_type": "type_fp32", "dims": 9007199254740993, "optional": "true", "reshape": {"shape": [[2], 3]}},
		"instanceGroup": {"kind": "2"}, "version_policy": {"specific": {"versions": "2"}}, "output": null,
		"model_warmup": {"inputs": {"x": {"data_type": 11, "dims": 4}}}, "parameters": {"dims": {"string_value": "true"}}}`)
	if err != nil || !proto.Equal(got.Config, want.Config) {
		t.Errorf("got %v, %v; want %v", got, err, want.Config)
	}
	for text, mention := range map[string]string{
		`{"input": {"dimz": 1}}`: "dimz", `{"input": {"dims": "two"}}`: "two", `{"max_batch_size": [1]}`: "[", `{"input": `: "EOF",
	} {
		if _, err := FromJSON(text); err == nil || !strings.Contains(err.Error(), mention) {
			t.Errorf("%s: got %v, want an error with %q", text, err, mention)
		}
	}
}

func TestMistakeHasThePhraseThatTritonsTestsAssert(t *testing.T) {
	const x, control = `input { name: "x" data_type: TYPE_FP32 `, `control { kind: CONTROL_SEQUENCE_END int32_false_true: [0, 1] } }`
	for text, phrase := range map[string]string{
		`max_batch_size: -1`:                        "'max_batch_size' must be non-negative value for m",
		`input { name: "x" dims: 1 }`:               "model input 'x' must specify 'data_type'",
		x + `dims: -2 }`:                            "model input 'x' dimension must be integer >= 1, or -1 to indicate a variable-size dimension for m",
		x + `dims: 2 reshape { shape: 3 } }`:        "model input 'x' has different size for dims and reshape for m",
		x + `dims: -1 reshape { shape: 3 } }`:       "has different number of variable-size dimensions for dims and reshape for m",
		`instance_group { kind: KIND_CPU gpus: 0 }`: "has kind KIND_CPU but specifies one or more GPU",
		`dynamic_batching { priority_levels: 3 }`:   "default priority level must be in range [1, 3] for m",
		`dynamic_batching { priority_levels: 2 default_priority_level: 1 preserve_ordering: true }`:                "Only one priority level is allowed when 'preserve_ordering' is true for m",
		`sequence_batching { control_input { name: "a" ` + control + ` control_input { name: "b" ` + control + `}`: "sequence batching specifies multiple CONTROL_SEQUENCE_END tensors for m",
		`platform: "ensemble" ensemble_scheduling {}`:                                                              "must specify 'step' for ensemble 'm'",
	} {
		if got := fmt.Sprint(verdict(t, `name: "m" `+text)); !strings.Contains(got, phrase) {
			t.Errorf("%s: got %s, want %q", text, got, phrase)
		}
	}
}

func TestAdviceIsNotDrawnFromWhatAStringHolds(t *testing.T) {
	for text, wrong := range map[string]string{"s3://bucket": "comments", "“hi”": "curly", "a\u00a0b": "special space"} {
		got := fmt.Sprint(verdict(t, `parameters { key: "k" value { string_value: "`+text+`" } } ]`))
		if strings.Contains(got, wrong) || !strings.Contains(got, "expected `field: value`") {
			t.Errorf("%s: got %s", text, got)
		}
	}
}
