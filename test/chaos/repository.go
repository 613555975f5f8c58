package main

import (
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/nerite-server/nerite/backend"
)

//go:embed model.py
var pythonSource string

// Every model takes x and gives y: INT32 rows of any length.
const (
	tensors = `max_batch_size: 16
input { name: "x" data_type: TYPE_INT32 dims: -1 }
output { name: "y" data_type: TYPE_INT32 dims: -1 }
`
	batching  = "dynamic_batching {}\n"
	decoupled = "model_transaction_policy { decoupled: true }\n"
	stateful  = "sequence_batching { max_sequence_idle_microseconds: 5000000 oldest { max_candidate_sequences: 1024 } }\n"
	twice     = "instance_group { count: 2 kind: KIND_CPU }\n"
	timeLimit = `parameters { key: "EXECUTION_TIMEOUT_SECONDS" value { string_value: "2" } }` + "\n"
)

// A repository maps each model to its files.
type repository map[string]map[string]string

func pythonModel(role, pids, extra string) map[string]string {
	return map[string]string{"1/model.py": pythonSource, "config.pbtxt": fmt.Sprintf(`backend: "python"
parameters { key: "role" value { string_value: %q } }
parameters { key: "pids" value { string_value: %q } }
`, role, pids) + tensors + extra}
}

// ONNX's numbers for element types.
const int32Type, int64Type, stringType = 6, 7, 8

func nested(number protowire.Number, parts ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), slices.Concat(parts...))
}

func integer(number protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), value)
}

// onnxModel is y = op(x) for matrices, or op(x, constant) if there is a constant. It is written field
// by field, so that no Python is needed to make it.
func onnxModel(op string, kind uint64, config string, constant ...int64) map[string]string {
	matrix := nested(2, nested(1, integer(1, kind), nested(2, nested(1), nested(1))))
	x, y, c := []byte("x"), []byte("y"), []byte("c")
	inputs, initializer := nested(1, x), []byte(nil)
	if constant != nil {
		inputs = append(inputs, nested(1, c)...)
		initializer = nested(5, integer(1, uint64(len(constant))), integer(2, int64Type), nested(8, c), nested(9, backend.NewTensor("", nil, constant).Data))
	}
	graph := nested(7, nested(1, inputs, nested(2, y), nested(4, []byte(op))), nested(2, []byte(op)), initializer,
		nested(11, nested(1, x), matrix), nested(12, nested(1, y), matrix))
	return map[string]string{
		"1/model.onnx": string(slices.Concat(integer(1, 8), graph, nested(8, integer(2, 17)))),
		"config.pbtxt": `backend: "onnxruntime"` + "\n" + config,
	}
}

func negation() map[string]string { return onnxModel("Neg", int32Type, tensors+batching) }

func chain(first, second string) map[string]string {
	step := func(model, from, to string) string {
		return fmt.Sprintf(`step { model_name: %q model_version: -1 input_map { key: "x" value: %q } output_map { key: "y" value: %q } }`, model, from, to)
	}
	return map[string]string{"config.pbtxt": `platform: "ensemble"` + "\n" + tensors +
		"ensemble_scheduling {\n" + step(first, "x", "between") + "\n" + step(second, "between", "y") + "\n}\n"}
}

// chaosModels has a calm twin of each kind, which no fault is aimed at.
func chaosModels(pids string) repository {
	return repository{
		"negate": negation(), "calm_negate": negation(),
		"step": pythonModel("step", pids, batching+twice+timeLimit), "calm_step": pythonModel("step", pids, batching),
		"total": pythonModel("total", pids, stateful+timeLimit), "calm_total": pythonModel("total", pids, stateful),
		"stream": pythonModel("stream", pids, decoupled), "calm_stream": pythonModel("stream", pids, decoupled),
		"chain": chain("step", "negate"), "calm_chain": chain("calm_step", "calm_negate"),
		"streaming_chain": chain("stream", "negate"), "relay": pythonModel("relay", pids, timeLimit),
	}
}

func (r repository) write(dir string, models ...string) (err error) {
	for name, files := range r {
		for path, content := range files {
			if len(models) == 0 || slices.Contains(models, name) {
				path = filepath.Join(dir, name, path)
				err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600))
			}
		}
	}
	return err
}
