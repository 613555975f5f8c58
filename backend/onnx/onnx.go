// Package onnx serves ONNX models with ONNX Runtime, on the CPU or with CUDA.
package onnx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"go.uber.org/zap"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/backend/onnx/internal/cores"
	"github.com/nerite-server/nerite/backend/onnx/internal/ort"
	"github.com/nerite-server/nerite/backend/onnx/internal/signature"
)

const modelFile = "model.onnx"

// Options configure the backend. The zero value is valid.
type Options struct {
	// Library is the path of ONNX Runtime's shared library. If it is empty, the library is looked
	// for beside the executable, then in Python's environment, then by the system's loader.
	Library string
	// Python is an interpreter whose environment may hold the onnxruntime package.
	Python string
	// Settings are those of --backend-config=onnxruntime,KEY=VALUE.
	Settings map[string]string
	Log      *zap.Logger
}

type onnxBackend struct {
	options  Options
	settings settings
	machine  *cores.Machine
	metrics  *metrics
	announce sync.Once
}

// settings are the backend's own. A thread count of zero leaves the choice to the model.
type settings struct {
	defaultMaxBatchSize, threads, branchThreads int
}

// New returns the backend. ONNX Runtime is loaded when a model first needs it, and then stays for
// the life of the process.
func New(options Options) (backend.Backend, error) {
	options.Log = cmp.Or(options.Log, zap.NewNop())
	settings, err := parseSettings(options.Settings, options.Log)
	if err != nil {
		return nil, err
	}
	return &onnxBackend{options: options, settings: settings, machine: cores.NewMachine(cores.Usable()), metrics: newMetrics()}, nil
}

func parseSettings(given map[string]string, log *zap.Logger) (settings, error) {
	s := settings{defaultMaxBatchSize: 4}
	var errs []error
	for _, key := range slices.Sorted(maps.Keys(given)) {
		var err error
		switch value := given[key]; key {
		case "default-max-batch-size":
			s.defaultMaxBatchSize, err = parseNumber(value, mostRows)
		case "intra_op_thread_count":
			s.threads, err = parseNumber(value, mostThreads)
		case "inter_op_thread_count":
			s.branchThreads, err = parseNumber(value, mostThreads)
		case "enable-global-threadpool":
			var enabled bool
			if enabled, err = parseBool(value); enabled {
				log.Warn("enable-global-threadpool has no effect: ONNX models have their own threads, and take turns on the cores")
			}
		default:
			err = errors.New("is not a setting; expected default-max-batch-size, intra_op_thread_count, " +
				"inter_op_thread_count or enable-global-threadpool")
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("--backend-config=onnxruntime,%s %w", key, err))
		}
	}
	return s, errors.Join(errs...)
}

func (b *onnxBackend) Info() backend.Info {
	return backend.Info{Name: "onnxruntime", Platform: "onnxruntime_onnx", ModelFile: modelFile}
}

// Open completes and checks the config against the model's file, and reports every problem that
// it finds. It makes no session.
func (b *onnxBackend) Open(_ context.Context, spec backend.Spec) (backend.Model, error) {
	path := modelPath(spec.VersionDir, spec.Config.GetDefaultModelFilename())
	found := &findings{log: spec.Log}
	tuning := readTuning(spec.Config, b.settings, b.machine.Cores(), found)
	file, err := b.signature(path, spec)
	if err != nil {
		return nil, errors.Join(err, found.err())
	}
	if spec.Complete {
		complete(spec.Config, file, b.settings.defaultMaxBatchSize, found)
	}
	check(spec.Config, file, found)
	tuning.padding = readPadding(spec.Config, found)
	if err := found.err(); err != nil {
		return nil, err
	}
	return newModel(b, spec, path, file, tuning), nil
}

// modelPath allows for a folder that holds the model together with its external weights.
func modelPath(versionDir, name string) string {
	path := filepath.Join(versionDir, cmp.Or(name, modelFile))
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return filepath.Join(path, modelFile)
	}
	return path
}

// signature reads the model's file. Only when an output is to be completed whose shape the file
// does not state, or the file is in ONNX Runtime's own format, is the runtime asked.
func (b *onnxBackend) signature(path string, spec backend.Spec) (*signature.Signature, error) {
	info, err := os.Stat(path)
	if _, link := os.Lstat(path); errors.Is(link, os.ErrNotExist) {
		return nil, fmt.Errorf("unable to find the model: %w; put it there, or name it in default_model_filename", link)
	} else if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("unable to find the model: %s is a link to a file that does not exist", path)
	} else if err != nil {
		return nil, fmt.Errorf("unable to read the model: %w", err)
	}
	inspect := func() (*signature.Signature, error) {
		if err := b.load(); err != nil {
			return nil, err
		}
		return ort.Inspect(path, spec.Config.GetModelOperations().GetOpLibraryFilename())
	}
	if filepath.Ext(path) == ".ort" {
		file, err := inspect()
		if err == nil {
			file.Bytes = info.Size()
		}
		return file, err
	}
	file, err := signature.Read(path)
	unstated := func(v signature.Value) bool { return v.Type != 0 && v.Shape == nil }
	if err != nil || !spec.Complete || len(spec.Config.GetOutput()) > 0 || !slices.ContainsFunc(file.Outputs, unstated) {
		return file, err
	}
	inferred, err := inspect()
	if err != nil {
		return nil, err
	}
	for _, output := range inferred.Outputs {
		if v := signature.Find(file.Outputs, output.Name); v != nil && unstated(*v) && !output.Scalar() {
			v.Shape = output.Shape
		}
	}
	return file, nil
}

func (b *onnxBackend) load() error {
	version, path, err := ort.Load(b.options.Library, b.options.Python)
	if err == nil {
		b.announce.Do(func() {
			b.options.Log.Info("loaded ONNX Runtime", zap.String("version", version), zap.String("library", path),
				zap.Int("cores", b.machine.Cores()))
		})
	}
	return err
}

// findings collects what is wrong with a config.
type findings struct {
	log  *zap.Logger
	errs []error
}

func (f *findings) refuse(field, format string, args ...any) {
	f.errs = append(f.errs, &backend.ConfigError{Field: field, Message: fmt.Sprintf(format, args...)})
}

func (f *findings) warn(format string, args ...any) { f.log.Warn(fmt.Sprintf(format, args...)) }

func (f *findings) err() error { return errors.Join(f.errs...) }
