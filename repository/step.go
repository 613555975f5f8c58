package repository

import (
	"context"
	"maps"
	"slices"
	"sync"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/diagnostic"
	"github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/repository/internal/folder"
)

// A Step is a helper of one model that runs on that model's files, such as its tokenizer.
type Step struct {
	// Name tells the steps of a model apart. Logs, metrics and traces call the step MODEL/NAME.
	Name   string
	Config *inference.ModelConfig
}

// steps holds what was made for a model after its load, and lives as long as the model does.
type steps struct {
	derived sync.Map

	mu     sync.Mutex // Guards the fields below.
	loads  map[string]*stepLoad
	closed bool
}

// A stepLoad has its result once done is closed.
type stepLoad struct {
	done   chan struct{}
	cancel context.CancelFunc
	model  *Model
	err    error
}

// Dir returns the folder that holds the files of this version, which must not be written to.
func (m *Model) Dir() string { return m.files.Dirs[m.Version] }

// Derived returns what read makes of a model, and remembers that under the key until the model is
// unloaded or replaced. An error is not remembered, and callers that come together may each read.
func Derived[T any](m *Model, key any, read func() (T, error)) (T, error) {
	if known, ok := m.steps.derived.Load(key); ok {
		return known.(T), nil
	}
	value, err := read()
	if err == nil {
		m.steps.derived.Store(key, value)
	}
	return value, err
}

// Step returns a step of a borrowed model, which may be used until the model is released. The step
// is loaded at its first use, is in no index, and is finalized with the model. If it fails to load,
// the model serves on and the next call tries again.
func (m *Model) Step(ctx context.Context, step Step) (*Model, error) {
	load := m.beginStep(step)
	if load == nil {
		return nil, backend.Errorf(backend.Unavailable, "model '%s' was unloaded", m.Name)
	}
	select {
	case <-load.done:
		return load.model, load.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// beginStep returns nil if the model is closed.
func (m *Model) beginStep(step Step) *stepLoad {
	s, r := &m.steps, m.repository
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	if load := s.loads[step.Name]; load != nil {
		return load
	}
	if s.loads == nil {
		s.loads = map[string]*stepLoad{}
	}
	// Other callers may come to wait for the load, so it does not end with the first one.
	ctx, cancel := context.WithCancel(r.patient)
	load := &stepLoad{done: make(chan struct{}), cancel: cancel}
	s.loads[step.Name] = load
	go func() {
		defer close(load.done)
		defer cancel()
		model, err := m.openStep(ctx, step)
		s.mu.Lock()
		defer s.mu.Unlock()
		if load.model = model; err != nil {
			load.err = backend.Errorf(backend.Unavailable, "the %s step of model '%s' failed to load: %w", step.Name, m.Name, err)
			m.log.Error(load.err.Error())
			delete(s.loads, step.Name)
		}
	}()
	return load
}

func (m *Model) openStep(ctx context.Context, step Step) (*Model, error) {
	r := m.repository
	if limit := r.options.LoadTime; limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	config, err := protojson.Marshal(step.Config)
	if err != nil {
		return nil, err
	}
	contents := folder.Read(m.Name+"/"+step.Name, m.files.Dir, string(config), r.options.rules())
	if err := diagnostic.Refusal(contents.Problems); err != nil {
		return nil, err
	}
	contents.Dirs[m.Version] = m.Dir()
	return r.open(ctx, nil, &files{Contents: contents, step: true}, m.Version, nil)
}

// loaded returns the steps that serve.
func (s *steps) loaded() (models []*Model) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, load := range s.loads {
		if load.model != nil {
			models = append(models, load.model)
		}
	}
	return models
}

// close ends the loads in progress and finalizes the steps.
func (s *steps) close(patience context.Context) {
	s.mu.Lock()
	s.closed = true
	loads := slices.Collect(maps.Values(s.loads))
	s.mu.Unlock()
	for _, load := range loads {
		load.cancel()
		if <-load.done; load.model != nil {
			load.model.close(patience)
		}
	}
}
