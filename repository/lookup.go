package repository

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/repository/internal/folder"
)

// Acquire borrows a model, which stays loaded until its Release. An empty version is the
// highest. A request that continues a sequence gets the model that holds the sequence,
// even if that was replaced meanwhile.
func (r *Repository) Acquire(ctx context.Context, name string, version string, sequence backend.Sequence) (*Model, error) {
	for { // A model may be unloaded again before it is borrowed.
		m, absent, err := r.borrow(name, version, sequence)
		if !absent || !r.options.OnDemand || folder.CheckName(name) != nil {
			return m, err
		}
		switch err := r.demand(ctx, name); {
		case errors.Is(err, errNothingToTry):
			m, _, err = r.borrow(name, version, sequence)
			return m, err
		case err != nil:
			return nil, err
		}
	}
}

// borrow takes a model that is loaded. Absent says that it failed because no version is served,
// which a second look could not tell: a load may have ended in between.
func (r *Repository) borrow(name string, version string, sequence backend.Sequence) (chosen *Model, absent bool, err error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	e := r.entries[name]
	if e == nil {
		return nil, true, unknown(backend.NotFound, "'%s' is not found", name)
	}
	matches := func(m *Model) bool { return version == "" || version == "-1" || m.VersionName == version }
	for _, m := range e.served {
		if matches(m) {
			chosen = m
		}
	}
	if sequence.ID != (backend.SequenceID{}) && !sequence.Start && (chosen == nil || !chosen.batcher.Holds(sequence.ID)) {
		for _, m := range slices.Concat(e.draining, e.served) {
			if matches(m) && !m.retired && m.batcher.Holds(sequence.ID) {
				chosen = m
			}
		}
	}
	switch {
	case chosen != nil:
		chosen.borrowers.Add(1)
		return chosen, false, nil
	case len(e.served) > 0:
		return nil, false, unknown(backend.NotFound, "'%s' version %s is not found; the served versions are %v", name, version, e.versions())
	case len(e.loading) > 0:
		return nil, true, unknown(backend.Unavailable, "'%s' is not at ready state: it is loading", name)
	case e.failure != nil:
		return nil, true, unknown(backend.Unavailable, "'%s' has no available versions: %v", name, e.failure)
	}
	return nil, true, unknown(backend.NotFound, "'%s' has no available versions", name)
}

func unknown(code backend.Code, format string, args ...any) error {
	return backend.Errorf(code, "Request for unknown model: %s", fmt.Sprintf(format, args...))
}

func (e *entry) versions() []string {
	names := make([]string, len(e.served))
	for i, m := range e.served {
		names[i] = m.VersionName
	}
	return names
}

// Versions returns the served versions of a model, in rising order.
func (r *Repository) Versions(name string) []string {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if e := r.entries[name]; e != nil {
		return e.versions()
	}
	return nil
}

// ModelReady returns why a request to the model would not be served, or nil. A model that is
// loaded on demand counts as ready without being loaded, unless its load has failed.
func (r *Repository) ModelReady(ctx context.Context, name string, version string) error {
	m, absent, err := r.borrow(name, version, backend.Sequence{})
	if err == nil {
		defer m.Release()
		return m.Ready(ctx)
	}
	if absent && r.options.OnDemand {
		if found, _ := r.list(ctx); len(found[name]) == 1 && !r.failedUnchanged(ctx, found, name) {
			return nil
		}
	}
	return err
}

// Ready reports whether the first models have been tried and, if strict, whether every model that
// should serve does.
func (r *Repository) Ready(ctx context.Context, strict bool) bool {
	if !r.started.Load() || !strict {
		return r.started.Load()
	}
	r.mu.RLock()
	missing := false
	for _, e := range r.entries {
		missing = missing || e.cause == requested && len(e.served) == 0
	}
	r.mu.RUnlock()
	return !missing && !slices.ContainsFunc(r.models(false), func(m *Model) bool { return m.Ready(ctx) != nil })
}
