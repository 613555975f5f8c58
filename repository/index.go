package repository

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/nerite-server/nerite/proto/inference"
)

// A Status is one line of the index. A model that was never loaded has only a name.
type Status struct {
	Name    string `json:"name"`
	Version string `json:"version,omitempty"`
	State   string `json:"state,omitempty"`
	// Reason says why the version is unavailable or, beside READY, why a reload failed.
	Reason string `json:"reason,omitempty"`
	Device string `json:"-"`

	model *Model
}

// Index returns the state of every version of every model, by name.
func (r *Repository) Index(ctx context.Context, readyOnly bool) ([]Status, error) {
	found, err := r.list(ctx)
	if err != nil && !readyOnly {
		return nil, err
	}
	index := []Status{}
	r.mu.RLock()
	for name, e := range r.entries {
		if len(found[name]) > 0 || len(e.served)+len(e.draining) > 0 || e.cause == requested {
			if lines := e.statuses(); len(lines) > 0 {
				index = append(index, lines...)
				delete(found, name)
			}
		}
	}
	r.mu.RUnlock()
	for name := range found {
		index = append(index, Status{Name: name})
	}
	for i, status := range index {
		if m := status.model; m != nil {
			// Of the instances that have a say, only an ensemble's answers without running a model's code.
			err := m.batcher.Health()
			if len(m.dependencies) > 0 {
				err = m.Ready(ctx)
			}
			if index[i].Device = m.devices(); err != nil {
				index[i].State, index[i].Reason = "UNAVAILABLE", err.Error()
			}
		}
	}
	slices.SortStableFunc(index, func(a, b Status) int { return cmp.Compare(a.Name, b.Name) })
	return slices.DeleteFunc(index, func(s Status) bool { return readyOnly && s.State != "READY" }), nil
}

func (e *entry) statuses() []Status {
	byVersion := map[int64]Status{}
	for version, reason := range e.gone {
		byVersion[version] = Status{State: "UNAVAILABLE", Reason: reason}
	}
	for _, m := range e.draining {
		byVersion[m.Version] = Status{State: "UNLOADING"}
	}
	for _, version := range e.loading {
		byVersion[version] = Status{State: "LOADING"}
	}
	for _, m := range e.served {
		byVersion[m.Version] = Status{State: "READY", model: m}
	}
	var lines []Status
	explained := false
	for _, version := range slices.Sorted(maps.Keys(byVersion)) {
		line := byVersion[version]
		line.Name, line.Version = e.name, versionName(version)
		if line.model != nil {
			line.Version = line.model.VersionName
		}
		if e.failure != nil && line.model != nil {
			line.Reason = "the latest load failed, and the model from before it serves: " + e.failure.Error()
		}
		explained = explained || line.Reason != "" && line.Reason != "unloaded"
		lines = append(lines, line)
	}
	if e.failure != nil && !explained {
		lines = append(lines, Status{Name: e.name, State: "UNAVAILABLE", Reason: e.failure.Error()})
	}
	return lines
}

// Statistics returns those of every served version of a model, or with an empty name of all models.
func (r *Repository) Statistics(name string) []*inference.ModelStatistics {
	var all []*inference.ModelStatistics
	for _, m := range r.models(false) {
		if name == "" || m.Name == name {
			entry := m.stats.Proto()
			entry.Name, entry.Version = m.Name, m.VersionName
			all = append(all, entry)
		}
	}
	return all
}
