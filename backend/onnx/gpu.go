package onnx

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"sync"

	"go.uber.org/zap"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/backend/onnx/internal/ort"
	"github.com/nerite-server/nerite/internal/addon"
	"github.com/nerite-server/nerite/internal/diagnostic"
	"github.com/nerite-server/nerite/internal/gpu"
	"github.com/nerite-server/nerite/proto/inference"
)

// GPUs tries those that the config may use. The others are left alone, for a context takes memory.
func (m *model) GPUs() (int, error) {
	count, err := gpu.Count()
	if err != nil {
		return 0, err
	}
	if err := m.backend.prepare(ort.CUDA); err != nil {
		return 0, gpu.Unusable(err)
	}
	groups := m.spec.Config.GetInstanceGroup()
	for number := range count {
		uses := func(group *inference.ModelInstanceGroup) bool {
			return (group.Kind == inference.ModelInstanceGroup_KIND_GPU || group.Kind == inference.ModelInstanceGroup_KIND_AUTO) &&
				(len(group.Gpus) == 0 || slices.Contains(group.Gpus, int32(number)))
		}
		if len(groups) == 0 || slices.ContainsFunc(groups, uses) {
			if err := probeCUDA(number); err != nil {
				return 0, gpu.Unusable(err)
			}
		}
	}
	return count, nil
}

// probed has the GPUs that have passed. A failure is not kept, for it may be a passing lack of memory.
var probed struct {
	sync.Mutex
	numbers []int
}

// probeCUDA proves that a GPU can run a model, once the provider is prepared.
func probeCUDA(number int) error {
	probed.Lock()
	defer probed.Unlock()
	if slices.Contains(probed.numbers, number) {
		return nil
	}
	if err := ort.Probe(onDevice(ort.CUDA, number, nil)); err != nil {
		fix := addon.CUDA.Advice()
		if busy.MatchString(err.Error()) {
			fix = "stop what `nvidia-smi` shows on it, or choose another GPU with CUDA_VISIBLE_DEVICES"
		}
		return diagnostic.WithFix(fix, "a trial of Conv and Relu fails on GPU %d: %w", number, err)
	}
	probed.numbers = append(probed.numbers, number)
	return nil
}

// busy matches what CUDA, cuBLAS, cuDNN and the runtime say of a GPU that other processes have taken.
var busy = regexp.MustCompile(`out of memory|ALLOC_FAILED|ALLOCATION_FAILED|Failed to allocate|busy or unavailable`)

func onDevice(name string, number int, options map[string]string) ort.Provider {
	provider := ort.Provider{Name: name, Options: map[string]string{"device_id": strconv.Itoa(number)}}
	maps.Copy(provider.Options, options)
	return provider
}

// gpuProviders returns the config's providers, without TensorRT if that does not load.
func (m *model) gpuProviders(number int) (providers []ort.Provider) {
	for _, name := range m.tuning.onGPU {
		if name == ort.CUDA {
			providers = append(providers, onDevice(name, number, m.tuning.cuda))
			continue
		}
		provider, err := onDevice(name, number, m.tuning.tensorRT), m.backend.prepare(name)
		if err == nil {
			err = m.placeEngineCache(provider.Options, number)
		}
		if err != nil {
			m.spec.Log.Warn(fmt.Sprintf(`the gpu_execution_accelerator "tensorrt" is not used, and the model runs `+
				`with CUDA in the precision of its file, because %v`, err))
			continue
		}
		providers = append(providers, provider)
	}
	return providers
}

// placeEngineCache gives TensorRT's caches a folder if the config names none. The runtime would take
// the working directory, and it tells engines apart by their graphs alone, not by their weights.
func (m *model) placeEngineCache(options map[string]string, number int) error {
	const key = "trt_engine_cache_path"
	if options["trt_engine_cache_enable"] != "1" && options["trt_timing_cache_enable"] != "1" {
		return nil
	}
	if options[key] == "" {
		path, _ := m.gpuFile(number) // It has been asked before.
		identity := sha256.New()
		fmt.Fprintln(identity, path, options, ort.Loaded().Version)
		entries, _ := os.ReadDir(filepath.Dir(path)) // External weights lie there too.
		for _, entry := range entries {
			if info, err := os.Stat(filepath.Join(filepath.Dir(path), entry.Name())); err == nil {
				fmt.Fprintln(identity, entry.Name(), info.Size(), info.ModTime().UnixNano())
			}
		}
		cache, err := os.UserCacheDir()
		if err != nil {
			return fmt.Errorf("it has no folder for its cache (%w); set %s", err, key)
		}
		options[key] = filepath.Join(cache, "nerite", "tensorrt", fmt.Sprintf("%x", identity.Sum(nil)[:16]))
	}
	return os.MkdirAll(options[key], 0o755)
}

// gpuFile returns the model's file for a GPU, which cc_model_filenames may choose.
func (m *model) gpuFile(number int) (string, error) {
	if err := m.backend.prepare(ort.CUDA); err != nil {
		return "", err
	}
	devices, err := gpu.Devices()
	if number >= len(devices) {
		return "", cmp.Or(err, fmt.Errorf("there is no GPU %d", number))
	}
	if name, ok := m.spec.Config.GetCcModelFilenames()[devices[number].Capability]; ok {
		return modelPath(m.spec.VersionDir, name), nil
	}
	return m.path, nil
}

// sharesSessions reports whether the instances on a device have their sessions in common. A memory
// limit belongs to a session, and in Triton each instance has one of its own.
func (m *model) sharesSessions(number int) bool {
	limit := m.tuning.cuda[memoryLimit]
	return number == cpu || limit == "" || limit == strconv.FormatUint(math.MaxUint64, 10)
}

// A gpuWatch takes an instance out of service when its GPU is ruined, by whichever model. That of an
// instance on the CPU is nil.
type gpuWatch struct {
	number int
	stop   func() bool
}

func watchGPU(spec backend.InstanceSpec, log *zap.Logger) *gpuWatch {
	if spec.Kind != inference.ModelInstanceGroup_KIND_GPU {
		return nil
	}
	return &gpuWatch{number: spec.Device, stop: gpu.OnFault(spec.Device, func(fault error) {
		log.Error("out of service", zap.String("instance", spec.Name), zap.Error(fault))
		spec.SetHealth(fault)
	})}
}

// explain returns the error of a run, or what lies behind it if that has ruined the GPU.
func (w *gpuWatch) explain(err error) error {
	if w == nil {
		return err
	}
	return explainFailure(w.number, err)
}

func (w *gpuWatch) close() {
	if w != nil {
		w.stop()
	}
}

// explainFailure is for whatever has failed on a device.
func explainFailure(number int, err error) error {
	if number == cpu || err == nil {
		return err
	}
	if fault := gpu.Check(number); fault != nil {
		return backend.Errorf(backend.Unavailable, "%w (%w)", fault, err)
	}
	return err
}
