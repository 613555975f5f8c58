package python

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/gpu"
	"github.com/nerite-server/nerite/internal/tritonjson"
	"github.com/nerite-server/nerite/proto/inference"
)

// A model is one version of a Python model. Its fields do not change after Open, unless they
// synchronize themselves.
type model struct {
	backend *pythonBackend
	based   *pythonBased // Nil for a model with its own model.py.
	spec    backend.Spec
	// adapter names the module of the worker that runs file.
	adapter, file string
	env           *environment
	debug         bool
	limit         time.Duration
	// inFlight is how many batches a worker runs at once.
	inFlight  int
	instances atomic.Int32
	// traits may be called once the server has settled the config, which is before Initialize.
	traits   func() backend.Traits
	metrics  *modelMetrics
	restarts prometheus.Counter
	// preloaded holds the worker that completed the config, until an instance takes it.
	preloaded chan *worker
}

func (b *pythonBackend) Open(ctx context.Context, spec backend.Spec) (backend.Model, error) {
	return b.open(ctx, spec, nil)
}

// open opens a model of a Python-based backend or, if that is nil, one with its own model.py.
func (b *pythonBackend) open(ctx context.Context, spec backend.Spec, based *pythonBased) (backend.Model, error) {
	if b.options.CheckOnly {
		return b.check(ctx, spec, based)
	}
	if err := b.export(spec.Host.Metrics()); err != nil {
		return nil, err
	}
	m := &model{
		backend: b, based: based, spec: spec, adapter: "triton", inFlight: 1,
		debug:   spec.Config.GetName() == b.options.DebugModel,
		metrics: b.metrics.forModel(), preloaded: make(chan *worker, 1),
		traits: sync.OnceValue(func() backend.Traits { return backend.TraitsOf(spec.Config) }),
	}
	if err := m.open(ctx); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	m.restarts = b.restarts.WithLabelValues(spec.Config.GetName(), strconv.FormatInt(spec.Version, 10))
	if based.isCPUOnly() {
		return m, nil
	}
	return struct {
		*model
		gpuSupport
	}{model: m}, nil
}

func (m *model) open(ctx context.Context) error {
	how, err := readRunSpec(m.spec, m.based, m.backend.executionLimit)
	if err != nil {
		return err
	}
	if m.file = how.File; !m.debug {
		m.limit = how.Limit
	}
	if m.env, err = m.backend.environment(ctx, how.Environment, m.spec.Log); err != nil {
		return how.environmentError(err)
	}
	if how.MLServer {
		return m.openMLServer(ctx)
	}
	if m.based != nil {
		m.adapter = "backend"
	}
	if m.spec.Complete {
		if err := m.complete(ctx); err != nil {
			return err
		}
	}
	return m.based.requireTensors(m.spec)
}

// loadArgument is for the worker's first call, which imports the model.
func (m *model) loadArgument() any {
	if m.based != nil {
		return m.based.loadArgument(m.spec)
	}
	return m.spec.Config.GetName()
}

// complete runs auto_complete_config. As in Triton, it can change only the fields copied here.
func (m *model) complete(ctx context.Context) error {
	w, err := startWorker(ctx, m)
	if err != nil {
		return err
	}
	m.preloaded <- w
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
	text, _ := tritonjson.Marshal(m.spec.Config) // This fails only for a NaN, and the worker then reports invalid JSON.
	return string(text)
}

func (m *model) takeWorker(ctx context.Context) (*worker, error) {
	select {
	case w := <-m.preloaded:
		return w, nil
	default:
		return startWorker(ctx, m)
	}
}

func (m *model) initializeArgument(instance backend.InstanceSpec) any {
	return map[string]any{"decoupled": m.traits().Decoupled, "args": map[string]string{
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
	if m.based.merges() {
		return mergingInstance{i, backend.NewLayout(m.spec.Config, backend.Padding{})}, nil
	}
	return i, nil
}

// gpuSupport makes a model a backend.Accelerated.
type gpuSupport struct{}

func (gpuSupport) GPUs() (int, error) { return gpu.Count() }

func (m *model) Close() error {
	select {
	case w := <-m.preloaded:
		w.stop()
	default:
	}
	m.metrics.close()
	if m.env != nil {
		m.backend.archives.release(m.env.archive)
	}
	return nil
}
