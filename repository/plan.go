package repository

import (
	"cmp"
	"errors"
	"slices"

	"github.com/nerite-server/nerite/backend"
)

// An action is one step from what is the case towards what is wanted.
type action struct {
	verb  verb
	entry *entry
	err   error // Why the load fails.
}

type verb string

const (
	doRead    verb = "read"    // Begin a load by reading the folder.
	doOpen    verb = "open"    // Open the versions whose files have changed.
	doSwap    verb = "swap"    // Serve them, and drain the versions that they replace.
	doFail    verb = "fail"    // End the load, and leave what is served.
	doCancel  verb = "cancel"  // Abandon a load that nobody wishes for any more.
	doDrain   verb = "drain"   // Stop serving the model.
	doRecheck verb = "recheck" // Check an ensemble against steps that were replaced.

	doAwaitRoom verb = "await" // Keep looking whether a load fits in memory.
	doEvict     verb = "evict" // Give up an idle model, for the sake of memory.
)

// slots bounds how many loads may be opening at once.
type slots struct {
	count int
	// shareSlow gives the slot of a slow load to another, so that stuck models cannot take them all.
	shareSlow bool
}

// plan returns what to do next, with at most one action for a model. It is pure: it changes
// nothing, and uses no lock, clock, disk or log.
func plan(t *table, limit slots) (actions []action) {
	var queue []*entry
	free := limit.count
	for _, e := range t.entries {
		if l := e.load; l != nil && l.phase == opening && (!l.slow || !limit.shareSlow) {
			free--
		}
		switch verb, err := t.next(e); {
		case verb == doOpen:
			queue = append(queue, e)
		case verb != "":
			actions = append(actions, action{verb, e, err})
		}
	}
	slices.SortFunc(queue, func(a, b *entry) int { return cmp.Compare(a.load.generation, b.load.generation) })
	queue, forRoom := t.planRoom(queue)
	actions = append(actions, forRoom...)
	for _, e := range queue {
		if !e.wishes[0].nested {
			if free--; free < 0 {
				continue
			}
		}
		actions = append(actions, action{verb: doOpen, entry: e})
	}
	slices.SortFunc(actions, func(a, b action) int { return cmp.Compare(a.entry.name, b.entry.name) })
	return actions
}

// next decides for one model, as if there were room and a free slot.
func (t *table) next(e *entry) (verb, error) {
	switch l := e.load; {
	case l != nil && (len(e.wishes) == 0 || e.wishes[0].generation != l.generation):
		return doCancel, nil
	case e.cause == unwanted && e.serves():
		return doDrain, nil
	case l == nil && len(e.wishes) > 0:
		return doRead, nil
	case l == nil && t.stepsChanged(e) && !t.stopping:
		return doRecheck, nil
	case l == nil:
	case l.err != nil:
		return doFail, l.err
	case l.phase == opened:
		return doSwap, nil
	case l.phase == waiting:
		return t.afterSteps(l)
	}
	return "", nil
}

// afterSteps opens a model once all of its steps are served.
func (t *table) afterSteps(l *load) (verb, error) {
	var errs []error
	for _, step := range l.steps {
		if !step.ended {
			return "", nil
		}
		errs = append(errs, step.err)
	}
	if err := errors.Join(errs...); err != nil {
		return doFail, err
	}
	for _, name := range l.files.steps() {
		if step := t.entries[name]; !step.serves() || step.cause == unwanted {
			return doFail, loadError(backend.Unavailable, name, errUnloaded)
		}
	}
	return doOpen, nil
}

// stepsChanged reports whether a served ensemble was checked against steps that have been replaced
// since. There is nothing to check while one is missing.
func (t *table) stepsChanged(e *entry) (changed bool) {
	for _, name := range e.files.steps() {
		step := t.entries[name]
		if !step.serves() {
			return false
		}
		changed = changed || step.swappedAt > e.checkedAt
	}
	return changed
}
