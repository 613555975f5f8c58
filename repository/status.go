package repository

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/stats"
	"github.com/nerite-server/nerite/proto/inference"
)

// A Status is one line of the index. A model that was never loaded has only a name.
type Status struct {
	Name    string `json:"name"`
	Version string `json:"version,omitempty"`
	// State is READY, LOADING, UNLOADING or UNAVAILABLE.
	State string `json:"state,omitempty"`
	// Reason says why the version is unavailable. Beside READY it says why a reload failed, or why
	// the model does not run on the device that it asked for.
	Reason string `json:"reason,omitempty"`
	// Device says where the instances run, as in "cpu x2".
	Device string `json:"-"`
	// Outdated is true if the latest load failed, and the model from before it serves.
	Outdated bool `json:"-"`
}

// Index returns the state of every version of every model, by name.
func (r *Repository) Index(ctx context.Context, readyOnly bool) ([]Status, error) {
	found, err := r.list(ctx)
	if err != nil && !readyOnly {
		return nil, err
	}
	index := []Status{}
	for name, v := range r.snapshot() {
		if len(found[name]) > 0 || len(v.served)+len(v.draining) > 0 || v.loading || v.cause == requested {
			if lines := v.statuses(ctx, name); len(lines) > 0 {
				index = append(index, lines...)
				delete(found, name)
			}
		}
	}
	for name := range found {
		index = append(index, Status{Name: name})
	}
	slices.SortStableFunc(index, func(a, b Status) int { return cmp.Compare(a.Name, b.Name) })
	return slices.DeleteFunc(index, func(s Status) bool { return readyOnly && s.State != "READY" }), nil
}

func (v *view) statuses(ctx context.Context, name string) (lines []Status) {
	// Of the lives of one number, the index shows the one that comes last here.
	rank := []state{unloaded, failed, draining, loading, ready}
	shown := map[int64]version{}
	for _, life := range v.versions {
		if slices.Index(rank, life.state) > slices.Index(rank, shown[life.number].state) {
			shown[life.number] = life
		}
	}
	explained := false
	for _, number := range slices.Sorted(maps.Keys(shown)) {
		line := Status{Name: name, Version: versionName(number)}
		switch life := shown[number]; life.state {
		case unloaded:
			line.State, line.Reason = "UNAVAILABLE", "unloaded"
		case failed:
			line.State, line.Reason, explained = "UNAVAILABLE", v.failure.Error(), true
		case draining:
			line.State = "UNLOADING"
		case loading:
			line.State, explained = "LOADING", true
		case ready:
			line, explained = v.servedStatus(ctx, life.model), true
		}
		lines = append(lines, line)
	}
	if v.failure != nil && !explained {
		lines = append(lines, Status{Name: name, State: "UNAVAILABLE", Reason: v.failure.Error()})
	}
	return lines
}

func (v *view) servedStatus(ctx context.Context, m *Model) Status {
	line := Status{Name: m.Name, Version: m.VersionName, State: "READY", Device: m.devices()}
	// Of the instances that have a say, only an ensemble's answers without running a model's code.
	err := m.batcher.Health()
	if m.Traits.Ensemble {
		err = m.ready(ctx)
	}
	if err != nil {
		line.State, line.Reason = "UNAVAILABLE", err.Error()
		return line
	}
	var reasons []string
	if line.Outdated = v.failure != nil; line.Outdated {
		reasons = append(reasons, "the latest load failed, and the model from before it serves: "+v.failure.Error())
	}
	if v.misfit != nil {
		reasons = append(reasons, "a step was reloaded, and no longer fits: "+v.misfit.Error())
	}
	line.Reason = strings.Join(append(reasons, m.placement...), "\n")
	return line
}

// Versions returns the served versions of a model, in rising order.
func (r *Repository) Versions(name string) []string { return r.snapshot().versions(name) }

// Statistics returns those of one version, of every served version if that is empty, or of all
// models if the name is. It loads nothing: a model that waits to be loaded on demand has had no request.
func (r *Repository) Statistics(ctx context.Context, name, version string) (all []*inference.ModelStatistics, err error) {
	s := r.snapshot()
	models := s.served(name)
	switch m, err := s.find(name, version); {
	case name == "":
		models = s.models(false)
	case err != nil && len(models) > 0:
		return nil, fmt.Errorf("requested model version is not available for model '%s': %w", name, err)
	case err != nil && r.loadable(ctx, name):
		idle := stats.New(nil).Proto()
		idle.Name, idle.Version = name, version
		return []*inference.ModelStatistics{idle}, nil
	case err != nil:
		return nil, err
	case version != "":
		models = []*Model{m}
	}
	for _, m := range models {
		entry := m.stats.Proto()
		entry.Name, entry.Version = m.Name, m.VersionName
		all = append(all, entry)
	}
	return all, nil
}

// ModelReady returns why a request to the model would not be served, or nil. A model that is
// loaded on demand counts as ready without being loaded, unless its load has failed.
func (r *Repository) ModelReady(ctx context.Context, name string, version string) error {
	m, absent, err := r.borrow(name, version, backend.Sequence{})
	if err == nil {
		defer m.Release()
		return m.ready(ctx)
	}
	if absent && r.loadable(ctx, name) {
		return nil
	}
	return err
}

// loadable reports whether a request would load the model: it has a folder, and that is not the
// one that has failed. An ensemble may have failed for its steps.
func (r *Repository) loadable(ctx context.Context, name string) bool {
	if !r.options.OnDemand {
		return false
	}
	found, _ := r.list(ctx) // Nothing can be loaded from a source that cannot be read.
	if v := r.snapshot()[name]; v != nil && v.failure != nil && !v.triedSteps {
		now, err := found.fingerprint(ctx, name)
		return err == nil && !now.Equal(v.tried)
	}
	return len(found[name]) == 1
}

// Ready reports whether the first models have been tried and, if strict, whether every model that
// should serve does.
func (r *Repository) Ready(ctx context.Context, strict bool) bool {
	if !r.started.Load() || !strict {
		return r.started.Load()
	}
	for name, v := range r.snapshot() {
		if v.cause == requested && len(v.served) == 0 {
			return false
		}
		for _, m := range v.served {
			// One that has been replaced or unloaded meanwhile says nothing of the server.
			if m.ready(ctx) != nil && slices.Contains(r.snapshot().served(name), m) {
				return false
			}
		}
	}
	return true
}
