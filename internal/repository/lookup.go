package repository

import (
	"context"
	"fmt"
	"slices"

	"github.com/nerite-server/nerite/backend"
)

// Acquire borrows a model, which stays loaded until its Release. An empty version is the
// highest. A request that continues a sequence gets the model that holds the sequence,
// even if that was replaced meanwhile.
func (r *Repository) Acquire(ctx context.Context, name string, version string, sequence backend.Sequence) (*Model, error) {
	m, err := r.borrow(name, version, sequence)
	if err == nil || !r.options.OnDemand || r.isServed(name) || checkName(name) != nil {
		return m, err
	}
	found, listErr := r.list(ctx)
	if listErr != nil || len(found[name]) == 0 || r.failedUnchanged(ctx, found, name) {
		return nil, err
	}
	p := r.newPass(found)
	p.nested = true // The caller may be a model that is loading.
	if err := p.load(context.WithoutCancel(ctx), name, backend.Override{}, demanded, nil); err != nil {
		return nil, backend.Errorf(backend.Unavailable, "%w", err)
	}
	return r.borrow(name, version, sequence)
}

func (r *Repository) isServed(name string) bool { return len(r.Versions(name)) > 0 }

// failedUnchanged reports whether a model's own files are the ones that failed to load, so that
// requests do not try a broken model over and over.
func (r *Repository) failedUnchanged(ctx context.Context, found listing, name string) bool {
	e := r.entry(name)
	r.mu.RLock()
	failed, tried := e.failure != nil && len(e.needs) == 0, e.print
	r.mu.RUnlock()
	if !failed {
		return false
	}
	dir, err := found.fetch(ctx, name)
	return err == nil && takeFingerprint(dir).equal(tried)
}

func (r *Repository) borrow(name string, version string, sequence backend.Sequence) (*Model, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	e := r.entries[name]
	if e == nil {
		return nil, unknown(backend.NotFound, "'%s' is not found", name)
	}
	matches := func(m *Model) bool { return version == "" || version == "-1" || m.VersionName == version }
	var chosen *Model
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
		return chosen, nil
	case len(e.served) > 0:
		return nil, unknown(backend.NotFound, "'%s' version %s is not found; the served versions are %v", name, version, e.versions())
	case len(e.loading) > 0:
		return nil, unknown(backend.Unavailable, "'%s' is not at ready state: it is loading", name)
	case e.failure != nil:
		return nil, unknown(backend.Unavailable, "'%s' has no available versions: %v", name, e.failure)
	}
	return nil, unknown(backend.NotFound, "'%s' has no available versions", name)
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
	m, err := r.borrow(name, version, backend.Sequence{})
	if err == nil {
		defer m.Release()
		return m.Ready(ctx)
	}
	if r.options.OnDemand && !r.isServed(name) {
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
