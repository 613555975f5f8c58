package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"go.uber.org/zap"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/backend/ensemble"
	"github.com/nerite-server/nerite/backend/image"
	"github.com/nerite-server/nerite/backend/onnx"
	"github.com/nerite-server/nerite/backend/python"
	"github.com/nerite-server/nerite/backend/repeat"
)

// ownPython is the variable in which the wheel's launcher names the environment that it is in.
const ownPython = "NERITE_PYTHON"

func (s *settings) interpreter() (string, error) {
	return python.FindInterpreter(cmp.Or(s.python, os.Getenv(ownPython)))
}

const backendDirectoryHelp = "a folder of Python-based backends, each as NAME/model.py"

// setBackendDirectory only warns of a folder that is not there, because a command line that was
// written for Triton's image names a folder of that image.
func (s *settings) setBackendDirectory(dir string) error {
	if _, err := os.ReadDir(dir); err != nil {
		s.warnings = append(s.warnings, fmt.Sprintf("--backend-directory has no effect: %v", err))
		return nil
	}
	s.backendDirectory = dir
	return nil
}

// backends returns the built-in ones. None loads a library or starts a process before a model needs it.
func (s *settings) backends(log *zap.Logger) ([]backend.Backend, error) {
	config := map[string]map[string]string{"onnxruntime": {}, "python": {}}
	based := map[string]map[string]string{} // The settings of Python-based backends.
	for _, text := range s.backendConfig {
		scope, key, value, err := splitSetting("backend-config", text)
		switch {
		case err != nil:
			return nil, err
		case config[scope] != nil:
			config[scope][key] = value
		case scope == "" && key == "default-max-batch-size":
			config["onnxruntime"][key], based[""] = value, map[string]string{key: value}
		case scope == "":
			return nil, fmt.Errorf("--backend-config=%s is not supported; without a backend's name, expected default-max-batch-size", text)
		case based[scope] == nil:
			based[scope] = map[string]string{key: value}
		default:
			based[scope][key] = value
		}
	}
	interpreter, err := s.interpreter()
	if err != nil {
		return nil, err
	}
	runtimeHome := cmp.Or(os.Getenv(ownPython), interpreter)
	onnxBackend, err := onnx.New(onnx.Options{Library: s.onnxLibrary, Python: runtimeHome, Settings: config["onnxruntime"], Log: log})
	if err != nil {
		return nil, err
	}
	inPython, err := python.NewAll(python.Options{
		Interpreter: interpreter, Settings: config["python"], BackendDirectory: s.backendDirectory, BackendSettings: based,
		RequireGPU: s.options.Models.Device == "cuda", DebugModel: s.debugModel, CheckOnly: s.checkOnly, Log: log,
	})
	return slices.Concat([]backend.Backend{onnxBackend}, inPython, []backend.Backend{ensemble.New(), image.New(), repeat.New()}), err
}
