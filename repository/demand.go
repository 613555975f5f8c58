package repository

import (
	"context"
	"errors"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/repository/internal/folder"
)

// errNothingToTry is for a name without a folder, or with the very files that failed to load.
var errNothingToTry = errors.New("nothing to load")

// demand loads a model for a request. Requests that come meanwhile share the load and its outcome,
// and one that stops waiting does not stop it.
func (r *Repository) demand(ctx context.Context, name string) error {
	select {
	case result := <-r.demands.DoChan(name, func() (any, error) { return nil, r.loadDemanded(name) }):
		return result.Err
	case <-ctx.Done():
		return backend.Errorf(backend.CodeOf(ctx.Err()), "model '%s' is still loading: %w", name, ctx.Err())
	}
}

func (r *Repository) loadDemanded(name string) error {
	found, err := r.list(r.alive)
	if err != nil {
		return backend.Errorf(backend.Unavailable, "failed to load '%s': %w", name, err)
	}
	if len(found[name]) == 0 || r.failedUnchanged(r.alive, found, name) {
		return errNothingToTry
	}
	p := r.newPass(found)
	p.nested = true // The caller may be a model that is loading.
	if err := p.load(r.alive, name, backend.Override{}, demanded, nil); err != nil {
		return backend.Errorf(backend.Unavailable, "%w", err)
	}
	return nil
}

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
	return err == nil && folder.TakeFingerprint(dir).Equal(tried)
}
