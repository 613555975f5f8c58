package ort

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	binding "github.com/yalue/onnxruntime_go"

	"github.com/nerite-server/nerite/internal/addon"
	"github.com/nerite-server/nerite/internal/diagnostic"
)

// The providers, by the names that configs and their libraries have for them.
const (
	CUDA     = "cuda"
	TensorRT = "tensorrt"
	OpenVINO = "openvino"
)

// A Provider is an execution provider with its options. Only one that was prepared can be used.
type Provider struct {
	Name    string
	Options map[string]string
}

// ErrAbsent matches the error of a provider that is not installed, unlike one that does not load.
var ErrAbsent = errors.New("the provider is not installed")

type absent struct{ error }

func (a absent) Unwrap() []error { return []error{a.error, ErrAbsent} }

var prepared struct {
	sync.Mutex // Guards the fields below.
	names      []string
	plugin     bool // OpenVINO's plugin has been registered.
}

// Prepare loads a provider and the libraries that it needs, or says why not and what to do. It puts
// nothing on a GPU. After a failure it may be called again.
func Prepare(name string) error {
	prepared.Lock()
	defer prepared.Unlock()
	if slices.Contains(prepared.names, name) {
		return nil
	}
	prepare := prepareNVIDIA
	if name == OpenVINO {
		prepare = prepareOpenVINO
	}
	if err := prepare(name); err != nil {
		return err
	}
	prepared.names = append(prepared.names, name)
	return nil
}

// providerLibrary returns the path of a provider that came with the runtime, or "".
func providerLibrary(name string) string {
	return first([]string{filepath.Dir(Loaded().Path)}, "libonnxruntime_providers_"+name+".so")
}

// packageRoots returns the folders that may hold pip's packages, those nearest to the runtime first.
func packageRoots() []string {
	roots, dir := []string{}, filepath.Dir(Loaded().Path)
	if filepath.Base(dir) == "capi" {
		roots = append(roots, filepath.Join(dir, "..", ".."))
	}
	return slices.Concat(roots, []string{addon.CUDA.Folder(addon.Home()), addon.OpenVINO.Folder(addon.Home())}, loaded.packages())
}

// try has the runtime load the provider.
func (p Provider) try() error {
	options, err := Options{Providers: []Provider{p}}.build()
	if err == nil {
		destroy(options)
	}
	return err
}

func (p Provider) appendTo(options *binding.SessionOptions) (err error) {
	switch p.Name {
	case CUDA:
		err = appendWith(binding.NewCUDAProviderOptions, options.AppendExecutionProviderCUDA, p.Options)
	case TensorRT:
		err = appendWith(binding.NewTensorRTProviderOptions, options.AppendExecutionProviderTensorRT, p.Options)
	case OpenVINO:
		err = appendOpenVINO(options, p.Options)
	}
	if err != nil {
		return fmt.Errorf("the %s provider: %w", p.Name, withVersion(err))
	}
	return nil
}

type providerOptions interface {
	Update(map[string]string) error
	Destroy() error
}

func appendWith[T providerOptions](create func() (T, error), add func(T) error, settings map[string]string) error {
	options, err := create()
	if err != nil {
		return err
	}
	defer destroy(options)
	if err := options.Update(settings); err != nil {
		return err
	}
	return add(options)
}

// prepareOpenVINO takes the provider of a runtime that was built with it, and else the plugin.
func prepareOpenVINO(name string) error {
	fix := addon.OpenVINO.Advice()
	if providerLibrary(name) == "" && !prepared.plugin {
		plugin := first(packageRoots(), "onnxruntime_ep_openvino/libonnxruntime_providers_openvino_plugin.so")
		if plugin == "" {
			return absent{diagnostic.WithFix(fix, "OpenVINO's plugin for ONNX Runtime is not installed")}
		}
		// The runtime would take a relative path from its own folder.
		plugin, err := filepath.Abs(plugin)
		if err == nil {
			err = binding.RegisterExecutionProviderLibrary(name, plugin)
		}
		if err != nil {
			return diagnostic.WithFix(fix, "OpenVINO's plugin does not load: %w", err)
		}
		prepared.plugin = true
	}
	if err := (Provider{Name: name}).try(); err != nil {
		return &diagnostic.Fixable{Cause: err, Fix: fix}
	}
	return nil
}

func appendOpenVINO(options *binding.SessionOptions, settings map[string]string) error {
	if providerLibrary(OpenVINO) != "" {
		builtIn := map[string]string{"device_type": "CPU"}
		maps.Copy(builtIn, settings)
		return options.AppendExecutionProviderOpenVINO(builtIn)
	}
	devices, err := binding.GetEpDevices()
	if err != nil {
		return err
	}
	i := slices.IndexFunc(devices, func(device binding.EpDevice) bool { return openVINOName(device) == "CPU" })
	if i < 0 {
		return errors.New("OpenVINO does not support this CPU")
	}
	return options.AppendExecutionProviderV2(devices[i:i+1], settings)
}
