// Package python runs Triton's Python models, Python-based backends such as the shipped ones for
// PyTorch, TensorFlow and tree models, and MLServer's runtimes. Each instance is a worker process
// of any CPython from 3.10, which is restarted when it dies.
package python

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/nerite-server/nerite/backend"
)

// Options configures the backend.
type Options struct {
	// Interpreter runs the models that name no environment of their own. See FindInterpreter.
	Interpreter string
	// Settings are the keys and values of --backend-config=python,KEY=VALUE.
	Settings map[string]string
	// DebugModel names a model that gets the terminal, for breakpoint(), and has no time limits.
	DebugModel string
	// BackendDirectory is where NewAll finds more Python-based backends, each as NAME/model.py.
	BackendDirectory string
	// BackendSettings are those of --backend-config=NAME,KEY=VALUE for Python-based backends, by
	// name and then by key. The name "" is for all of them.
	BackendSettings map[string]map[string]string
	// RequireGPU fails a GPU instance whose framework was built without CUDA. Otherwise it runs
	// on the CPU, with a warning.
	RequireGPU bool
	// CheckOnly makes Open read a model without running any of its code. Such a model cannot be
	// initialized.
	CheckOnly bool
	// Log may be nil.
	Log *zap.Logger
}

type pythonBackend struct {
	options                    Options
	startLimit, executionLimit time.Duration
	archives                   archives
	metrics                    customMetrics
	restarts                   *prometheus.CounterVec

	mu         sync.Mutex // Guards registries.
	registries []prometheus.Registerer
}

// New returns the backend. It starts no process before a model is opened.
func New(options Options) (backend.Backend, error) {
	b, err := newBackend(options)
	if err != nil {
		return nil, err
	}
	return b, nil
}

func newBackend(options Options) (*pythonBackend, error) {
	if options.Log == nil {
		options.Log = zap.NewNop()
	}
	b := &pythonBackend{
		options:  options,
		archives: archives{unpacked: map[archiveID]*archive{}},
		metrics:  customMetrics{families: map[string]*family{}},
		restarts: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "nerite_worker_restarts_total", Help: "Number of times that a Python worker was started anew",
		}, []string{"model", "version"}),
	}
	for _, key := range slices.Sorted(maps.Keys(options.Settings)) {
		if err := b.apply(key, options.Settings[key]); err != nil {
			return nil, fmt.Errorf("--backend-config=python,%s: %w", key, err)
		}
	}
	return b, nil
}

func (b *pythonBackend) apply(key, value string) (err error) {
	switch key {
	case "execution-timeout-seconds":
		b.executionLimit, err = parseSeconds(value)
	case "stub-timeout-seconds":
		b.startLimit, err = parseSeconds(value)
	case "shm-default-byte-size", "shm-growth-byte-size", "shm-region-prefix-name", "shm_message_queue_size",
		"thread-pool-size":
		b.options.Log.Warn("this Python backend setting has no effect: workers use no shared memory or thread pool",
			zap.String("setting", key))
	default:
		err = errors.New("no such setting; expected execution-timeout-seconds or stub-timeout-seconds")
	}
	return err
}

func (b *pythonBackend) Info() backend.Info {
	return backend.Info{Name: "python", ModelFile: "model.py"}
}

// export adds the backend's metrics to a registry, once.
func (b *pythonBackend) export(registry prometheus.Registerer) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if slices.Contains(b.registries, registry) {
		return nil
	}
	if err := registry.Register(b.restarts); err != nil {
		return err
	}
	b.registries = append(b.registries, registry)
	return registry.Register(&b.metrics)
}
