package repository

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"go.uber.org/zap"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/diagnostic"
	"github.com/nerite-server/nerite/repository/internal/folder"
)

// A pass loads some models and whatever they depend on, each at most once.
type pass struct {
	*Repository
	found listing
	// nested is set for a model that loads another, perhaps while it holds the last load slot.
	nested bool

	done sync.Map // From a name to a func() error.
}

func (r *Repository) newPass(found listing) *pass { return &pass{Repository: r, found: found} }

// Load loads a model, or reloads what has changed of it. If that fails, what was served stays.
func (r *Repository) Load(ctx context.Context, name string, override backend.Override) error {
	return r.load(ctx, name, override, false)
}

func (r *Repository) load(ctx context.Context, name string, override backend.Override, nested bool) error {
	if err := cmp.Or(r.checkControl(), folder.CheckName(name)); err != nil {
		return err
	}
	found, err := r.list(ctx)
	if err != nil {
		return err
	}
	p := r.newPass(found)
	p.nested = nested
	// A client that stops waiting does not stop the load.
	return p.load(context.WithoutCancel(ctx), name, override, requested, nil)
}

func (r *Repository) checkControl() error {
	if !r.options.Explicit {
		return backend.Errorf(backend.Unavailable, "explicit model load / unload is not allowed "+
			"unless the server runs with --model-control-mode=explicit")
	}
	return nil
}

// loadAll loads models side by side. The chain is the models that led to them.
func (p *pass) loadAll(ctx context.Context, names []string, why cause, chain []string) error {
	errs := make([]error, len(names))
	var all sync.WaitGroup
	for i, name := range names {
		all.Go(func() { errs[i] = p.load(ctx, name, backend.Override{}, why, chain) })
	}
	all.Wait()
	return errors.Join(errs...)
}

func (p *pass) load(ctx context.Context, name string, override backend.Override, why cause, chain []string) error {
	if slices.Contains(chain, name) {
		return backend.Errorf(backend.InvalidArgument, "circular dependency: %s", strings.Join(append(slices.Clip(chain), name), " needs "))
	}
	if !p.enter() {
		return backend.Errorf(backend.Unavailable, "failed to load '%s': the server is stopping", name)
	}
	defer p.background.Done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.alive, cancel)()

	if why == needed && p.overridden(name) {
		return nil
	}
	files, err := p.files(ctx, name, override)
	defer files.release()
	if err != nil && len(p.found[name]) == 0 && (why != requested || p.started.Load()) {
		return fmt.Errorf("failed to load '%s': %w", name, err)
	}
	var plan *folder.Contents
	if err == nil {
		plan = folder.Read(name, files.dir, override.Config, p.options.rules())
		err = diagnostic.Refusal(plan.Problems)
	}
	// Dependencies load before the name is locked, so that two loads never wait for each other.
	if err == nil {
		err = p.loadAll(ctx, plan.Steps(), needed, append(slices.Clip(chain), name))
	}
	once, _ := p.done.LoadOrStore(name, sync.OnceValue(func() error { return p.apply(ctx, name, plan, files, err) }))
	result := once.(func() error)()

	e := p.entry(name)
	p.mu.Lock()
	defer p.mu.Unlock()
	// Readiness answers for every model that should serve, but not for a request that was refused.
	if result == nil || !p.started.Load() || !p.selective() {
		e.cause = max(e.cause, why)
	}
	return result
}

// overridden reports whether a model is served from an override, which its folder must not undo.
func (r *Repository) overridden(name string) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	e := r.entries[name]
	return e != nil && e.override && len(e.served) > 0
}

// apply brings the served versions in line with the plan, unless there is an error already.
func (p *pass) apply(ctx context.Context, name string, plan *folder.Contents, files *files, err error) error {
	e := p.entry(name)
	select {
	case e.busy <- struct{}{}:
		defer func() { <-e.busy }()
	case <-ctx.Done():
		return fmt.Errorf("failed to load '%s': %w", name, ctx.Err())
	}
	var models []*Model
	if err == nil {
		models, err = p.openVersions(ctx, e, plan, files)
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil && p.alive.Err() != nil {
		err = errors.New("the server is stopping")
		for _, m := range models {
			if !slices.Contains(e.served, m) {
				p.background.Go(m.close)
			}
		}
	}
	e.loading, e.failure = nil, err
	if files != nil {
		e.print, e.needs = files.print, plan.Steps()
	}
	if err == nil {
		e.override = files.overridden
		p.swap(e, models)
		return nil
	}
	if len(e.served) == 0 && plan != nil && len(plan.Versions) > 0 {
		clear(e.gone)
		for _, version := range plan.Versions {
			e.gone[version] = err.Error()
		}
	}
	p.log.Error("failed to load a model", zap.String("model", name), zap.Bool("still_serving", len(e.served) > 0), zap.Error(err))
	return backend.Errorf(backend.InvalidArgument, "failed to load '%s': %w", name, err)
}

// openVersions returns all of the plan's versions, ready to serve, or none.
func (p *pass) openVersions(ctx context.Context, e *entry, plan *folder.Contents, files *files) ([]*Model, error) {
	models := make([]*Model, len(plan.Versions))
	before := map[int64]*Model{}
	p.mu.Lock()
	for _, m := range e.served {
		before[m.Version] = m
	}
	for i, version := range plan.Versions {
		// An ensemble is cheap, and has to be checked again against steps that may have changed.
		if old := before[version]; old != nil && files.print.Keeps(old.files.print, version) &&
			(!plan.IsMLServer() || files.print.Equal(old.files.print)) &&
			old.batcher.Health() == nil && len(plan.Steps()) == 0 {
			models[i] = old
		} else {
			e.loading = append(e.loading, version)
		}
	}
	changed := len(e.loading) > 0
	p.mu.Unlock()
	if !changed {
		return models, nil
	}
	if !p.nested {
		p.loadSlots <- struct{}{}
		defer func() { <-p.loadSlots }()
	}
	warn(p.log.With(zap.String("model", plan.Name)), plan.Problems)

	errs := make([]error, len(models))
	fresh := map[int]bool{}
	var all sync.WaitGroup
	for i, version := range plan.Versions {
		if models[i] != nil {
			continue
		}
		fresh[i] = true
		all.Go(func() {
			for try := 0; try == 0 || errs[i] != nil && try <= p.options.Retries && ctx.Err() == nil; try++ {
				models[i], errs[i] = p.open(ctx, plan, version, files, before[version])
			}
			if errs[i] != nil && len(models) > 1 {
				errs[i] = fmt.Errorf("version %d: %w", version, errs[i])
			}
		})
	}
	all.Wait()
	if err := errors.Join(errs...); err != nil {
		for i := range fresh {
			if models[i] != nil {
				models[i].close()
			}
		}
		return nil, err
	}
	return models, nil
}

func warn(log *zap.Logger, problems []diagnostic.Problem) {
	for _, problem := range problems {
		if problem.Severity == diagnostic.Warning {
			log.Warn(problem.Error())
		}
	}
}
