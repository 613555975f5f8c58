// Package repository decides which models are served: it reads their folders, loads, swaps and
// drains them, and is the one way by which a request reaches a model.
package repository

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"golang.org/x/sync/singleflight"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/batcher"
	"github.com/nerite-server/nerite/internal/tracing"
	"github.com/nerite-server/nerite/repository/internal/folder"
)

// Options configures a Repository. Only the first five fields are required.
type Options struct {
	Sources  []Source
	Backends []backend.Backend
	Log      *zap.Logger
	Metrics  prometheus.Registerer
	Tracer   *tracing.Tracer

	// Explicit loads only the models in Startup ("*" for all), and allows Load and Unload.
	Explicit bool
	Startup  []string
	// OnDemand loads only the models in Startup, and any other at its first request.
	OnDemand bool
	// IdleTime, if set, unloads a model that was loaded on demand after so long without a request.
	IdleTime time.Duration
	// PollInterval, if set, follows changes in the sources.
	PollInterval time.Duration
	// ConfigName prefers configs/NAME.pbtxt to config.pbtxt.
	ConfigName string
	// Strict takes configs as they are written, without completing them.
	Strict bool
	// Device is "cpu", "cuda", or anything else for a GPU where there is one.
	Device string
	// Parallel bounds how many models load at once, and Retries repeats a load that failed.
	Parallel, Retries int

	Limits    batcher.Limits
	Budget    *batcher.Budget
	Admission bool
}

func (o *Options) rules() folder.Rules {
	return folder.Rules{Backends: o.Backends, ConfigName: o.ConfigName, Strict: o.Strict}
}

// A Repository is safe for concurrent use.
type Repository struct {
	options    Options
	log        *zap.Logger
	loadSlots  chan struct{}
	demands    singleflight.Group
	waits      waitGraph
	started    atomic.Bool
	refuseNew  atomic.Bool     // New sequences, that is.
	alive      context.Context // Ends loading and polling.
	kill       context.CancelFunc
	patient    context.Context // Ends waiting for requests.
	giveUp     context.CancelFunc
	background sync.WaitGroup // Loads, drains and the watchers.

	mu      sync.RWMutex // Guards the map and the entries' fields. Never held across a model's code.
	entries map[string]*entry
}

// An entry is what is known under one model name.
type entry struct {
	name string
	busy chan struct{} // Holds a token while the name is being loaded or unloaded.

	served   []*Model // In rising order of version. Replaced, never changed.
	draining []*Model
	loading  []int64
	gone     map[int64]string // Why each of these versions is not served.
	failure  error            // Of the latest load.
	cause    cause
	print    folder.Fingerprint // Of the files that were last tried.
	needs    []string           // The models that those files depend on.
	override bool
}

// cause is why a model is loaded. A stronger one replaces a weaker.
type cause int

const (
	unwanted cause = iota
	demanded
	needed // By another model.
	requested
)

// New returns a Repository that serves nothing yet.
func New(options Options) (*Repository, error) {
	r := &Repository{
		options: options, log: options.Log, entries: map[string]*entry{},
		loadSlots: make(chan struct{}, max(options.Parallel, 1)),
	}
	r.alive, r.kill = context.WithCancel(context.Background())
	r.patient, r.giveUp = context.WithCancel(context.Background())
	return r, options.Metrics.Register(collector{r})
}

// ErrModelsFailed is wrapped by the error of a Start after which the other models are served.
var ErrModelsFailed = errors.New("failed to load all models")

// Start loads the first models, and begins to watch for changes.
func (r *Repository) Start(ctx context.Context) error {
	found, err := r.list(ctx)
	if err != nil {
		return err
	}
	names := r.options.Startup
	if !r.selective() || slices.Contains(names, "*") {
		names = slices.Sorted(maps.Keys(found))
	}
	err = r.newPass(found).loadAll(ctx, names, requested, nil)
	r.started.Store(true)
	if r.options.PollInterval > 0 {
		r.every(r.options.PollInterval, r.newPoller().poll)
	}
	if r.options.IdleTime > 0 {
		r.every(r.options.IdleTime/4, r.unloadIdle)
	}
	if err != nil {
		return fmt.Errorf("%w:\n%w", ErrModelsFailed, err)
	}
	return nil
}

// selective reports whether only the models that somebody asks for are loaded.
func (r *Repository) selective() bool { return r.options.Explicit || r.options.OnDemand }

func (r *Repository) every(interval time.Duration, do func()) {
	if !r.enter() {
		return
	}
	go func() {
		defer r.background.Done()
		for r.sleep(interval) {
			do()
		}
	}()
}

// sleep reports false if the repository was closed meanwhile.
func (r *Repository) sleep(duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-r.alive.Done():
		return false
	}
}

// enter adds to the work that Close waits for, unless it is too late.
func (r *Repository) enter() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.alive.Err() != nil {
		return false
	}
	r.background.Add(1)
	return true
}

func (r *Repository) entry(name string) *entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.entries[name] == nil {
		r.entries[name] = &entry{name: name, busy: make(chan struct{}, 1), gone: map[int64]string{}}
	}
	return r.entries[name]
}

// models returns every model that is served, and with draining also those on their way out.
func (r *Repository) models(draining bool) []*Model {
	r.mu.RLock()
	defer r.mu.RUnlock()
	var models []*Model
	for _, name := range slices.Sorted(maps.Keys(r.entries)) {
		if models = append(models, r.entries[name].served...); draining {
			models = append(models, r.entries[name].draining...)
		}
	}
	return models
}

// EndSequences refuses new sequences and waits for those under way.
func (r *Repository) EndSequences(ctx context.Context) {
	r.refuseNew.Store(true)
	for _, m := range r.models(true) {
		select {
		case <-m.batcher.SequencesEnded():
		case <-ctx.Done():
		}
	}
}

// Close waits for the requests in flight until the context ends, and finalizes every model.
func (r *Repository) Close(ctx context.Context) error {
	r.mu.Lock()
	r.kill()
	r.mu.Unlock()
	defer context.AfterFunc(ctx, r.giveUp)()
	// A request that is running may still call any other model, so none is taken away before all are idle.
	busy := func(m *Model) bool { return m.borrowers.Load() > 0 }
	for slices.ContainsFunc(r.models(true), busy) && ctx.Err() == nil {
		time.Sleep(5 * time.Millisecond)
	}
	var err error
	if slices.ContainsFunc(r.models(true), busy) {
		err = errors.New("requests were still running when the time to exit ran out")
	}
	r.giveUp()
	r.mu.Lock()
	for _, e := range r.entries {
		r.swap(e, nil)
	}
	r.mu.Unlock()
	r.background.Wait()
	return err
}
