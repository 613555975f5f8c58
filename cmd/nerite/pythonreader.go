package main

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/config"
	"github.com/nerite-server/nerite/internal/gpu"
)

//go:embed read_model.py
var readModel string

// pythonReader stands in for the Python backend, whose Open runs model.py. This one only reads it.
type pythonReader struct {
	info        backend.Info
	interpreter string
}

func (r pythonReader) Info() backend.Info { return r.info }

func (r pythonReader) Open(ctx context.Context, spec backend.Spec) (backend.Model, error) {
	errs := pythonParameters(spec)
	path := filepath.Join(spec.VersionDir, spec.Config.GetDefaultModelFilename())
	isSettings := filepath.Base(path) == "model-settings.json"
	if !isSettings && filepath.Ext(path) != ".py" {
		errs = append(errs, &backend.ConfigError{Field: "default_model_filename", Message: "a Python model's file must end in .py"})
	}
	source, err := os.ReadFile(path)
	if err != nil {
		return nil, errors.Join(append(errs, fmt.Errorf("the Python model's file is missing: %w; put it there, or name it in default_model_filename", err))...)
	}
	environment := strings.ReplaceAll(spec.Config.GetParameters()["EXECUTION_ENV_PATH"].GetStringValue(), "$$TRITON_MODEL_DIRECTORY", spec.Dir)
	if _, err := os.Stat(environment); environment != "" && err != nil {
		errs = append(errs, &backend.ConfigError{Field: "parameters[EXECUTION_ENV_PATH]",
			Message: "expected a virtual environment, a conda environment or an archive of one: " + err.Error()})
	}
	unfinished := spec.Complete
	switch {
	case isSettings:
		errs, unfinished = append(errs, checkSettings(path, source)), true
	case environment == "" && r.interpreter == "":
		errs = append(errs, backend.Errorf(backend.Unsupported, "this model needs Python 3.10 or later, and none was found: name one with --python"))
	case environment == "": // Another environment may have another grammar.
		completes, err := r.parse(ctx, path)
		errs, unfinished = append(errs, err), unfinished && completes
	}
	return unrun{unfinished: unfinished}, errors.Join(errs...)
}

func pythonParameters(spec backend.Spec) (errs []error) {
	const cpuOnly, limit = "FORCE_CPU_ONLY_INPUT_TENSORS", "EXECUTION_TIMEOUT_SECONDS"
	refuse := func(key, value, expected string) {
		errs = append(errs, &backend.ConfigError{Field: "parameters[" + key + "]", Message: fmt.Sprintf("it is %q; expected %s", value, expected)})
	}
	if value := spec.Config.GetParameters()[cpuOnly].GetStringValue(); value == "no" {
		spec.Log.Warn(strconv.Quote(cpuOnly) + " has no effect: a Python model's inputs are always on the CPU")
	} else if !slices.Contains([]string{"", "yes"}, value) {
		refuse(cpuOnly, value, `"yes" or "no"`)
	}
	value := spec.Config.GetParameters()[limit].GetStringValue()
	if seconds, err := strconv.ParseFloat(strings.TrimSpace(value), 64); value != "" && (err != nil || !(seconds >= 0 && seconds <= 1e9)) {
		refuse(limit, value, "a number of seconds, such as 30 or 0.5")
	}
	return errs
}

func checkSettings(path string, source []byte) error {
	source = bytes.TrimPrefix(source, []byte("\ufeff"))
	err := json.Unmarshal(source, new(map[string]any))
	if err == nil {
		return nil
	}
	problem := config.Problem{Severity: config.Invalid, File: path, Message: err.Error() + "; expected a JSON object"}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		problem.Line = 1 + bytes.Count(source[:syntax.Offset], []byte("\n"))
	}
	return problem
}

// parse has Python compile the file, and reports whether the model may complete its own config.
func (r pythonReader) parse(ctx context.Context, path string) (completes bool, err error) {
	output, err := exec.CommandContext(ctx, r.interpreter, "-I", "-S", "-c", readModel, path).Output()
	var found struct {
		Line      int
		Message   string
		Completes bool
	}
	if err == nil {
		err = json.Unmarshal(output, &found)
	}
	if err != nil {
		return false, fmt.Errorf("%s could not read %s: %w", r.interpreter, path, err)
	}
	if found.Message != "" {
		return false, config.Problem{Severity: config.Invalid, File: path, Line: found.Line, Message: found.Message}
	}
	return found.Completes, nil
}

// unrun is a Python model that was only read.
type unrun struct{ unfinished bool }

func (m unrun) Unfinished() bool { return m.unfinished }
func (unrun) GPUs() (int, error) { return gpu.Count() }
func (unrun) Close() error       { return nil }

func (unrun) Initialize(context.Context, backend.InstanceSpec) (backend.Instance, error) {
	return nil, errors.New("a model that was only read cannot run")
}
