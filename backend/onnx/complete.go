package onnx

import (
	"slices"
	"strings"

	"github.com/nerite-server/nerite/backend/onnx/internal/signature"
	"github.com/nerite-server/nerite/proto/inference"
)

// complete fills in the inputs or outputs of a config that lists none, and with them batching.
// As in Triton, a config that lists both is left alone.
func complete(config *inference.ModelConfig, file *signature.Signature, defaultMaxBatchSize int, found *findings) {
	if len(config.Input) > 0 && len(config.Output) > 0 {
		return
	}
	inputs, outputs := clientInputs(config, file), clientOutputs(config, file, found)
	if canBatch(file) {
		if config.MaxBatchSize == 0 {
			config.MaxBatchSize = int32(defaultMaxBatchSize)
		}
		if config.MaxBatchSize > 1 && config.SchedulingChoice == nil {
			config.SchedulingChoice = &inference.ModelConfig_DynamicBatching{DynamicBatching: &inference.ModelDynamicBatching{}}
		}
	}
	batching := config.MaxBatchSize > 0
	if len(config.Input) == 0 {
		for _, v := range inputs {
			dims, reshape := configDims(&v, "input", batching, found)
			config.Input = append(config.Input, &inference.ModelInput{
				Name: v.Name, DataType: inference.DataType(v.Type), Dims: dims, Reshape: reshape,
			})
		}
	}
	if len(config.Output) == 0 {
		for _, v := range outputs {
			dims, reshape := configDims(&v, "output", batching, found)
			config.Output = append(config.Output, &inference.ModelOutput{
				Name: v.Name, DataType: inference.DataType(v.Type), Dims: dims, Reshape: reshape,
			})
		}
	}
}

// clientInputs returns the inputs that a client must send, by name as Triton lists them.
func clientInputs(config *inference.ModelConfig, file *signature.Signature) []signature.Value {
	supplied := serverInputs(config)
	return byName(slices.DeleteFunc(slices.Clone(file.Inputs), func(v signature.Value) bool {
		return v.Optional || v.Type == 0 || slices.ContainsFunc(supplied, func(d declared) bool { return d.name == v.Name })
	}))
}

// clientOutputs returns the outputs that a client can get.
func clientOutputs(config *inference.ModelConfig, file *signature.Signature, found *findings) []signature.Value {
	return byName(slices.DeleteFunc(slices.Clone(file.Outputs), func(v signature.Value) bool {
		if v.Type == 0 && len(config.Output) == 0 {
			found.warn("the output %q is left out: it is %s, which the protocol cannot carry", v.Name, v.Unservable)
		}
		return v.Type == 0 || slices.ContainsFunc(config.GetSequenceBatching().GetState(),
			func(state *inference.ModelSequenceBatching_State) bool { return state.OutputName == v.Name })
	}))
}

func byName(values []signature.Value) []signature.Value {
	slices.SortFunc(values, func(a, b signature.Value) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(values, func(a, b signature.Value) bool { return a.Name == b.Name })
}

// canBatch reports whether every tensor that a run needs or gives starts with a dimension that varies.
func canBatch(file *signature.Signature) bool {
	return !slices.ContainsFunc(slices.Concat(file.Inputs, file.Outputs), func(v signature.Value) bool {
		return v.Type != 0 && !v.Optional && (len(v.Shape) == 0 || v.Shape[0] != -1)
	})
}

// configDims returns how a config declares a value.
func configDims(v *signature.Value, kind string, batching bool, found *findings) ([]int64, *inference.ModelTensorReshape) {
	if v.Shape == nil {
		found.refuse(kind, "the ONNX file does not state the shape of '%s', so the config must list every %s; write "+
			"%s { name: %q data_type: %v dims: [ ... ] }", v.Name, kind, kind, v.Name, inference.DataType(v.Type))
	}
	return dimsOf(v, batching)
}

// dimsOf returns a value's shape without the batch dimension. A config has no way to write an
// empty shape but as [1].
func dimsOf(v *signature.Value, batching bool) ([]int64, *inference.ModelTensorReshape) {
	switch {
	case len(v.Shape) == 0:
		return []int64{1}, nil
	case !batching:
		return slices.Clone(v.Shape), nil
	case len(v.Shape) == 1:
		return []int64{1}, &inference.ModelTensorReshape{}
	}
	return slices.Clone(v.Shape[1:]), nil
}
