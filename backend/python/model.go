package python

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/gpu"
	"github.com/nerite-server/nerite/internal/pythonspec"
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
		backend: b, spec: spec, adapter: "triton", inFlight: 1,
		debug:   spec.Config.GetName() == b.options.DebugModel,
		metrics: b.metrics.forModel(), spare: make(chan *worker, 1),
	}
	if err := m.open(ctx); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	m.restarts = b.restarts.WithLabelValues(spec.Config.GetName(), strconv.FormatInt(spec.Version, 10))
	return m, nil
}

func (m *model) open(ctx context.Context) error {
	how, err := pythonspec.Read(m.spec, m.backend.executionLimit)
	if err != nil {
		return err
	}
	if m.file = how.File; !m.debug {
		m.limit = how.Limit
	}
	if m.env, err = m.backend.environment(ctx, how.Environment, m.spec.Log); err != nil {
		return how.BlameEnvironment(err)
	}
	switch {
	case how.MLServer:
		return m.openMLServer(ctx)
	case m.spec.Complete:
		return m.complete(ctx)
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
