package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/diagnostic"
)

// Support returns what the written config asks for and Nerite does not do: a warning where only
// speed is at stake, and otherwise a refusal. Whatever concerns ONNX Runtime alone is left to
// that backend.
func (f *File) Support(backendName string) []diagnostic.Problem {
	return f.SupportWith(backendName, backend.Details{})
}

// SupportWith is Support for a backend that has details.
func (f *File) SupportWith(backendName string, details backend.Details) []diagnostic.Problem {
	c := &checker{file: f, config: f.Config}
	c.tensorSupport()
	c.schedulingSupport()
	c.optimizationSupport(backendName == "onnxruntime")
	if backendName != "onnxruntime" && !details.Merges {
		const unmerged = "it needs a backend that merges a batch into one run, such as onnxruntime, pytorch or tensorflow; "
		c.refuse(len(c.config.GetBatchInput()) > 0, "batch_input", unmerged+"a Python model gets each request with its own shape")
		c.refuse(len(c.config.GetBatchOutput()) > 0, "batch_output", unmerged+"a Python model answers each request by itself")
	}
	usual := []string{"", "libtriton_" + backendName + ".so", details.Runtime}
	c.refuse(!slices.Contains(usual, c.config.GetRuntime()), "runtime", "backend libraries cannot be chosen; remove it")
	c.refuse(len(c.config.GetModelRepositoryAgents().GetAgents()) > 0, "model_repository_agents",
		"there are no repository agents; prepare the files beforehand and remove it")
	c.warn(c.config.GetResponseCache().GetEnable(), "response_cache", "every request is computed")
	for i, control := range c.config.GetModelMetrics().GetMetricControl() {
		field := fmt.Sprintf("model_metrics.metric_control[%d]", i)
		family, buckets := control.GetMetricIdentifier().GetFamily(), control.GetHistogramOptions().GetBuckets()
		c.refuse(family != FirstResponseHistogram, field, "only the buckets of "+FirstResponseHistogram+" can be set; remove it")
		c.require(len(buckets) > 0 && slices.IsSorted(buckets) && len(slices.Compact(slices.Clone(buckets))) == len(buckets),
			field, "has the buckets %v; write them in rising order", buckets)
	}
	return c.problems
}

// FirstResponseHistogram is the metric whose buckets model_metrics may set.
const FirstResponseHistogram = "nv_inference_first_response_histogram_ms"

func (c *checker) refuse(set bool, field, advice string) {
	if set {
		c.problems = append(c.problems, c.file.Problem(diagnostic.Unsupported, field, "is not supported: %s", advice))
	}
}

func (c *checker) warn(set bool, field, instead string) {
	if set {
		c.problems = append(c.problems, c.file.Problem(diagnostic.Warning, field, "has no effect: %s", instead))
	}
}

func (c *checker) tensorSupport() {
	type tensor interface {
		GetIsShapeTensor() bool
		GetIsNonLinearFormatIo() bool
	}
	check := func(field string, t tensor) {
		c.refuse(t.GetIsShapeTensor(), field+".is_shape_tensor", "it is for TensorRT plans; remove it")
		c.refuse(t.GetIsNonLinearFormatIo(), field+".is_non_linear_format_io", "it is for TensorRT plans; remove it")
	}
	for i, input := range c.config.GetInput() {
		check(fmt.Sprintf("input[%d]", i), input)
	}
	for i, output := range c.config.GetOutput() {
		check(fmt.Sprintf("output[%d]", i), output)
	}
}

func (c *checker) schedulingSupport() {
	for i, group := range c.config.GetInstanceGroup() {
		field := fmt.Sprintf("instance_group[%d].", i)
		c.warn(group.GetRateLimiter() != nil, field+"rate_limiter", "an instance runs whenever it has work")
		c.warn(group.GetHostPolicy() != "", field+"host_policy", "instances are not pinned to cores")
		c.warn(len(group.GetProfile()) > 0, field+"profile", "it is for TensorRT plans")
		c.refuse(len(group.GetSecondaryDevices()) > 0, field+"secondary_devices", "there is no NVDLA support; remove it")
		c.refuse(group.GetPassive(), field+"passive", "every instance takes requests; remove the group")
	}
	sequences := c.config.GetSequenceBatching()
	for i, state := range sequences.GetState() {
		field := fmt.Sprintf("sequence_batching.state[%d].", i)
		c.warn(state.GetUseSameBufferForInputOutput(), field+"use_same_buffer_for_input_output", "state is passed on without a copy")
		c.warn(state.GetUseGrowableMemory(), field+"use_growable_memory", "state is passed on without a copy")
	}
	c.refuse(sequences.GetIterativeSequence() && sequences.GetOldest().GetPreserveOrdering(),
		"sequence_batching.oldest.preserve_ordering", "iterative sequences take turns; remove it")
	for i, step := range c.config.GetEnsembleScheduling().GetStep() {
		c.refuse(step.GetModelNamespace() != "", fmt.Sprintf("ensemble_scheduling.step[%d].model_namespace", i),
			"model names are unique across repositories; remove it")
	}
}

