package onnx

import (
	"cmp"
	"regexp"
	"slices"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/backend/onnx/internal/rows"
	"github.com/nerite-server/nerite/backend/onnx/internal/signature"
	"github.com/nerite-server/nerite/proto/inference"
)

// The max_batch_size of a model whose user gives none. The first is Triton's. Short texts need
// larger batches to keep a core busy, and the cost model keeps those of long texts small.
const usualBatchSize, encoderBatchSize = 4, 64

// analyze follows every input that a run is given to every output that it can be asked for.
func analyze(config *inference.ModelConfig, file *signature.Signature) rows.Verdict {
	var inputs, outputs []string
	for _, v := range file.Inputs {
		if !v.Optional || slices.ContainsFunc(config.Input, func(input *inference.ModelInput) bool { return input.Name == v.Name }) {
			inputs = append(inputs, v.Name)
		}
	}
	for _, v := range file.Outputs {
		listed := slices.ContainsFunc(config.Output, func(output *inference.ModelOutput) bool { return output.Name == v.Name })
		if v.Type != 0 && (listed || len(config.Output) == 0 || config.GetSequenceBatching() != nil) {
			outputs = append(outputs, v.Name)
		}
	}
	return rows.Analyze(file, inputs, outputs)
}

// completeBatching gives a model a batch dimension if it has one, and lets requests share a run
// only if that cannot change their answers.
func (c *completion) completeBatching(spec backend.Spec, file *signature.Signature, s settings) {
	config, verdict := spec.Config, analyze(spec.Config, file)
	c.independent = verdict.Doubt == ""
	// Where the inputs are listed, they may be reshaped, ragged or made by the server.
	encoder := c.independent && isEncoder(file) && len(config.Input)+len(serverInputs(config))+len(config.BatchOutput) == 0
	if config.MaxBatchSize == 0 && !spec.Unbatched && !listsWholeShape(config, file) && canBatch(file) && sameFirstDimension(file, verdict) {
		config.MaxBatchSize = int32(s.defaultMaxBatchSize)
		c.anyRows = !s.batchSizeGiven && config.GetSequenceBatching() == nil
		if c.anyRows && encoder {
			config.MaxBatchSize = encoderBatchSize
		}
	}
	c.encoder = encoder && config.MaxBatchSize > 0
	if verdict.RowForRow { // A fixed size here is left from before the inputs were made to vary.
		for _, v := range file.Outputs {
			if len(v.Shape) > 0 && len(config.Output) == 0 {
				v.Shape[0] = -1
			}
		}
	}
	switch {
	case config.MaxBatchSize <= 1 || config.SchedulingChoice != nil:
	case c.independent:
		config.SchedulingChoice = &inference.ModelConfig_DynamicBatching{DynamicBatching: &inference.ModelDynamicBatching{}}
	default:
		spec.Log.Info("each request runs by itself, so that no answer depends on other callers: " + verdict.Doubt +
			"; write dynamic_batching {} in the config to batch them all the same")
	}
}

// listsWholeShape reports whether the config gives a tensor all the dimensions that it has in the
// file, which leaves none for a batch.
func listsWholeShape(config *inference.ModelConfig, file *signature.Signature) bool {
	whole := func(values []signature.Value, name string, dims []int64, reshape *inference.ModelTensorReshape) bool {
		v := signature.Find(values, name)
		return v != nil && reshape == nil && len(v.Shape) == len(dims)
	}
	return slices.ContainsFunc(config.Input, func(t *inference.ModelInput) bool {
		return !t.AllowRaggedBatch && whole(file.Inputs, t.Name, t.Dims, t.Reshape)
	}) || len(config.BatchOutput) == 0 && slices.ContainsFunc(config.Output, func(t *inference.ModelOutput) bool {
		return whole(file.Outputs, t.Name, t.Dims, t.Reshape)
	})
}

// canBatch reports whether every tensor that a run needs or gives starts with a dimension that varies.
func canBatch(file *signature.Signature) bool {
	return !slices.ContainsFunc(served(file.Inputs, file.Outputs), func(v signature.Value) bool { return len(v.Shape) == 0 || v.Shape[0] != -1 })
}

func served(lists ...[]signature.Value) []signature.Value {
	return slices.DeleteFunc(slices.Concat(lists...), func(v signature.Value) bool { return v.Type == 0 || v.Optional })
}

// numbered matches the names that exporters make up for dimensions, such as "unk__12" and "s0".
var numbered = regexp.MustCompile(`^$|\d$`)

// sameFirstDimension reports whether the first dimensions of all tensors are one and the same.
// Where the graph does not show that, their names decide.
func sameFirstDimension(file *signature.Signature, verdict rows.Verdict) bool {
	if file.Graph == nil {
		return true
	}
	first := func(v signature.Value) string { return cmp.Or(v.Symbols[:min(1, len(v.Symbols))]...) }
	var names []string
	for _, v := range served(file.Inputs) {
		if !verdict.RowForRow || !numbered.MatchString(first(v)) {
			names = append(names, first(v))
		}
	}
	if verdict.RowForRow {
		return len(slices.Compact(names)) <= 1
	}
	for _, v := range served(file.Outputs) {
		names = append(names, first(v))
	}
	return len(slices.Compact(names)) == 1 && names[0] != ""
}

// warnOfMixing is for a config that asks for requests to share runs. One with ragged inputs was
// written for a model that tells the requests apart by itself.
func warnOfMixing(config *inference.ModelConfig, file *signature.Signature, found *findings) {
	asked := "dynamic_batching"
	if config.GetSequenceBatching() != nil {
		asked = "sequence_batching"
	}
	if config.MaxBatchSize <= 1 || config.SchedulingChoice == nil || file.Graph == nil ||
		len(config.BatchInput) > 0 || slices.ContainsFunc(config.Input, (*inference.ModelInput).GetAllowRaggedBatch) {
		return
	}
	if doubt := analyze(config, file).Doubt; doubt != "" {
		found.warn("with %s, an answer may depend on the other requests in its batch: %s", asked, doubt)
	}
}
