package python

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/diagnostic"
	"github.com/nerite-server/nerite/internal/textfile"
)

// mlserverFile holds the settings of an MLServer runtime.
const mlserverFile = "model-settings.json"

const (
	cpuOnlyParameter     = "FORCE_CPU_ONLY_INPUT_TENSORS"
	environmentParameter = "EXECUTION_ENV_PATH"
	limitParameter       = "EXECUTION_TIMEOUT_SECONDS"
)

// workerParameters are the config parameters that apply to every Python worker.
var workerParameters = []string{cpuOnlyParameter, environmentParameter, limitParameter}

// errNoInterpreter is returned for a model that names no environment, on a server that found no Python.
var errNoInterpreter = backend.Errorf(backend.Unsupported, "this model needs Python 3.10 or later, and none was found: name one with --python")

// A runSpec says how one version is run. It is read without running any of the model's code, so
// that loading and `nerite check` find the same problems.
type runSpec struct {
	// File is a Python module or, if MLServer is set, a runtime's settings. It is empty if missing.
	File     string
	MLServer bool
	// Environment is a folder or an archive, or empty for the server's.
	Environment string
	// Limit bounds one execute, unless it is zero.
	Limit time.Duration

	environmentInFile bool
}

// readRunSpec returns as much of the spec as it could read, and every problem that it found. The
// time limit applies if the config sets none.
func readRunSpec(model backend.Spec, based *pythonBased, limit time.Duration) (runSpec, error) {
	parameter := func(key string) string { return model.Config.GetParameters()[key].GetStringValue() }
	s := runSpec{Limit: limit, Environment: strings.ReplaceAll(parameter(environmentParameter), "$$TRITON_MODEL_DIRECTORY", model.Dir)}
	var errs []error
	switch value := parameter(cpuOnlyParameter); value {
	case "", "yes":
	case "no":
		model.Log.Warn(strconv.Quote(cpuOnlyParameter) + " has no effect: a Python model's inputs are always on the CPU")
	default:
		errs = append(errs, parameterError(cpuOnlyParameter, fmt.Errorf(`it is %q; expected "yes" or "no"`, value)))
	}
	if value := parameter(limitParameter); value != "" {
		var err error
		if s.Limit, err = parseSeconds(value); err != nil {
			errs = append(errs, parameterError(limitParameter, err))
		}
	}
	if based != nil {
		s.File, errs = based.script, append(errs, based.check(model)...)
	} else {
		errs = append(errs, s.readFile(filepath.Join(model.VersionDir, model.Config.GetDefaultModelFilename()))...)
	}
	if _, err := os.Stat(s.Environment); err != nil && s.Environment != "" && s.File != "" {
		errs = append(errs, s.environmentError(fmt.Errorf("expected a virtual environment, a conda environment or an archive of one: %w", err)))
	}
	return s, errors.Join(errs...)
}

func (s *runSpec) readFile(path string) (errs []error) {
	if s.MLServer = filepath.Base(path) == mlserverFile; !s.MLServer && filepath.Ext(path) != ".py" {
		errs = append(errs, &backend.ConfigError{Field: "default_model_filename", Message: "a Python model's file must end in .py"})
	}
	text, err := textfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("the Python model's file is missing: %w; put it there, or name it in default_model_filename", err)
	}
	if err != nil {
		return append(errs, err)
	}
	if s.File = path; s.MLServer {
		errs = append(errs, s.readSettings(text))
	}
	return errs
}

// readSettings reads only the environment from MLServer's settings. The worker gives the rest to
// MLServer's own code.
func (s *runSpec) readSettings(text string) error {
	var given struct {
		Parameters struct {
			Path    string `json:"environment_path"`
			Tarball string `json:"environment_tarball"`
		} `json:"parameters"`
	}
	if err := json.Unmarshal([]byte(text), &given); err != nil {
		problem := diagnostic.Problem{Severity: diagnostic.Invalid, File: s.File, Message: err.Error() + "; expected a JSON object of MLServer's settings"}
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			problem.Line = 1 + strings.Count(text[:syntax.Offset], "\n")
		}
		return problem
	}
	if path := cmp.Or(given.Parameters.Path, given.Parameters.Tarball); path != "" {
		if s.Environment, s.environmentInFile = path, true; !filepath.IsAbs(path) {
			s.Environment = filepath.Join(filepath.Dir(s.File), path)
		}
	}
	return nil
}

// environmentError adds to an error the file or parameter that names the model's environment.
func (s *runSpec) environmentError(err error) error {
	switch {
	case s.environmentInFile:
		return fmt.Errorf("the environment for %s: %w", s.File, err)
	case s.Environment != "":
		return parameterError(environmentParameter, err)
	}
	return err
}

func parameterError(parameter string, err error) error {
	return &backend.ConfigError{Field: "parameters[" + parameter + "]", Message: err.Error()}
}

// parseSeconds reads a time limit.
func parseSeconds(text string) (time.Duration, error) {
	seconds, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil || !(seconds >= 0 && seconds <= 1e9) {
		return 0, fmt.Errorf("it is %q; expected a number of seconds, such as 30 or 0.5", text)
	}
	return time.Duration(seconds * float64(time.Second)), nil
}
