package repository

import (
	"errors"
	"fmt"
	"slices"

	"go.uber.org/zap"

	"github.com/nerite-server/nerite/backend"
)

// The owner is the one goroutine that holds the table. It never waits for a model, a source or the
// disk: it starts a goroutine for that, whose result comes back as a change.
type owner struct {
	table
	repository *Repository
	deferred   []func()
}

type change struct {
	edit func(*owner)
	done chan struct{}
}

// change runs a function on the owner's goroutine, and returns when the snapshot shows what
// followed from it. It runs nothing once the repository is closed.
func (r *Repository) change(edit func(*owner)) {
	c := change{edit, make(chan struct{})}
	select {
	case r.changes <- c:
		<-c.done
	case <-r.closed.Done():
	}
}

func (r *Repository) own() {
	o := &owner{table: table{entries: map[string]*entry{}, memoryLimit: r.options.ModelMemory}, repository: r}
	for {
		select {
		case c := <-r.changes:
			c.edit(o)
			o.reconcile()
			close(c.done)
		case <-r.closed.Done():
			return
		}
	}
}

// reconcile acts until the plan is empty, and publishes the outcome.
func (o *owner) reconcile() {
	for {
		o.readUsage()
		actions := plan(&o.table, o.repository.slots)
		if len(actions) == 0 {
			break
		}
		for _, a := range actions {
			o.act(a)
		}
	}
	o.repository.current.Store(o.snapshot())
	for _, do := range o.deferred {
		do()
	}
	o.deferred = nil
}

// afterPublish defers a function until requests can see the table as it is now.
func (o *owner) afterPublish(do func()) { o.deferred = append(o.deferred, do) }

// spawn starts work that Close waits for.
func (o *owner) spawn(work func()) { o.afterPublish(func() { o.repository.background.Go(work) }) }

func (o *owner) act(a action) {
	switch e := a.entry; a.verb {
	case doRead:
		o.read(e)
	case doOpen:
		o.open(e)
	case doSwap:
		o.swap(e)
	case doFail:
		o.fail(e, a.err)
	case doCancel:
		o.endLoad(e)
	case doDrain:
		o.serve(e, nil, nil)
	case doRecheck:
		o.ask(e, wish{recheck: true, nested: true})
	case doAwaitRoom:
		o.awaitRoom(e)
	case doEvict:
		o.repository.log.Info("making room within --max-model-memory", zap.String("model", e.name))
		o.withdraw(e, false)
	}
}

// swap serves the versions that a load has opened, beside those that it has kept.
func (o *owner) swap(e *entry) {
	l, w := e.load, e.wishes[0]
	o.serve(e, l.files.hold(), l.models)
	if len(l.models) > 0 {
		e.checkedAt, e.misfit = l.openedAt, nil
	}
	if !w.recheck {
		e.cause, e.failure = max(e.cause, w.cause), nil
	}
	l.models = nil
	e.moveAll(failed, unloaded)
	o.endLoad(e)
	o.endWish(e, nil)
}

// serve makes the new models ready, and drains every version that they replace or that the files
// do not ask for. Without files that is all of them.
func (o *owner) serve(e *entry, files *files, models []*Model) {
	for i := range e.versions {
		v := &e.versions[i]
		at := slices.IndexFunc(models, func(m *Model) bool { return m.Version == v.number })
		switch {
		case v.state == loading && at >= 0:
			v.move(ready)
			v.model = models[at]
			v.model.loader.Store(nil)
		case v.state == ready && (at >= 0 || files == nil || !slices.Contains(files.Versions, v.number)):
			v.move(draining)
			o.drain(e, v.model, files != nil)
		default:
			continue
		}
		e.swappedAt = o.tick()
	}
	if e.serves() {
		o.spawn(e.files.release)
	}
	e.files = files
}

func (o *owner) drain(e *entry, m *Model, replaced bool) {
	r := o.repository
	o.spawn(func() {
		r.drain(m, replaced)
		r.change(func(*owner) {
			e.versions[slices.IndexFunc(e.versions, func(v version) bool { return v.model == m })].move(unloaded)
			e.forget()
		})
	})
}

// fail ends a load and its wish. What was served stays.
func (o *owner) fail(e *entry, err error) {
	r, w := o.repository, e.wishes[0]
	refusal := loadError(backend.InvalidArgument, e.name, fmt.Errorf("load failed for model '%s': %w", e.name, err))
	if e.load.phase == reading && !errors.Is(err, e.failure) {
		refusal = pollError(backend.InvalidArgument, e.name, err)
	}
	switch {
	case w.recheck && errors.Is(err, errUnloaded): // It is checked when the step is back.
	case errors.Is(err, errNoRoom):
		r.log.Warn("failed to load a model", zap.String("model", e.name), zap.Error(err))
		o.endLoad(e)
		o.endWish(e, loadError(backend.Unavailable, e.name, err))
		return
	case w.recheck:
		e.checkedAt, e.misfit = max(e.checkedAt, e.load.openedAt), err
		r.log.Error("an ensemble no longer fits its steps", zap.String("model", e.name), zap.Error(err))
	default:
		if !errors.Is(err, e.failure) {
			r.log.Error("failed to load a model", zap.String("model", e.name), zap.Bool("still_serving", e.serves()), zap.Error(err))
		}
		e.failure, e.failedAt = err, o.clock
		// Readiness answers for every model that should serve, but not for a request that was refused.
		if !r.selective() {
			e.cause = max(e.cause, w.cause)
		}
	}
	if !e.serves() && slices.ContainsFunc(e.versions, func(v version) bool { return v.state == loading }) {
		e.versions = slices.DeleteFunc(e.versions, func(v version) bool { return v.state == failed || v.state == unloaded })
		e.moveAll(loading, failed)
	}
	o.endLoad(e)
	o.endWish(e, refusal)
}

// endLoad does not wait for the load's goroutine, which finalizes whatever it still produces.
func (o *owner) endLoad(e *entry) {
	l := e.load
	e.load = nil
	l.cancel()
	if e.serves() { // A version that was never served beside the others has no line in the index.
		e.versions = slices.DeleteFunc(e.versions, func(v version) bool { return v.state == loading })
	}
	e.moveAll(loading, unloaded)
	o.spawn(result{files: l.files, models: l.models}.discard)
}
