package repository

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/repository/internal/folder"
)

// Load loads a model, or reloads what has changed of it, and returns when it serves. If that
// fails, what was served stays. The context bounds the wait and not the load. It needs
// Options.Explicit.
func (r *Repository) Load(ctx context.Context, name string, override backend.Override) error {
	if err := r.load(ctx, name, override, false); err != nil {
		return err
	}
	r.awaitRechecks(ctx, name)
	return nil
}

func (r *Repository) load(ctx context.Context, name string, override backend.Override, nested bool) error {
	if err := cmp.Or(r.checkControl(), folder.CheckName(name)); err != nil {
		return err
	}
	if err := checkOverride(override); err != nil {
		return pollError(backend.InvalidArgument, name, err)
	}
	found, err := r.list(ctx)
	if err != nil {
		return err
	}
	if len(found[name]) == 0 && len(override.Files) == 0 {
		return pollError(backend.NotFound, name, errNoFolder(name))
	}
	var now *folder.Fingerprint
	if v := r.snapshot()[name]; v != nil && v.loading && !v.reading && override.Config == "" {
		if fingerprint, err := found.fingerprint(ctx, name); err == nil { // Or the load will report it.
			now = &fingerprint
		}
	}
	return r.await(ctx, name, func(o *owner, e *entry) *wish {
		if now != nil {
			o.restart(e, found, *now)
		}
		return o.ask(e, wish{cause: requested, found: found, override: override, retry: true, nested: nested})
	})
}

func (r *Repository) checkControl() error {
	if !r.options.Explicit {
		return backend.Errorf(backend.Unavailable, "explicit model load / unload is not allowed if polling is enabled "+
			"or the control mode is none; it needs --model-control-mode=explicit")
	}
	return nil
}

// await has the owner make a wish, if one is needed, and waits for its outcome. If the caller is a
// model that is itself loading, the wait is an edge of the graph.
func (r *Repository) await(ctx context.Context, name string, ask func(*owner, *entry) *wish) error {
	by := loaderOf(ctx)
	var w *wish
	var waiter *load
	err := loadError(backend.Unavailable, name, errStopping)
	r.change(func(o *owner) {
		if o.stopping {
			return
		}
		if err = nil; by != nil && o.entries[by.name].load != nil && o.entries[by.name].load.generation == by.generation {
			if err = o.checkEdges(by.name, name); err != nil {
				err = loadError(backend.InvalidArgument, name, err)
				return
			}
			waiter = o.entries[by.name].load
			waiter.waits = append(waiter.waits, name)
		}
		w = ask(o, o.entry(name))
	})
	if waiter != nil {
		defer r.change(func(*owner) {
			at := slices.Index(waiter.waits, name)
			waiter.waits = slices.Delete(waiter.waits, at, at+1)
		})
	}
	if w == nil {
		return err
	}
	return w.wait(ctx, name)
}

func (w *wish) wait(ctx context.Context, name string) error {
	select {
	case <-w.done:
		return w.err
	case <-ctx.Done():
		return backend.Errorf(backend.CodeOf(ctx.Err()), "model '%s' is still loading: %w", name, ctx.Err())
	}
}

// awaitRechecks waits until the ensembles that use a model have been checked against it.
func (r *Repository) awaitRechecks(ctx context.Context, name string) {
	for ctx.Err() == nil {
		var recheck *wish
		r.change(func(o *owner) {
			for _, e := range o.entries {
				if len(e.wishes) > 0 && e.wishes[0].recheck && o.path(e.name, name) != nil {
					recheck = e.wishes[0]
				}
			}
		})
		if recheck == nil {
			return
		}
		_ = recheck.wait(ctx, name) // The index tells of an ensemble that no longer fits.
	}
}

// Unload stops serving a model, ends its load if one is in progress, and returns while its
// requests drain. With dependents, it does the same for the models that were loaded only for its
// sake. It needs Options.Explicit.
func (r *Repository) Unload(name string, dependents bool) error {
	if err := r.checkControl(); err != nil {
		return err
	}
	r.change(func(o *owner) {
		if e := o.entries[name]; e != nil { // Otherwise, as in Triton, what was asked for holds.
			o.withdraw(e, dependents)
		}
	})
	return nil
}

// unloadIdle unloads the models that were loaded on demand and have not been used for a while.
func (r *Repository) unloadIdle() {
	active := func(m *Model) bool {
		return m.inUse() || time.Since(time.Unix(0, m.lastUsed.Load())) < r.options.IdleTime
	}
	r.change(func(o *owner) {
		for _, e := range o.entries {
			if e.serves() && len(e.wishes) == 0 && !slices.ContainsFunc(e.models(ready), active) && o.dispensable(e) {
				o.withdraw(e, false)
			}
		}
	})
}

func (m *Model) inUse() bool { return m.borrowers.Load() > 0 || m.openSequences() != nil }
