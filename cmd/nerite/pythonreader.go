package main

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
	"github.com/nerite-server/nerite/internal/pythonspec"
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
	model, err := pythonspec.Read(spec, 0)
	unfinished := spec.Complete || model.MLServer
	switch {
	case model.File == "":
		return nil, err
	case model.MLServer || model.Environment != "": // Another environment may have another grammar.
	case r.interpreter == "":
		err = errors.Join(err, pythonspec.ErrNoInterpreter)
	default:
		completes, syntax := r.parse(ctx, model.File)
		err, unfinished = errors.Join(err, syntax), unfinished && completes
	}
	return unrun{unfinished: unfinished}, err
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
		return false, diagnostic.Problem{Severity: diagnostic.Invalid, File: path, Line: found.Line, Message: found.Message}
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
