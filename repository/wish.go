package repository

import (
	"errors"
	"slices"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/repository/internal/folder"
)

// These end a wish that was not fulfilled and has not failed.
var (
	errUnloaded = errors.New("it was unloaded meanwhile")
	errStopping = errors.New("the server is stopping")
)

func (w *wish) overrides() bool { return w.override.Config != "" || len(w.override.Files) > 0 }

// ask adds a wish, or returns the last one if that will do as well. So a burst of requests makes one load.
func (t *table) ask(e *entry, w wish) *wish {
	if last := e.lastWish(); last != nil && !last.recheck {
		// Whoever names a model expects its files as they are now, which a load under way may have missed.
		named := w.cause == requested && w.retry
		begun := e.load != nil && e.load.generation == last.generation
		if !named || !begun && !last.overrides() && !w.overrides() {
			last.cause, last.retry, last.found = max(last.cause, w.cause), last.retry || w.retry, w.found
			if w.nested {
				t.nest(e)
			}
			return last
		}
	}
	w.generation, w.done = t.tick(), make(chan struct{})
	if e.wishes = append(e.wishes, &w); w.nested {
		t.nest(e)
	}
	return &w
}

// nest lets a model's loads, and those of its steps, run without a slot.
func (t *table) nest(e *entry) {
	for _, w := range e.wishes {
		w.nested = true
	}
	if e.load != nil {
		for _, step := range e.load.files.steps() {
			t.nest(t.entry(step))
		}
	}
}

func (w *wanted) lastWish() *wish {
	if len(w.wishes) == 0 {
		return nil
	}
	return w.wishes[len(w.wishes)-1]
}

// restart has the load in progress start again if the files are no longer those that it read. That
// is how an edit gets past a load that hangs.
func (t *table) restart(e *entry, found listing, now folder.Fingerprint) {
	if l := e.load; l != nil && l.files != nil && !e.overridden() && !e.wishes[0].recheck && !l.files.fingerprint.Equal(now) {
		e.wishes[0].generation, e.wishes[0].found = t.tick(), found
	}
}

// overridden reports whether a model is, or is about to be, served from an override, which its folder must not undo.
func (e *entry) overridden() bool {
	return e.serves() && e.files.overridden || slices.ContainsFunc(e.wishes, (*wish).overrides)
}

// watched reports whether changes in a model's folder are of interest even where models are loaded selectively.
func (e *entry) watched() bool {
	return !e.overridden() && (e.cause != unwanted || e.failure != nil || len(e.wishes) > 0)
}

// dispensable reports whether nobody has asked for a model by name, and no ensemble needs it.
func (t *table) dispensable(e *entry) bool {
	if e.cause == requested || slices.ContainsFunc(e.wishes, func(w *wish) bool { return w.cause == requested }) {
		return false
	}
	for _, other := range t.entries {
		if (other.cause != unwanted || len(other.wishes) > 0) && slices.Contains(other.steps(), e.name) {
			return false
		}
	}
	return true
}

// withdraw ends a model's wishes and marks it as unwanted. With dependents, it does the same for
// the steps that were loaded only for its sake.
func (o *owner) withdraw(e *entry, dependents bool) {
	o.endWishes(e, errUnloaded)
	e.cause, e.failure, e.misfit, e.tried = unwanted, nil, nil, folder.Fingerprint{}
	e.moveAll(failed, unloaded)
	for _, name := range e.steps() {
		if step := o.entries[name]; dependents && step != nil && o.dispensable(step) {
			o.withdraw(step, true)
		}
	}
}

func (o *owner) endWishes(e *entry, reason error) {
	for len(e.wishes) > 0 {
		o.endWish(e, loadError(backend.Unavailable, e.name, reason))
	}
}

// endWish ends the first wish.
func (o *owner) endWish(e *entry, err error) {
	w := e.wishes[0]
	e.wishes, w.ended, w.err = slices.Delete(e.wishes, 0, 1), true, err
	o.afterPublish(func() { close(w.done) })
}

func loadError(code backend.Code, name string, err error) error {
	return backend.Errorf(code, "failed to load '%s': %w", name, err)
}

// pollError is a loadError for a model whose folder or config cannot be read, in Triton's phrase.
func pollError(code backend.Code, name string, err error) error {
	return backend.Errorf(code, "failed to load '%s', failed to poll from model repository: %w", name, err)
}
