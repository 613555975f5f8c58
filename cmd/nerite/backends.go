package main

import (
	"cmp"
	"fmt"
	"os"

	"go.uber.org/zap"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/backend/ensemble"
	"github.com/nerite-server/nerite/backend/onnx"
	"github.com/nerite-server/nerite/backend/python"
	"github.com/nerite-server/nerite/backend/repeat"
)

// ownPython is the variable in which the wheel's launcher names the environment that it is in.
const ownPython = "NERITE_PYTHON"

func (s *settings) interpreter() (string, error) {
	return python.FindInterpreter(cmp.Or(s.python, os.Getenv(ownPython)))
}

// backends returns the built-in ones. None loads a library or starts a process before a model needs it.
func (s *settings) backends(log *zap.Logger) ([]backend.Backend, error) {
	config := map[string]map[string]string{"onnxruntime": {}, "python": {}}
	for _, text := range s.backendConfig {
		scope, key, value, err := splitSetting("backend-config", text)
		switch {
		case err != nil:
			return nil, err
		case config[scope] != nil:
			config[scope][key] = value
		case scope == "" && key == "default-max-batch-size":
			config["onnxruntime"][key] = value
		case scope == "":
			return nil, fmt.Errorf("--backend-config=%s is not supported; without a backend's name, expected default-max-batch-size", text)
		default:
			log.Warn(fmt.Sprintf("--backend-config=%s has no effect: only onnxruntime and python take settings", text))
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
	pythonBackend, err := python.New(python.Options{Interpreter: interpreter, Settings: config["python"], DebugModel: s.debugModel, CheckOnly: s.checkOnly, Log: log})
	return []backend.Backend{onnxBackend, pythonBackend, ensemble.New(), repeat.New()}, err
}
