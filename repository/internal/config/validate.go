package config

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/diagnostic"
	"github.com/nerite-server/nerite/proto/inference"
)

// checker collects the problems of one config.
type checker struct {
	file     *File
	config   *inference.ModelConfig
	partial  bool
	problems []diagnostic.Problem
}

// require records an invalid field unless ok holds.
func (c *checker) require(ok bool, field, format string, args ...any) {
	if !ok {
		c.problems = append(c.problems, c.file.Problem(diagnostic.Invalid, field, format, args...))
	}
}

func (c *checker) name() string { return cmp.Or(c.config.GetName(), "this model") }

// Validate returns every mistake in a config that came from this file. With partial set, it
// leaves alone what a backend could still complete.
func (f *File) Validate(config *inference.ModelConfig, partial bool) []diagnostic.Problem {
	c := &checker{file: f, config: config, partial: partial}
	c.require(config.GetMaxBatchSize() >= 0, "max_batch_size",
		"'max_batch_size' must be non-negative value for %s, but is %d; write 0 for a model without a batch dimension, or the largest batch",
		c.name(), config.GetMaxBatchSize())
	c.localFile("default_model_filename", config.GetDefaultModelFilename())
	for tag := range config.GetMetricTags() {
		c.require(metricTag.MatchString(tag), "metric_tags["+tag+"]",
			"cannot be part of a label's name; write a letter or digit, then letters, digits and _")
	}
	c.tensors()
	c.instanceGroups()
	c.dynamicBatching()
	c.sequenceBatching()
	c.ensemble()
	c.warmup()
	return c.problems
}

var metricTag = regexp.MustCompile(`^[a-zA-Z0-9]\w*$`)

func (c *checker) localFile(field, name string) {
	c.require(name == "" || filepath.IsLocal(name), field, "%q leaves the model's folder; write a path inside it", name)
}

// Tensor is what inputs and outputs have in common.
type Tensor interface {
	GetName() string
	GetDataType() inference.DataType
	GetDims() []int64
	GetReshape() *inference.ModelTensorReshape
}

func (c *checker) tensors() {
	seen := map[string]bool{}
	for i, input := range c.config.GetInput() {
		field := fmt.Sprintf("input[%d]", i)
		c.tensor("input", field, input, seen)
		c.require(input.GetFormat() == inference.ModelInput_FORMAT_NONE || len(input.GetDims()) == 3, field+".format",
			"%v needs 3 dims, but there are %d; remove format or correct dims", input.GetFormat(), len(input.GetDims()))
	}
	clear(seen)
	for i, output := range c.config.GetOutput() {
		field := fmt.Sprintf("output[%d]", i)
		c.tensor("output", field, output, seen)
		c.localFile(field+".label_filename", output.GetLabelFilename())
	}
}

func (c *checker) tensor(kind, field string, t Tensor, seen map[string]bool) {
	subject := fmt.Sprintf("model %s '%s'", kind, t.GetName())
	c.require(t.GetName() != "", field, `has no name; add name: "…"`)
	c.require(!seen[t.GetName()], field+".name", "%q is declared twice; remove or rename one", t.GetName())
	seen[t.GetName()] = t.GetName() != ""
	if !c.partial {
		c.dataType(field, subject, t.GetDataType())
		c.require(len(t.GetDims()) > 0, field+".dims", "%q has no dims; write its shape without the batch "+
			"dimension, or for a scalar `dims: [1] reshape { shape: [] }`", t.GetName())
	}
	c.dims(field+".dims", subject+" dimension", t.GetDims())
	if reshape := t.GetReshape(); reshape != nil && len(t.GetDims()) > 0 {
		c.dims(field+".reshape.shape", subject+" reshape dimensions", reshape.GetShape())
		outer, inner, difference := runs(t.GetDims()), runs(reshape.GetShape()), "size"
		if len(outer) != len(inner) {
			difference = "number of variable-size dimensions"
		}
		c.require(slices.Equal(outer, inner), field+".reshape",
			"%s has different %s for dims and reshape for %s: %v cannot be reshaped to %v; both need the same number of elements around each -1",
			subject, difference, c.name(), t.GetDims(), reshape.GetShape())
	}
}

func (c *checker) dataType(field, subject string, kind inference.DataType) {
	c.require(kind >= inference.DataType_TYPE_BOOL && kind <= inference.DataType_TYPE_BF16, field+".data_type",
		"%s must specify 'data_type', which is missing; write one such as data_type: TYPE_FP32", subject)
}

