package python

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/diagnostic"
	"github.com/nerite-server/nerite/internal/gpu"
)

//go:embed read_model.py
var readModel string

// check takes the place of Open under Options.CheckOnly. It reads the model and runs none of it.
func (b *pythonBackend) check(ctx context.Context, spec backend.Spec) (backend.Model, error) {
	how, err := readRunSpec(spec, 0)
	unfinished := spec.Complete || how.MLServer
	switch {
	case how.File == "":
		return nil, err
	case how.MLServer || how.Environment != "": // The server's Python may not know that one's syntax.
	case b.options.Interpreter == "":
		err = errors.Join(err, errNoInterpreter)
	default:
		completes, syntax := parse(ctx, b.options.Interpreter, how.File)
		err, unfinished = errors.Join(err, syntax), unfinished && completes
	}
	return checkedModel{unfinished: unfinished}, err
}

// parse has Python compile the file, and reports whether the model may complete its own config.
func parse(ctx context.Context, interpreter, path string) (completes bool, err error) {
	output, err := exec.CommandContext(ctx, interpreter, "-I", "-S", "-c", readModel, path).Output()
	var found struct {
		Line      int
		Message   string
		Completes bool
	}
	if err == nil {
		err = json.Unmarshal(output, &found)
	}
	if err != nil {
		return false, fmt.Errorf("%s could not read %s: %w", interpreter, path, err)
	}
	if found.Message != "" {
		return false, diagnostic.Problem{Severity: diagnostic.Invalid, File: path, Line: found.Line, Message: found.Message}
	}
	return found.Completes, nil
}

// checkedModel is a Python model that was only read.
type checkedModel struct{ unfinished bool }

func (m checkedModel) Unfinished() bool { return m.unfinished }
func (checkedModel) GPUs() (int, error) { return gpu.Count() }
func (checkedModel) Close() error       { return nil }

func (checkedModel) Initialize(context.Context, backend.InstanceSpec) (backend.Instance, error) {
	return nil, errors.New("a model that was only read cannot run")
}
