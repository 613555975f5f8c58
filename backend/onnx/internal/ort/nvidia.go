package ort

import (
	"debug/elf"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nerite-server/nerite/internal/addon"
	"github.com/nerite-server/nerite/internal/diagnostic"
	"github.com/nerite-server/nerite/internal/gpu"
)

// prepareNVIDIA loads the CUDA or the TensorRT provider.
func prepareNVIDIA(name string) error {
	fix, title := addon.CUDA.Advice(), map[string]string{CUDA: "CUDA", TensorRT: "TensorRT"}[name]
	if loaded.library != "" {
		fix += ", and leave out --onnxruntime-library"
	}
	provider := providerLibrary(name)
	if provider == "" {
		return absent{diagnostic.WithFix(fix, "this build of ONNX Runtime has no %s provider", title)}
	}
	needs, cuda := needed(provider), 0
	for _, library := range needs {
		_, _ = fmt.Sscanf(library, "libcudart.so.%d", &cuda) // The other libraries leave it as it is.
	}
	if major, minor := gpu.DriverVersion(); 0 < major && major < cuda {
		if major < addon.OldestCUDA {
			fix = "update NVIDIA's driver"
		}
		return diagnostic.WithFix(fix, "the NVIDIA driver is too old: it supports CUDA %d.%d, and this ONNX Runtime needs CUDA %d", major, minor, cuda)
	}
	p := preloader{roots: packageRoots(), seen: map[string]bool{}}
	for _, pattern := range slices.Concat(needs, openedLater(cuda)) {
		p.load(pattern)
	}
	err := Provider{Name: name, Options: map[string]string{"device_id": "0"}}.try()
	switch {
	case err == nil:
		return nil
	case strings.Contains(err.Error(), "libcuda.so"):
		fix = gpu.DriverFix
	case strings.Contains(err.Error(), "libnvinfer") || strings.Contains(err.Error(), "libnvonnxparser"):
		return absent{diagnostic.WithFix(fmt.Sprintf("run `pip install 'tensorrt-cu%d<11'` in the server's Python environment", cuda),
			"TensorRT does not load: %s", gist(err))}
	}
	return diagnostic.WithFix(fix, "ONNX Runtime's %s provider does not load: %s", title, gist(err))
}

// gist cuts the runtime's source location off the loader's message.
func gist(err error) string {
	if _, message, found := strings.Cut(err.Error(), " with error: "); found {
		return strings.TrimSpace(message)
	}
	return strings.TrimSpace(err.Error())
}

// openedLater has the libraries that the provider and cuDNN open by name, when they first need them.
// cuDNN finds its own parts.
func openedLater(cuda int) []string {
	return []string{
		fmt.Sprintf("libnvrtc-builtins.so.%d.*", cuda), fmt.Sprintf("libnvrtc.so.%d", cuda),
		fmt.Sprintf("libcufft.so.%d", cuda-1), "libcudnn.so.9",
	}
}

// needed returns the names of the libraries that one is linked to.
func needed(library string) []string {
	file, err := elf.Open(library)
	if err != nil {
		return nil // The loader will say what is wrong with it.
	}
	defer file.Close()
	names, _ := file.ImportedLibraries()
	return names
}

// A preloader loads libraries from NVIDIA's wheels, whose folders the system's loader does not search.
type preloader struct {
	roots []string
	seen  map[string]bool
}

// load loads a library after those that it needs. One that no wheel has, or that fails, is left to
// the system's loader, which may have another and otherwise reports it.
func (p preloader) load(pattern string) {
	if p.seen[pattern] || pattern != filepath.Base(pattern) {
		return
	}
	p.seen[pattern] = true
	for _, path := range slices.Concat(matches(p.roots, "nvidia/*/lib/"+pattern), matches(p.roots, "tensorrt_libs/"+pattern)) {
		for _, name := range needed(path) {
			p.load(name)
		}
		if gpu.Preload(path) == nil {
			return
		}
	}
}
