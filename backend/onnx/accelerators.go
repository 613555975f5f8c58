package onnx

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/nerite-server/nerite/backend/onnx/internal/ort"
	"github.com/nerite-server/nerite/proto/inference"
)

// accelerators are the providers that a config asks for.
type accelerators struct {
	// onGPU has their names in the config's order, and always CUDA.
	onGPU []string
	// These are their options. That of OpenVINO is nil unless it is to be used.
	cuda, tensorRT, openVINO map[string]string
	// warnOnCPU says, once, that TensorRT was asked for in vain. It is nil if it was not asked for.
	warnOnCPU func()
}

const memoryLimit = "gpu_mem_limit"

func (a *accelerators) readAccelerators(list *inference.ModelOptimizationPolicy_ExecutionAccelerators, found *findings) {
	const field = "optimization.execution_accelerators.%s_execution_accelerator[%d]"
	for i, accelerator := range list.GetGpuExecutionAccelerator() {
		switch name := accelerator.GetName(); name {
		case ort.CUDA:
			a.readCUDA(accelerator.GetParameters(), found)
		case ort.TensorRT:
			a.readTensorRT(accelerator.GetParameters(), fmt.Sprintf(field, "gpu", i), found)
		default:
			found.refuse(fmt.Sprintf(field+".name", "gpu", i), "unknown Execution Accelerator '%s'; expected cuda or tensorrt", name)
		}
		a.add(accelerator.GetName())
	}
	if a.add(ort.CUDA); slices.Index(a.onGPU, ort.TensorRT) > 0 {
		found.warn(`the gpu_execution_accelerator "tensorrt" gets only the nodes that "cuda" leaves; list it first`)
	}
	for i, accelerator := range list.GetCpuExecutionAccelerator() {
		if name := accelerator.GetName(); name != ort.OpenVINO {
			found.refuse(fmt.Sprintf(field+".name", "cpu", i), "unknown Execution Accelerator '%s'; expected openvino", name)
		}
		a.openVINO = map[string]string{}
		maps.Copy(a.openVINO, accelerator.GetParameters())
	}
}

func (a *accelerators) add(name string) {
	if !slices.Contains(a.onGPU, name) {
		a.onGPU = append(a.onGPU, name)
	}
}

// withheld warns of an option that must not reach a GPU's provider, and reports whether this is one.
func withheld(provider, key string, found *findings) bool {
	switch {
	case key == "device_id":
		found.warn(`the %s option "device_id" has no effect: instance_group's gpus choose the device`, provider)
	case key == "enable_cuda_graph" || key == "trt_cuda_graph_enable" || strings.HasSuffix(key, "user_compute_stream") ||
		strings.HasPrefix(key, "gpu_external_") || strings.Contains(key, "_bytestream"):
		// A captured graph would replay an earlier request's inputs, and the rest are addresses.
		found.warn("the %s option %q has no effect", provider, key)
	default:
		return false
	}
	return true
}

// readCUDA leaves it to the provider to refuse the options that it does not know.
func (a *accelerators) readCUDA(parameters map[string]string, found *findings) {
	for _, key := range slices.Sorted(maps.Keys(parameters)) {
		if value := strings.TrimSpace(parameters[key]); !withheld(ort.CUDA, key, found) && value != "" {
			a.cuda[key] = value
		}
	}
}

// tensorRTNames has the runtime's names for the options that Triton spells otherwise.
var tensorRTNames = map[string]string{
	"max_workspace_size_bytes":          "trt_max_workspace_size",
	"int8_calibration_table_name":       "trt_int8_calibration_table_name",
	"int8_use_native_calibration_table": "trt_int8_use_native_calibration_table",
}

// readTensorRT leaves it to the provider to refuse the options with its prefix that it does not know.
func (a *accelerators) readTensorRT(parameters map[string]string, field string, found *findings) {
	a.tensorRT, a.warnOnCPU = map[string]string{}, sync.OnceFunc(func() {
		found.warn(`the gpu_execution_accelerator "tensorrt" is not used by the instances that run on the CPU`)
	})
	for _, key := range slices.Sorted(maps.Keys(parameters)) {
		var err error
		switch name, value := cmp.Or(tensorRTNames[key], key), strings.TrimSpace(parameters[key]); {
		case withheld(ort.TensorRT, key, found), value == "", key == "precision_mode" && value == "FP32":
		case key == "precision_mode":
			if a.tensorRT["trt_"+strings.ToLower(value)+"_enable"] = "1"; !slices.Contains([]string{"FP16", "BF16", "INT8"}, value) {
				err = fmt.Errorf("is %q, an unsupported precision mode; expected FP32, FP16, BF16 or INT8", value)
			}
		case !strings.HasPrefix(name, "trt_"):
			err = fmt.Errorf("is an unknown parameter for TensorRT; expected precision_mode, %s or one that begins with trt_",
				strings.Join(slices.Sorted(maps.Keys(tensorRTNames)), ", "))
		case strings.HasSuffix(name, "_enable"):
			a.tensorRT[name], err = parseBit(value)
		case name == "trt_max_workspace_size":
			a.tensorRT[name], err = parseBytes(value)
		default:
			a.tensorRT[name] = value
		}
		if err != nil {
			found.refuse(field+".parameters", "%q %v", key, err)
		}
	}
}

func parseBytes(text string) (string, error) {
	if _, err := strconv.ParseUint(strings.TrimSpace(text), 10, 64); err != nil {
		return "", fmt.Errorf("is %q; expected a number of bytes", text)
	}
	return strings.TrimSpace(text), nil
}

// prepare loads the runtime and one of its providers.
func (b *onnxBackend) prepare(provider string) error {
	if err := b.load(); err != nil {
		return err
	}
	if err := ort.Prepare(provider); err != nil {
		return err
	}
	return ort.Listen(b.options.Log)
}

// chooseOpenVINO gives up on OpenVINO if it does not load. Otherwise the model gets one session with
// a fixed number of threads, since OpenVINO has its own.
func (m *model) chooseOpenVINO() {
	t := &m.tuning
	if t.openVINO == nil {
		return
	}
	if err := m.backend.prepare(ort.OpenVINO); err != nil {
		m.spec.Log.Warn(fmt.Sprintf(`the cpu_execution_accelerator "openvino" is not used, because %v`, err))
		t.openVINO = nil
		return
	}
	t.session.Threads = cmp.Or(t.session.Threads, m.backend.machine.Cores())
	// Left alone, OpenVINO would compute in 16 bits on the CPUs that can, and ignore a cgroup's quota.
	defaults, _ := json.Marshal(map[string]map[string]string{ // It is all text.
		"CPU": {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": strconv.Itoa(t.session.Threads)},
	})
	t.openVINO["load_config"] = cmp.Or(t.openVINO["load_config"], string(defaults))
}

// accelerate adds the providers of a session on this device to its options.
func (m *model) accelerate(options *ort.Options, number int) {
	if number == cpu && m.tuning.warnOnCPU != nil {
		m.tuning.warnOnCPU()
	}
	switch {
	case number != cpu:
		options.Providers, options.Log = m.gpuProviders(number), m.spec.Log
	case m.tuning.openVINO != nil:
		options.Providers, options.Log = []ort.Provider{{Name: ort.OpenVINO, Options: m.tuning.openVINO}}, m.spec.Log
	}
}
