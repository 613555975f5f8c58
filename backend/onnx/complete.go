package onnx

import (
	"slices"
	"strings"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/backend/onnx/internal/signature"
	"github.com/nerite-server/nerite/proto/inference"
)

// A completion is what the server has added to a config. That describes the model, as it does in
// Triton, but unlike what a user writes it forbids nothing that the runtime can run.
type completion struct {
	// inputs are those that were read from the file.
	inputs []signature.Value
	// anyRows is set if max_batch_size is the server's own choice.
	anyRows bool
	// independent is set if the rows are shown not to depend on each other.
	independent bool
	// encoder is set for such a model if it also takes a batch of texts.
	encoder bool
}

// TakesShape reports whether the runtime takes an input in a shape that the config does not describe.
func (c *completion) TakesShape(input string, shape []int64) bool {
	v := signature.Find(c.inputs, input)
	return v != nil && (v.Shape == nil || backend.Fits(v.Shape, shape))
}

// TakesAnyRows reports whether a request may have more rows than max_batch_size.
func (c *completion) TakesAnyRows() bool { return c.anyRows }

// complete fills in the inputs or outputs of a config that lists none, and with them batching.
// As in Triton, a config that lists both is left alone.
func complete(spec backend.Spec, file *signature.Signature, s settings, found *findings) (c completion) {
	config := spec.Config
	if !spec.Complete || len(config.Input) > 0 && len(config.Output) > 0 {
		return c
	}
	c.completeBatching(spec, file, s)
	inputs, outputs := clientInputs(config, file), clientOutputs(config, file, found)
	batching := config.MaxBatchSize > 0
	if len(config.Input) == 0 {
		c.inputs = inputs
		for _, v := range inputs {
			dims, reshape := dimsOf(&v, batching)
			config.Input = append(config.Input, &inference.ModelInput{
				Name: v.Name, DataType: inference.DataType(v.Type), Dims: dims, Reshape: reshape,
			})
		}
	}
	if len(config.Output) == 0 {
		for _, v := range outputs {
			dims, reshape := dimsOf(&v, batching)
			config.Output = append(config.Output, &inference.ModelOutput{
				Name: v.Name, DataType: inference.DataType(v.Type), Dims: dims, Reshape: reshape,
			})
		}
	}
	return c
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

// dimsOf returns a value's shape without the batch dimension. A config has no way to write an
// empty shape but as [1], or one of unknown rank but as [-1].
func dimsOf(v *signature.Value, batching bool) ([]int64, *inference.ModelTensorReshape) {
	switch {
	case v.Shape == nil:
		return []int64{-1}, nil
	case len(v.Shape) == 0:
		return []int64{1}, nil
	case !batching:
		return slices.Clone(v.Shape), nil
	case len(v.Shape) == 1:
		return []int64{1}, &inference.ModelTensorReshape{}
	}
	return slices.Clone(v.Shape[1:]), nil
}
