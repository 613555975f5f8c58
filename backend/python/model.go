package python

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/gpu"
	"github.com/nerite-server/nerite/internal/tritonjson"
	"github.com/nerite-server/nerite/proto/inference"
)

// A model is one version of a Python model. Only Open changes its plain fields.
type model struct {
	backend *pythonBackend
	spec    backend.Spec
	// adapter names the module of the worker that runs file.
	adapter, file string
	env           *environment
	debug         bool
	limit         time.Duration
	// inFlight is how many batches a worker runs at once.
	inFlight  int
	instances atomic.Int32
	metrics   *modelMetrics
	restarts  prometheus.Counter
	// spare holds the worker that completed the config, until an instance takes it.
	spare chan *worker
}

func (b *pythonBackend) Open(ctx context.Context, spec backend.Spec) (backend.Model, error) {
	if err := b.export(spec.Host.Metrics()); err != nil {
		return nil, err
	}
	m := &model{
		backend: b, spec: spec, adapter: "triton", inFlight: 1, limit: b.executionLimit,
		file:    filepath.Join(spec.VersionDir, spec.Config.GetDefaultModelFilename()),
		debug:   spec.Config.GetName() == b.options.DebugModel,
		metrics: b.metrics.forModel(), spare: make(chan *worker, 1),
	}
	if err := m.open(ctx); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	m.restarts = b.restarts.WithLabelValues(spec.Config.GetName(), strconv.FormatInt(spec.Version, 10))
	return m, nil
}

func (m *model) parameter(key string) string {
	return m.spec.Config.GetParameters()[key].GetStringValue()
}

func (m *model) environmentPath() string {
	return strings.ReplaceAll(m.parameter("EXECUTION_ENV_PATH"), "$$TRITON_MODEL_DIRECTORY", m.spec.Dir)
}

func parameterError(key string, err error) error {
	return &backend.ConfigError{Field: "parameters[" + key + "]", Message: err.Error()}
}

func (m *model) open(ctx context.Context) (err error) {
	if err := m.readParameters(); err != nil {
		return err
	}
	if _, err := os.Stat(m.file); err != nil {
		return fmt.Errorf("the Python model's file is missing: %w", err)
	}
	if filepath.Base(m.file) == settingsFile {
		return m.openMLServer(ctx)
	}
	if filepath.Ext(m.file) != ".py" {
		return &backend.ConfigError{Field: "default_model_filename", Message: "a Python model's file must end in .py"}
	}
	path := m.environmentPath()
	if m.env, err = m.backend.environment(ctx, path, m.spec.Log); err != nil {
		if path != "" {
			return parameterError("EXECUTION_ENV_PATH", err)
		}
		return err
	}
	if !m.spec.Complete {
		return nil
	}
	return m.complete(ctx)
}

// readParameters takes the parameters that are meant for the backend. The others are the model's.
func (m *model) readParameters() (err error) {
	const cpuOnly, limit = "FORCE_CPU_ONLY_INPUT_TENSORS", "EXECUTION_TIMEOUT_SECONDS"
	switch value := m.parameter(cpuOnly); value {
	case "", "yes":
	case "no":
		m.spec.Log.Warn(cpuOnly + " has no effect: a Python model's inputs are always on the CPU")
	default:
		return parameterError(cpuOnly, fmt.Errorf(`it is %q; expected "yes" or "no"`, value))
	}
	if value := m.parameter(limit); value != "" {
		if m.limit, err = parseSeconds(value); err != nil {
			return parameterError(limit, err)
		}
	}
	if m.debug {
		m.limit = 0
	}
	return nil
}

// complete runs auto_complete_config. As in Triton, it can change only the fields copied here.
func (m *model) complete(ctx context.Context) error {
	w, err := startWorker(ctx, m)
	if err != nil {
		return err
	}
	m.spare <- w
	var text json.RawMessage
	if err := w.call(ctx, w.work, "complete", m.configJSON(), &text); err != nil || string(text) == "null" {
		return err
	}
	config, completed := m.spec.Config, new(inference.ModelConfig)
	if err := protojson.Unmarshal(text, completed); err != nil {
		return fmt.Errorf("auto_complete_config returned an invalid config: %w", err)
	}
	config.MaxBatchSize, config.Input, config.Output = completed.GetMaxBatchSize(), completed.GetInput(), completed.GetOutput()
	config.SchedulingChoice, config.ModelTransactionPolicy = completed.GetSchedulingChoice(), completed.GetModelTransactionPolicy()
	return nil
}

func (m *model) configJSON() string {
	text, _ := tritonjson.Marshal(m.spec.Config) // Only a NaN could fail it, and the model then says so.
	return string(text)
}

func (m *model) decoupled() bool { return m.spec.Config.GetModelTransactionPolicy().GetDecoupled() }

func (m *model) takeWorker(ctx context.Context) (*worker, error) {
	select {
	case w := <-m.spare:
		return w, nil
	default:
		return startWorker(ctx, m)
	}
}

func (m *model) initializeArgument(instance backend.InstanceSpec) any {
	return map[string]any{"decoupled": m.decoupled(), "args": map[string]string{
		"model_config":             m.configJSON(),
		"model_instance_kind":      strings.TrimPrefix(instance.Kind.String(), "KIND_"),
		"model_instance_name":      instance.Name,
		"model_instance_device_id": strconv.Itoa(instance.Device),
		"model_repository":         m.spec.Dir,
		"model_version":            strconv.FormatInt(m.spec.Version, 10),
		"model_name":               m.spec.Config.GetName(),
	}}
}

func (m *model) Initialize(ctx context.Context, spec backend.InstanceSpec) (backend.Instance, error) {
	m.instances.Add(1)
	i, err := newInstance(ctx, m, spec)
	if err != nil {
		return nil, err
	}
	return i, nil
}

func (m *model) GPUs() (int, error) { return gpu.Count() }

func (m *model) Close() error {
	select {
	case w := <-m.spare:
		w.stop()
	default:
	}
	m.metrics.close()
	if m.env != nil {
		m.backend.archives.release(m.env.archive)
	}
	return nil
}
