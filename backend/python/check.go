package python

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"go.uber.org/zap"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/diagnostic"
)

// check takes the place of Open under Options.CheckOnly. It reads the model and runs none of it.
func (b *pythonBackend) check(ctx context.Context, spec backend.Spec, based *pythonBased) (backend.Model, error) {
	how, err := readRunSpec(spec, based, 0)
	checked := checkedModel{unfinished: spec.Complete || how.MLServer}
	switch {
	case how.File == "":
		return nil, err
	case how.MLServer || how.Environment != "": // The server's Python may have other packages and another syntax.
	case b.options.Interpreter == "":
		err = errors.Join(err, errNoInterpreter)
	default:
		found, unreadable := b.readSource(ctx, how.File)
		err, checked.unfinished = errors.Join(err, unreadable), checked.unfinished && found.Completes
		for _, missing := range found.Missing {
			spec.Log.Warn(missing.Message, zap.String("package", missing.Package))
		}
	}
	if !checked.unfinished {
		err = errors.Join(err, based.requireTensors(spec))
	}
	if based.isCPUOnly() {
		return checked, err
	}
	return struct {
		checkedModel
		gpuSupport
	}{checkedModel: checked}, err
}

// A sourceReport is what worker/check_model.py prints.
type sourceReport struct {
	Line    int
	Message string
	// Completes is true if the model may complete its own config.
	Completes bool
	Missing   []struct{ Package, Message string }
}

// readSource has Python compile a file and look for the packages that it imports.
func (b *pythonBackend) readSource(ctx context.Context, path string) (found sourceReport, err error) {
	temp, err := newTempDir(b.options.Log)
	if err != nil {
		return found, err
	}
	defer temp.remove()
	if err := os.CopyFS(temp.dir, sources); err != nil {
		return found, err
	}
	script := filepath.Join(temp.dir, "worker", "check_model.py")
	output, err := exec.CommandContext(ctx, b.options.Interpreter, "-B", script, path).Output()
	if err == nil {
		err = json.Unmarshal(output, &found)
	}
	if err != nil {
		return found, fmt.Errorf("%s could not read %s: %w", b.options.Interpreter, path, err)
	}
	if found.Message != "" {
		return found, diagnostic.Problem{Severity: diagnostic.Invalid, File: path, Line: found.Line, Message: found.Message}
	}
	return found, nil
}

// A checkedModel is a Python model that was only read.
type checkedModel struct{ unfinished bool }

func (m checkedModel) Unfinished() bool { return m.unfinished }
func (checkedModel) Close() error       { return nil }

func (checkedModel) Initialize(context.Context, backend.InstanceSpec) (backend.Instance, error) {
	return nil, errors.New("a model that was only read cannot run")
}
