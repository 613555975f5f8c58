package repository

import (
	"context"
	"slices"
	"time"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/repository/internal/folder"
)

// swap serves these models in place of the entry's, and drains the rest. The lock is held.
func (r *Repository) swap(e *entry, models []*Model) {
	for _, old := range e.served {
		if slices.Contains(models, old) {
			continue
		}
		e.gone[old.Version] = "unloaded"
		e.draining = append(e.draining, old)
		r.background.Go(func() { r.drain(e, old) })
	}
	for _, m := range models {
		delete(e.gone, m.Version)
	}
	for version, reason := range e.gone {
		if reason != "unloaded" { // That failure is over.
			delete(e.gone, version)
		}
	}
	e.served = models
}

// drain finalizes a model once its sequences and requests have ended. Until then, requests of
// those sequences still find it.
func (r *Repository) drain(e *entry, m *Model) {
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		select {
		case <-m.batcher.SequencesEnded():
		case <-r.patient.Done():
		}
		// With the lock held nobody can borrow the model, and without a borrower nobody can start a sequence.
		r.mu.Lock()
		m.retired = r.patient.Err() != nil || m.borrowers.Load() == 0 && !m.hasSequences()
		retired := m.retired
		r.mu.Unlock()
		if retired {
			break
		}
		time.Sleep(pause)
	}
	m.close()
	m.log.Info("unloaded")
	r.mu.Lock()
	defer r.mu.Unlock()
	e.draining = slices.DeleteFunc(e.draining, func(other *Model) bool { return other == m })
}

// Unload stops serving a model, and returns while its requests drain. With dependents, it does the
// same for the models that were loaded only for its sake.
func (r *Repository) Unload(ctx context.Context, name string, dependents bool) error {
	if err := r.checkControl(); err != nil {
		return err
	}
	return r.unload(ctx, name, dependents, func(*entry) bool { return true })
}

// unload acts if the condition, which is called with the lock held, allows it.
func (r *Repository) unload(ctx context.Context, name string, dependents bool, condition func(*entry) bool) error {
	r.mu.RLock()
	e := r.entries[name]
	r.mu.RUnlock()
	if e == nil {
		return nil // As in Triton: what was asked for holds.
	}
	select {
	case e.busy <- struct{}{}:
	case <-ctx.Done():
		return backend.Errorf(backend.CodeOf(ctx.Err()), "failed to unload '%s', which is being loaded: %w", name, ctx.Err())
	}
	var steps []string
	r.mu.Lock()
	if r.alive.Err() == nil && condition(e) {
		for _, m := range e.served {
			steps = append(steps, m.dependencies...)
		}
		e.cause, e.failure, e.override, e.print = unwanted, nil, false, folder.Fingerprint{}
		r.swap(e, nil)
	}
	r.mu.Unlock()
	<-e.busy

	if !dependents {
		return nil
	}
	for _, step := range steps {
		if err := r.unload(ctx, step, true, func(e *entry) bool { return e.cause <= needed && !r.isNeeded(e.name) }); err != nil {
			return err
		}
	}
	return nil
}

// isNeeded reports whether a served model depends on this one. The lock is held.
func (r *Repository) isNeeded(name string) bool {
	for _, e := range r.entries {
		if slices.ContainsFunc(e.served, func(m *Model) bool { return slices.Contains(m.dependencies, name) }) {
			return true
		}
	}
	return false
}

// unloadIdle unloads the models that were loaded on demand and have not been used for a while.
func (r *Repository) unloadIdle() {
	active := func(m *Model) bool {
		return m.borrowers.Load() > 0 || m.hasSequences() || time.Since(time.Unix(0, m.lastUsed.Load())) < r.options.IdleTime
	}
	for _, m := range r.models(false) {
		if !active(m) {
			_ = r.unload(r.alive, m.Name, false, func(e *entry) bool { // It fails only when the repository closes.
				return e.cause < requested && !r.isNeeded(e.name) && !slices.ContainsFunc(e.served, active)
			})
		}
	}
}
