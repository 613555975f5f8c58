// Package ort loads ONNX Runtime and runs its sessions on the server's tensors.
package ort

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"

	binding "github.com/yalue/onnxruntime_go"
)

// A process can hold one ONNX Runtime, because the binding keeps it in globals.
var loaded struct {
	sync.Mutex
	path string
}

// Load makes ONNX Runtime available, and returns its version and path. Without a library it looks
// beside the executable, then in python's environment, then asks the system's loader.
func Load(library, python string) (version, path string, err error) {
	loaded.Lock()
	defer loaded.Unlock()
	if loaded.path == "" {
		executable, _ := os.Executable() // Without it, the other places are left.
		if path, err = load(library, executable, python); err != nil {
			return "", "", err
		}
		loaded.path = path
	}
	if library != "" && library != loaded.path {
		return "", "", fmt.Errorf("cannot load ONNX Runtime from %s: this process already uses %s", library, loaded.path)
	}
	return binding.GetVersion(), loaded.path, nil
}

func load(library, executable, python string) (string, error) {
	// Microsoft's builds report their use over the network unless they are told not to.
	if err := os.Setenv("ORT_DISABLE_TELEMETRY", "1"); err != nil {
		return "", err
	}
	if library == "" {
		library = find(executable, python)
	}
	if library != "" {
		return library, initialize(library)
	}
	if err := initialize(libraryName()); err != nil {
		return "", fmt.Errorf("there is no %s beside the server and no onnxruntime package in its Python environment; "+
			"run `make runtime`, or give --onnxruntime-library (%w)", libraryName(), err)
	}
	return libraryName(), nil
}

func libraryName() string {
	if runtime.GOOS == "darwin" {
		return "libonnxruntime.dylib"
	}
	return "libonnxruntime.so"
}

// find returns the library beside the executable or in python's environment, or "".
func find(executable, python string) string {
	if target, err := filepath.EvalSymlinks(executable); err == nil {
		beside := filepath.Join(filepath.Dir(target), libraryName())
		if _, err := os.Stat(beside); err == nil {
			return beside
		}
	}
	if python == "" {
		return ""
	}
	const script = `import importlib.util, pathlib
package = pathlib.Path(importlib.util.find_spec("onnxruntime").origin).parent
print(next(package.glob("capi/libonnxruntime.*")))`
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	path, _ := exec.CommandContext(ctx, python, "-c", script).Output() // It prints nothing if it fails.
	return strings.TrimSpace(string(path))
}

func initialize(path string) error {
	binding.SetSharedLibraryPath(path)
	// Errors are returned as well as logged, and the log would bypass ours.
	err := binding.InitializeEnvironment(binding.WithLogLevelFatal())
	if err != nil && strings.Contains(err.Error(), "setting ORT API base") {
		err = errors.New("it is older than version 1.31")
	}
	if err != nil {
		return fmt.Errorf("cannot load ONNX Runtime from %s: %w", path, err)
	}
	return binding.DisableTelemetry()
}

// ErrNoCUDA is what CheckCUDA says of a runtime that was built for the CPU alone.
var ErrNoCUDA = errors.New("this build of ONNX Runtime has no CUDA provider (`make runtime DEVICE=cuda` fetches one that has)")

// CheckCUDA returns why the loaded runtime cannot use its CUDA provider, or nil.
func CheckCUDA() error {
	options, err := binding.NewSessionOptions()
	if err != nil {
		return err
	}
	defer destroy(options)
	// This loads the provider's library, and with it those of CUDA and cuDNN.
	err = appendCUDA(options, map[string]string{"device_id": "0"})
	if err != nil && strings.Contains(err.Error(), "not enabled in this build") {
		return ErrNoCUDA
	}
	if err != nil {
		return fmt.Errorf("ONNX Runtime's CUDA provider does not load: %w", err)
	}
	return nil
}
