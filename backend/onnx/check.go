package onnx

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/backend/onnx/internal/signature"
	"github.com/nerite-server/nerite/proto/inference"
)

// declared is a tensor as a config describes it.
type declared struct {
	// field is where the config does so, and nameField where it gives the name.
	field, nameField string
	name             string
	dataType         inference.DataType
	// dims is what the model sees after the batch dimension.
	dims     []int64
	reshaped bool
}

func declare(kind string, index int, name string, dataType inference.DataType, dims []int64, reshape *inference.ModelTensorReshape) declared {
	field := fmt.Sprintf("%s[%d]", kind, index)
	if reshape != nil {
		dims = reshape.Shape
	}
	return declared{field: field, nameField: field + ".name", name: name, dataType: dataType, dims: dims, reshaped: reshape != nil}
}

// serverInputs returns the inputs that the server makes: batch inputs, sequence controls and state.
func serverInputs(config *inference.ModelConfig) []declared {
	var inputs []declared
	for i, input := range config.BatchInput {
		field := fmt.Sprintf("batch_input[%d]", i)
		for _, name := range input.TargetName {
			inputs = append(inputs, declared{field: field, nameField: field + ".target_name", name: name, dataType: input.DataType})
		}
	}
	for i, input := range config.GetSequenceBatching().GetControlInput() {
		for _, control := range input.Control {
			inputs = append(inputs, declare("sequence_batching.control_input", i, input.Name, controlType(control), nil, nil))
		}
	}
	for i, state := range config.GetSequenceBatching().GetState() {
		field := fmt.Sprintf("sequence_batching.state[%d]", i)
		inputs = append(inputs, declared{field: field, nameField: field + ".input_name", name: state.InputName, dataType: state.DataType})
	}
	return inputs
}

func controlType(control *inference.ModelSequenceBatching_Control) inference.DataType {
	switch {
	case len(control.Int32FalseTrue) > 0:
		return inference.DataType_TYPE_INT32
	case len(control.Fp32FalseTrue) > 0:
		return inference.DataType_TYPE_FP32
	case len(control.BoolFalseTrue) > 0:
		return inference.DataType_TYPE_BOOL
	}
	return control.DataType
}

type checker struct {
	*findings
	config *inference.ModelConfig
	file   *signature.Signature
}

// check finds where a config and its model's file disagree.
func check(config *inference.ModelConfig, file *signature.Signature, found *findings) {
	c := checker{found, config, file}
	c.inputs()
	c.outputs()
	c.batchInputs()
	c.batchOutputs()
}

func (c checker) inputs() {
	supplied := map[string]bool{}
	for i, input := range c.config.Input {
		supplied[input.Name] = true
		d := declare("input", i, input.Name, input.DataType, input.Dims, input.Reshape)
		v := c.value(d, "input", c.file.Inputs)
		if v == nil {
			continue
		}
		if input.Optional && !v.Optional {
			c.refuse(d.field+".optional", "the model has no default for '%s', so it cannot be optional; "+
				"remove optional, or give the model an initializer of that name", d.name)
		}
		if !input.AllowRaggedBatch {
			c.shape(d, v, "input")
		} else if v.Shape != nil && !slices.Equal(v.Shape, []int64{-1}) {
			c.refuse(d.field+".allow_ragged_batch", "a ragged input reaches the model flattened, in the shape [-1], but the "+
				"model's '%s' has shape %s; remove allow_ragged_batch", d.name, v.ShapeText())
		}
	}
	for _, d := range serverInputs(c.config) {
		supplied[d.name] = true
		c.value(d, "input", c.file.Inputs)
	}
	for _, v := range c.file.Inputs {
		switch {
		case supplied[v.Name] || v.Optional:
		case v.Type == 0:
			c.refuse("input", "the model's input '%s' is %s, which the protocol cannot carry", v.Name, v.Unservable)
		default:
			c.refuse("input", "the model needs the input '%s', which the config lacks; add input { name: %q data_type: %v %s }",
				v.Name, v.Name, inference.DataType(v.Type), c.dimsLine(&v))
		}
	}
}

