package onnx

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/nerite-server/nerite/backend/onnx/internal/ort"
	"github.com/nerite-server/nerite/internal/addon"
	"github.com/nerite-server/nerite/internal/diagnostic"
	"github.com/nerite-server/nerite/internal/gpu"
)

// CheckCUDA is for the start of a server on a machine that has a GPU. It returns why ONNX models
// could not run there, and whether the runtime has the provider at all. Only a trial takes GPU memory.
func (b *onnxBackend) CheckCUDA(trial bool) (installed bool, err error) {
	if err := b.load(); err != nil {
		return false, err
	}
	if err = b.prepare(ort.CUDA); err == nil && trial {
		err = probeCUDA(0)
	}
	return !errors.Is(err, ort.ErrAbsent), err
}

// Diagnose tries the runtime and each provider, and reports which devices can serve.
func (b *onnxBackend) Diagnose() (facts []diagnostic.Fact, onCPU, onGPU bool) {
	if err := b.load(); err != nil {
		return []diagnostic.Fact{diagnostic.Lacking("runtime", diagnostic.Failed, err)}, false, false
	}
	runtime := ort.Loaded()
	facts = append(facts, diagnostic.Fact{Name: "runtime", State: diagnostic.OK, Detail: fmt.Sprintf("ONNX Runtime %s at %s", runtime.Version, runtime.Path)})
	add := func(provider string, err error) bool {
		fact := diagnostic.Fact{Name: "provider " + provider, State: diagnostic.OK, Detail: "runs a trial model"}
		if errors.Is(err, ort.ErrAbsent) {
			fact = diagnostic.Lacking(fact.Name, diagnostic.Absent, err)
		} else if err != nil {
			fact = diagnostic.Lacking(fact.Name, diagnostic.Failed, err)
		}
		facts = append(facts, fact)
		return err == nil
	}
	onCPU = add("cpu", trial("install ONNX Runtime again"))
	cudaErr := b.tryCUDA()
	onGPU = add(ort.CUDA, cudaErr)
	err := cmp.Or(b.prepare(ort.TensorRT), cudaErr)
	if err == nil {
		err = trial("install the version of TensorRT that this ONNX Runtime was built for", onDevice(ort.TensorRT, 0, nil), onDevice(ort.CUDA, 0, nil))
	}
	add(ort.TensorRT, err)
	if err = b.prepare(ort.OpenVINO); err == nil {
		err = trial(addon.OpenVINO.Advice(), ort.Provider{Name: ort.OpenVINO})
	}
	add(ort.OpenVINO, err)
	return facts, onCPU, onGPU
}

// tryCUDA tries every GPU.
func (b *onnxBackend) tryCUDA() error {
	count, driverErr := gpu.Count()
	err := b.prepare(ort.CUDA)
	if !errors.Is(err, ort.ErrAbsent) {
		err = cmp.Or(driverErr, err)
	}
	for number := 0; number < count && err == nil; number++ {
		err = probeCUDA(number)
	}
	return err
}

func trial(fix string, providers ...ort.Provider) error {
	if err := ort.Probe(providers...); err != nil {
		return diagnostic.WithFix(fix, "a trial model fails: %w", err)
	}
	return nil
}

// Cores returns how many the process may keep busy.
func (b *onnxBackend) Cores() int { return b.machine.Cores() }