func (c *checker) optimizationSupport(onnx bool) {
	const own, elsewhere = "the server plans its own copies and threads", "it applies to ONNX models only"
	o := c.config.GetOptimization()
	c.warn(o.GetPriority() != 0, "optimization.priority", own)
	c.warn(o.GetInputPinnedMemory().GetEnable(), "optimization.input_pinned_memory", own)
	c.warn(o.GetOutputPinnedMemory().GetEnable(), "optimization.output_pinned_memory", own)
	c.warn(o.GetGatherKernelBufferThreshold() != 0, "optimization.gather_kernel_buffer_threshold", own)
	c.warn(o.GetEagerBatching(), "optimization.eager_batching", own)
	if onnx {
		return
	}
	c.warn(o.GetGraph() != nil, "optimization.graph", elsewhere)
	c.warn(o.GetCuda() != nil, "optimization.cuda", elsewhere)
	c.warn(o.GetExecutionAccelerators() != nil, "optimization.execution_accelerators", elsewhere)
	c.warn(len(c.config.GetCcModelFilenames()) > 0, "cc_model_filenames", "default_model_filename is used on every device")
	c.refuse(len(c.config.GetModelOperations().GetOpLibraryFilename()) > 0, "model_operations", elsewhere+"; remove it")
}

// MissingBackend explains why no backend runs the model. The field is backend, platform or empty.
func (f *File) MissingBackend(field, name string, known []string) diagnostic.Problem {
	if placeholder.MatchString(name) {
		return f.Problem(diagnostic.Invalid, field, unfilled, name)
	}
	advice := fmt.Sprintf("if it is written in Python, name the folder that holds %s/model.py with --backend-directory; "+
		"if in C++, keep it on Triton or call its library from a Python model", name)
	switch family, _, _ := strings.Cut(name, "_"); family {
	case "tensorrt":
		advice = "a plan runs only on the GPU that it was built for, so put the ONNX file that it was built from beside it, " +
			"as model.onnx, and that is served with this config"
	case "tensorrtllm":
		advice = "keep it on Triton, or run the original weights in a streaming Python model"
	case "vllm":
		advice = "it is written in Python, so install vllm and name the folder that holds Triton's vllm/model.py with --backend-directory"
	case "openvino":
		advice = "serve the ONNX, PyTorch or TensorFlow file that the model was converted from, or load it in a Python model"
	case "dali":
		advice = "do the pipeline's work in a Python model"
	case "pytorch", "torch", "tensorflow", "fil":
		advice = "a program that embeds the server gets this one from python.NewAll"
	}
	return f.Problem(diagnostic.Unsupported, field, "Nerite has no %q backend, only %s; %s", name, strings.Join(known, ", "), advice)
}

// Placeholders finds what a template left inside quotation marks, where the grammar allows it. Only
// a parameter may hold one, since some models look for that.
func (f *File) Placeholders() (problems []diagnostic.Problem) {
	var walk func(path string, message protoreflect.Message)
	visit := func(path string, value protoreflect.Value) {
		switch value := value.Interface().(type) {
		case protoreflect.Message:
			walk(path+".", value)
		case string:
			found := strings.Join(shellPlaceholder.FindAllString(value, -1), ", ")
			switch {
			case found == "" || path == "backend" || path == "platform": // MissingBackend names these.
			case strings.HasPrefix(path, "parameters["):
				problems = append(problems, f.Problem(diagnostic.Warning, strings.TrimSuffix(path, ".string_value"),
					"%s looks like an unfilled placeholder of a template; the model gets it as it is", found))
			default:
				problems = append(problems, f.Problem(diagnostic.Invalid, path, unfilled, found))
			}
		}
	}
	walk = func(path string, message protoreflect.Message) {
		for field, value := range message.Range {
			switch path := path + string(field.Name()); {
			case field.IsMap():
				for key, entry := range value.Map().Range {
					visit(path+"["+key.String()+"]", entry)
				}
			case field.IsList():
				for i := range value.List().Len() {
					visit(fmt.Sprintf("%s[%d]", path, i), value.List().Get(i))
				}
			default:
				visit(path, value)
			}
		}
	}
	walk("", f.Config.ProtoReflect())
	slices.SortFunc(problems, func(a, b diagnostic.Problem) int { return cmp.Or(a.Line-b.Line, cmp.Compare(a.Field, b.Field)) })
	return problems
}
