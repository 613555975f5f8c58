package repository

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/diagnostic"
	"github.com/nerite-server/nerite/repository/internal/folder"
)

// slowLoad is how long a load may open before the log mentions it and it may lose its slot.
const slowLoad = 10 * time.Second

// A result is what one phase of a load has made.
type result struct {
	files  *files
	models []*Model
	err    error
}

func (r result) discard() {
	for _, m := range r.models {
		m.close(context.Background())
	}
	r.files.release()
}

// run does the work of one phase on a goroutine of its own, and then has the owner accept the
// result. If the load was cancelled or has run out of time by then, the result is discarded. The
// load fails on time even where the work ignores its context.
func (o *owner) run(e *entry, work func(context.Context) result, accept func(*owner, result)) {
	r, l := o.repository, e.load
	ctx, cancel, start := l.ctx, func() {}, time.Now()
	if limit := r.options.LoadTime; limit > 0 {
		ctx, cancel = context.WithTimeoutCause(ctx, limit-l.took,
			fmt.Errorf("the load did not finish within --model-load-timeout-secs=%v", limit.Seconds()))
	}
	report := func(edit func(*owner)) (current bool) {
		r.change(func(o *owner) {
			if current = e.load == l; current {
				edit(o)
			}
		})
		return current
	}
	expire := func() { report(func(*owner) { l.err = context.Cause(ctx) }) }
	o.spawn(func() {
		defer cancel()
		defer context.AfterFunc(ctx, expire)()
		made := work(ctx)
		if ctx.Err() != nil {
			expire()
		} else if report(func(o *owner) { l.took += time.Since(start); accept(o, made) }) {
			return
		}
		made.discard()
	})
}

// read begins a load.
func (o *owner) read(e *entry) {
	r, w, name := o.repository, *e.wishes[0], e.name
	l := &load{generation: w.generation}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	if e.load = l; w.recheck {
		l.files, l.phase = e.files.hold(), waiting
		e.expect(l.files.Versions)
		return
	}
	o.run(e, func(ctx context.Context) result {
		for _, m := range r.snapshot().models(false) {
			m.measure() // They may have grown, and this load may need their room.
		}
		files, err := r.readFiles(ctx, w.found, name, w.override)
		return result{files: files, err: err}
	}, func(o *owner, made result) { o.acceptFiles(e, made) })
}

func (a *actual) expect(numbers []int64) {
	for _, number := range numbers {
		a.versions = append(a.versions, version{number: number, state: loading})
	}
}

// acceptFiles asks for the steps that the files name, unless the load fails here.
func (o *owner) acceptFiles(e *entry, made result) {
	l, w, f := e.load, e.wishes[0], made.files
	if l.err = made.err; l.err != nil {
		e.tried, e.triedSteps = folder.Fingerprint{}, false
		return
	}
	steps := f.steps()
	if e.failure != nil && !w.retry && len(steps) == 0 && f.fingerprint.Equal(e.tried) {
		l.err = e.failure // So that requests do not try a broken model over and over.
	}
	if !f.fingerprint.Equal(e.measuredFiles) {
		e.measured = 0
	}
	e.tried, e.triedSteps, l.size = f.fingerprint, len(steps) > 0, max(e.measured, f.fingerprint.Bytes(f.Versions...))
	e.expect(f.Versions)
	if l.err = cmp.Or(l.err, diagnostic.Refusal(f.Problems), o.checkEdges(e.name, steps...)); l.err != nil {
		o.spawn(f.release)
		return
	}
	l.files, l.phase = f, waiting
	for _, name := range steps {
		switch step := o.entries[name]; {
		case step != nil && step.overridden():
			if !step.serves() {
				l.steps = append(l.steps, step.lastWish())
			}
		case len(w.found[name]) == 0:
			l.steps = append(l.steps, &wish{ended: true, err: loadError(backend.NotFound, name, errNoFolder(name))})
		default:
			l.steps = append(l.steps, o.ask(o.entry(name), wish{cause: needed, found: w.found, retry: w.retry, nested: w.nested}))
		}
	}
}

// open starts the versions that are not served as the files describe them. All of them load, or none.
func (o *owner) open(e *entry) {
	r, l := o.repository, e.load
	replaced := map[int64]*Model{}
	for _, m := range e.models(ready) {
		replaced[m.Version] = m
	}
	fits := e.misfit == nil && !o.stepsChanged(e) && !e.wishes[0].recheck
	numbers := slices.DeleteFunc(slices.Clone(l.files.Versions), func(number int64) bool {
		old := replaced[number]
		return old != nil && fits && l.files.keeps(old.files, number) && old.batcher.Health() == nil
	})
	if l.phase, l.openedAt = opening, o.clock; len(numbers) == 0 {
		l.phase = opened
		return
	}
	files, by := l.files.hold(), &loader{name: e.name, generation: l.generation}
	if len(files.steps()) > 0 {
		by.models = o.snapshot()
	}
	o.run(e, func(ctx context.Context) result {
		defer files.release()
		defer time.AfterFunc(slowLoad, func() { r.change(func(o *owner) { o.noteSlow(e, l) }) }).Stop()
		return r.openVersions(ctx, by, files, numbers, replaced)
	}, func(o *owner, made result) {
		if l.phase, l.models, l.err = opened, made.models, made.err; l.err == nil {
			o.acceptSize(e)
		}
	})
}

func (o *owner) noteSlow(e *entry, l *load) {
	if l.slow = true; e.load == l {
		o.repository.log.Info("still loading; --model-load-timeout-secs bounds a load", zap.String("model", e.name))
	}
}

func (r *Repository) openVersions(ctx context.Context, by *loader, files *files, numbers []int64, replaced map[int64]*Model) result {
	warn(r.log.With(zap.String("model", files.Name)), files.Problems)
	models, errs := make([]*Model, len(numbers)), make([]error, len(numbers))
	var all sync.WaitGroup
	for i, number := range numbers {
		all.Go(func() {
			for try := 0; try == 0 || errs[i] != nil && try <= r.options.Retries && ctx.Err() == nil; try++ {
				models[i], errs[i] = r.open(ctx, by, files, number, replaced[number])
			}
			if errs[i] != nil && len(files.Versions) > 1 {
				errs[i] = fmt.Errorf("version %d: %w", number, errs[i])
			}
		})
	}
	all.Wait()
	made := result{models: slices.DeleteFunc(models, func(m *Model) bool { return m == nil })}
	if err := errors.Join(errs...); err != nil {
		made.discard()
		return result{err: err}
	}
	return made
}

func warn(log *zap.Logger, problems []diagnostic.Problem) {
	for _, problem := range problems {
		if problem.Severity == diagnostic.Warning {
			log.Warn(problem.Error())
		}
	}
}