func (c *checker) dims(field, subject string, dims []int64) {
	// An ONNX file can fix a dimension at 0, and that backend refuses one that its file does not have.
	empty := c.config.GetBackend() == "onnxruntime" || c.config.GetPlatform() == "onnxruntime_onnx"
	c.require(!slices.ContainsFunc(dims, func(dim int64) bool { return dim < -1 || dim == 0 && !empty }), field,
		"%s must be integer >= 1, or -1 to indicate a variable-size dimension for %s. It is %v; write sizes from 1, or -1 for any size", subject, c.name(), dims)
}

// fixedDims checks the shape of a tensor that the server has to make up.
func (c *checker) fixedDims(field string, dims []int64) {
	count, ok := backend.Elements(dims)
	c.require(ok && count <= 1<<30, field, "is %v; write actual sizes, without -1, of at most 2^30 elements", dims)
}

// runs returns the products of the fixed sizes between the variable ones.
func runs(dims []int64) []int64 {
	products := []int64{1}
	for _, dim := range dims {
		if dim < 0 {
			products = append(products, 1)
		} else {
			products[len(products)-1] *= dim
		}
	}
	return products
}

const maxInstances = 1024

func (c *checker) instanceGroups() {
	for i, group := range c.config.GetInstanceGroup() {
		field := fmt.Sprintf("instance_group[%d]", i)
		c.require(group.GetCount() >= 0 && group.GetCount() <= maxInstances, field+".count",
			"is %d; write a number from 1 to %d", group.GetCount(), maxInstances)
		onGPU := group.GetKind() == inference.ModelInstanceGroup_KIND_GPU || group.GetKind() == inference.ModelInstanceGroup_KIND_AUTO
		c.require(onGPU || len(group.GetGpus()) == 0, field+".gpus",
			"the group has kind %v but specifies one or more GPUs; remove them or write kind: KIND_GPU", group.GetKind())
		c.require(!slices.ContainsFunc(group.GetGpus(), func(id int32) bool { return id < 0 }), field+".gpus",
			"is %v; GPUs are numbered from 0", group.GetGpus())
	}
}

func (c *checker) ensemble() {
	steps := c.config.GetEnsembleScheduling().GetStep()
	if c.config.GetPlatform() != "ensemble" && c.config.GetBackend() != "ensemble" {
		c.require(c.config.GetEnsembleScheduling() == nil, "ensemble_scheduling",
			`ensemble scheduling cannot be set for model '%s' whose platform is not ensemble; it needs platform: "ensemble"`, c.name())
		return
	}
	name := c.name()
	if c.config.GetEnsembleScheduling() == nil {
		c.require(false, "ensemble_scheduling", "ensemble scheduling must be set for ensemble %s whose platform is ensemble; "+
			"an ensemble needs steps, so add ensemble_scheduling { step [ … ] }", name)
	} else {
		c.require(len(steps) > 0, "ensemble_scheduling", "must specify 'step' for ensemble '%s'; add step [ … ]", name)
	}
	c.require(len(c.config.GetInstanceGroup()) == 0, "instance_group",
		"instance group should not be specified for ensemble '%s', which has no instances; move this to its steps' models", name)
	for i, step := range steps {
		c.require(step.GetModelName() != "", fmt.Sprintf("ensemble_scheduling.step[%d]", i),
			`must specify 'model_name' in step %d of ensemble '%s'; add model_name: "…"`, i, name)
	}
}

func (c *checker) warmup() {
	for i, sample := range c.config.GetModelWarmup() {
		field := fmt.Sprintf("model_warmup[%d]", i)
		limit := uint32(max(1, c.config.GetMaxBatchSize()))
		c.require(c.partial || sample.GetBatchSize() <= limit, field+".batch_size", "is %d; write at most %d", sample.GetBatchSize(), limit)
		for name, input := range sample.GetInputs() {
			field := fmt.Sprintf("%s.inputs[%s]", field, name)
			c.dataType(field, "the sample", input.GetDataType())
			c.fixedDims(field+".dims", input.GetDims())
			c.require(input.GetInputDataType() != nil, field, "has no data; add zero_data: true, random_data: true or input_data_file")
			c.localFile(field+".input_data_file", input.GetInputDataFile())
		}
	}
}