func (c checker) outputs() {
	for i, output := range c.config.Output {
		d := declare("output", i, output.Name, output.DataType, output.Dims, output.Reshape)
		if v := c.value(d, "output", c.file.Outputs); v != nil && scatterSource(c.config, d.name) == "" {
			c.shape(d, v, "output")
		}
	}
	states := c.config.GetSequenceBatching().GetState()
	for i, state := range states {
		field := fmt.Sprintf("sequence_batching.state[%d]", i)
		c.value(declared{field: field, nameField: field + ".output_name", name: state.OutputName, dataType: state.DataType},
			"output", c.file.Outputs)
	}
	if len(c.config.Output) == 0 && len(states) == 0 {
		c.refuse("output", "the config lists no output; the model's tensor outputs are %s", tensorNames(c.file.Outputs))
	}
}

// value returns the model's value of that name, if it can be served, and checks its datatype.
func (c checker) value(d declared, kind string, values []signature.Value) *signature.Value {
	v := signature.Find(values, d.name)
	switch {
	case v == nil:
		c.refuse(d.nameField, "unexpected inference %s '%s', allowed %[1]ss are: %[3]s. That is, the model has no %[1]s '%[2]s'; its %[1]ss are %[4]s",
			kind, d.name, strings.ReplaceAll(tensorNames(values), "'", ""), tensorNames(values))
	case v.Type == 0:
		c.refuse(d.nameField, "the model's %s '%s' is %s, which the protocol cannot carry; remove it", kind, d.name, v.Unservable)
		return nil
	case v.Type != backend.DataType(d.dataType):
		c.refuse(d.field+".data_type", "configuration expects datatype %v for %s '%s', model provides %v; write data_type: %[4]v",
			d.dataType, kind, d.name, inference.DataType(v.Type))
	}
	return v
}

func tensorNames(values []signature.Value) string {
	var names []string
	for _, v := range values {
		if v.Type != 0 {
			names = append(names, "'"+v.Name+"'")
		}
	}
	if len(names) == 0 {
		return "none"
	}
	return strings.Join(names, ", ")
}

func (c checker) shape(d declared, v *signature.Value, kind string) {
	field, batching := d.field+".dims", c.config.MaxBatchSize > 0
	if d.reshaped {
		field = d.field + ".reshape"
	}
	full, note := d.dims, ""
	if batching {
		full, note = append([]int64{-1}, d.dims...), " (max_batch_size adds the first dimension)"
	}
	switch {
	case slices.Contains(d.dims, 0) && !slices.Contains(v.Shape, 0):
		c.refuse(field, "model %s '%s' dimension must be integer >= 1, or -1 to indicate a variable-size dimension for %s. It is %s; write %s",
			kind, d.name, c.config.Name, shapeText(d.dims), c.dimsLine(v))
	case v.Shape == nil:
	// A config may have been written for what the file states of an output. Where the rank of that is
	// missing or wrong, Triton takes the output for a scalar, and so asks for ones.
	case kind == "output" && (v.Stated == nil || agree(v.Stated, full, batching) || len(v.Stated) != len(v.Shape) && allOnes(d.dims)):
	case v.Scalar():
		if !allOnes(d.dims) {
			c.refuse(field, "tensor '%s' is a scalar in the model, but has shape %s in the config; write dims: [1]", d.name, shapeText(d.dims))
		}
	case batching && v.Shape[0] != -1:
		c.refuse("max_batch_size", "tensor '%s' has shape %s in the model, but %s in the config%s: for the model to support "+
			"batching the first dimension must be -1; write max_batch_size: 0, and dims: %s for '%[1]s'",
			d.name, v.ShapeText(), shapeText(full), note, shapeText(v.Shape))
	case !agree(v.Shape, full, batching):
		fix := c.dimsLine(v)
		if d.reshaped {
			fix = "reshape { shape: " + shapeText(v.Shape[len(full)-len(d.dims):]) + " }"
		}
		c.refuse(field, "%s: tensor '%s' has shape %s in the model, but %s in the config%s; write %s",
			c.mismatch(d.name, v.Shape, full), d.name, v.ShapeText(), shapeText(full), note, fix)
	}
}

// agree reports whether a tensor can have both shapes. Either may be the vaguer one.
func agree(model, config []int64, batching bool) bool {
	return slices.EqualFunc(model, config, func(a, b int64) bool { return a == b || a == -1 || b == -1 }) && (!batching || model[0] == -1)
}

