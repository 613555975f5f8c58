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
	"github.com/nerite-server/nerite/internal/memory"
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
	// freeMemory is in bytes.
	freeMemory func() int64
}

// settings are the backend's own. A thread count of zero leaves the choice to the model.
type settings struct {
	defaultMaxBatchSize, threads, branchThreads int
	batchSizeGiven                              bool
}

// New returns the backend. ONNX Runtime is loaded when a model first needs it, and then stays for
// the life of the process.
func New(options Options) (backend.Backend, error) {
	options.Log = cmp.Or(options.Log, zap.NewNop())
	settings, err := parseSettings(options.Settings, options.Log)
	if err != nil {
		return nil, err
	}
	return &onnxBackend{
		options: options, settings: settings, machine: cores.NewMachine(cores.Usable()), metrics: newMetrics(), freeMemory: memory.Free,
	}, nil
}

func parseSettings(given map[string]string, log *zap.Logger) (settings, error) {
	s := settings{defaultMaxBatchSize: usualBatchSize}
	var errs []error
	for _, key := range slices.Sorted(maps.Keys(given)) {
		var err error
		switch value := given[key]; key {
		case "default-max-batch-size":
			s.defaultMaxBatchSize, err = parseNumber(value, mostRows)
			s.batchSizeGiven = true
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
// it finds. It loads no weights.
func (b *onnxBackend) Open(_ context.Context, spec backend.Spec) (backend.Model, error) {
	path := modelPath(spec.VersionDir, spec.Config.GetDefaultModelFilename())
	found := &findings{log: spec.Log}
	tuning := readTuning(spec.Config, b.settings, b.machine.Cores(), found)
	file, err := b.signature(path, tuning.session.OpLibraries)
	if err != nil {
		return nil, errors.Join(err, found.err())
	}
	completed := complete(spec, file, b.settings, found)
	check(spec.Config, file, found)
	tuning.padding = readPadding(spec.Config, found)
	if err := found.err(); err != nil {
		return nil, err
	}
	if !completed.independent {
		warnOfMixing(spec.Config, file, found)
	}
	return newModel(b, spec, path, file, tuning, completed), nil
}

// modelPath allows for a folder that holds the model together with its external weights.
func modelPath(versionDir, name string) string {
	path := filepath.Join(versionDir, cmp.Or(name, modelFile))
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return filepath.Join(path, modelFile)
	}
	return path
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