func allOnes(dims []int64) bool {
	return !slices.ContainsFunc(dims, func(dim int64) bool { return dim != 1 })
}

// mismatch returns Triton's phrase for a shape that differs from the model's.
func (c checker) mismatch(tensor string, model, config []int64) string {
	compact := func(shape []int64) string { return strings.ReplaceAll(shapeText(shape), " ", "") }
	made := "shape"
	if c.config.MaxBatchSize > 0 {
		made = "an initial batch dimension because max_batch_size > 0 followed by the explicit tensor shape, making complete shape"
	}
	return fmt.Sprintf("model '%s', tensor '%s': the model expects %d dimensions (shape %s) but the model configuration specifies %d dimensions (%s %s)",
		c.config.Name, tensor, len(model), compact(model), len(config), made, compact(config))
}

// dimsLine returns what a config must write for the value's shape.
func (c checker) dimsLine(v *signature.Value) string {
	dims, reshape := dimsOf(v, c.config.MaxBatchSize > 0)
	switch {
	case v.Shape == nil:
		return "dims: [ ... ]"
	case reshape != nil:
		return "dims: [1] reshape { shape: [] }"
	}
	return "dims: " + shapeText(dims)
}

func shapeText(shape []int64) string { return (&signature.Value{Shape: shape}).ShapeText() }

// source returns the config's input that a batch input or output derives from, or nil.
func (c checker) source(field string, names []string) *inference.ModelInput {
	if len(names) != 1 {
		c.refuse(field+".source_input", "expects 1 source input, got %d", len(names))
		return nil
	}
	i := slices.IndexFunc(c.config.Input, func(input *inference.ModelInput) bool { return input.Name == names[0] })
	if i < 0 {
		c.refuse(field+".source_input", "unknown source input name '%s'; expected one of the config's inputs", names[0])
		return nil
	}
	if c.config.Input[i].Optional {
		c.refuse(field+".source_input", "the source input '%s' cannot be optional", names[0])
	}
	return c.config.Input[i]
}

func (c checker) batchInputs() {
	for i, input := range c.config.BatchInput {
		field := fmt.Sprintf("batch_input[%d]", i)
		c.source(field, input.SourceInput)
		if input.DataType != inference.DataType_TYPE_INT32 && input.DataType != inference.DataType_TYPE_FP32 {
			c.refuse(field+".data_type", "batch input data type must be TYPE_INT32 or TYPE_FP32, not %v", input.DataType)
		}
		if _, known := inference.BatchInput_Kind_name[int32(input.Kind)]; !known {
			c.refuse(field+".kind", "unknown batch input kind %d", input.Kind)
		}
		rank := 1
		if input.Kind == inference.BatchInput_BATCH_ITEM_SHAPE {
			rank = 2
		}
		for _, name := range input.TargetName {
			if v := signature.Find(c.file.Inputs, name); v != nil && v.Shape != nil && len(v.Shape) != rank {
				c.refuse(field+".kind", "%v makes a tensor of rank %d, but the model's '%s' has shape %s", input.Kind, rank, name, v.ShapeText())
			}
		}
	}
}

func (c checker) batchOutputs() {
	for i, scatter := range c.config.BatchOutput {
		field := fmt.Sprintf("batch_output[%d]", i)
		source := c.source(field, scatter.SourceInput)
		for _, name := range scatter.TargetName {
			j := slices.IndexFunc(c.config.Output, func(output *inference.ModelOutput) bool { return output.Name == name })
			if j < 0 {
				c.refuse(field+".target_name", "unknown target output name '%s'; expected one of the config's outputs", name)
			}
			if j < 0 || source == nil {
				continue
			}
			dims, from := modelDims(c.config.Output[j]), modelDims(source)
			if len(dims) > len(from) && slices.Contains(dims[len(from):], -1) {
				c.refuse(field+".target_name", "each -1 in the dims %s of '%s' takes its size from the same place in '%s', whose dims are only %s",
					shapeText(dims), name, source.Name, shapeText(from))
			}
		}
	}
}

type configTensor interface {
	GetDims() []int64
	GetReshape() *inference.ModelTensorReshape
}

// modelDims returns the dims as the model sees them, without the batch dimension.
func modelDims(t configTensor) []int64 {
	if t.GetReshape() != nil {
		return t.GetReshape().Shape
	}
	return t.GetDims()
}
