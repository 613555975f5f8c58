// Package repository decides which models are served: it reads their folders, loads, swaps and
// drains them, and is the one way by which a request reaches a model. A program can use it without
// the server, to run models in its own process.
//
// Flags, polling, Load, Unload, demand and idleness write what is wanted into a table, and the
// results of loads and drains write what is the case. One goroutine owns that table. After each
// change it asks plan for the next actions, starts them, and publishes a snapshot from which
// requests borrow their models.
package repository

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/batcher"
	"github.com/nerite-server/nerite/repository/internal/folder"
)

// Options configures a Repository. Every field but the first two has a useful zero value.
type Options struct {
	Sources []Source
	// Backends are the only ones that the repository knows.
	Backends []backend.Backend
	Log      *zap.Logger
	// Metrics gets the statistics of the models, and the metrics that they declare themselves.
	Metrics prometheus.Registerer

	// Explicit loads only the models in Startup ("*" for all), and allows Load and Unload.
	Explicit bool
	Startup  []string
	// OnDemand loads only the models in Startup, and any other at its first request.
	OnDemand bool
	// IdleTime, if set, unloads a model that was loaded on demand after so long without a request.
	IdleTime time.Duration
	// ModelMemory, if set, bounds the bytes of all models. To make room, those that were loaded on
	// demand and are idle are unloaded, the least recently used first.
	ModelMemory int64
	// PollInterval, if set, follows changes in the sources.
	PollInterval time.Duration
	// LoadTime, if set, fails a load that takes longer.
	LoadTime time.Duration
	// DrainTime bounds the wait for the requests of a model that is unloaded or replaced. The default is 30 seconds.
	DrainTime time.Duration
	// ConfigName prefers configs/NAME.pbtxt to config.pbtxt.
	ConfigName string
	// Strict takes configs as they are written, without completing them.
	Strict bool
	// Device is "cpu", "cuda", or anything else for a GPU where there is one.
	Device string
	// Parallel bounds how many models load at once. The default is twice the cores and at least 8,
	// not counting the loads that are slow.
	Parallel int
	// Retries repeats a load that failed.
	Retries int

	// Limits bounds the queue of each model, and SharedLimits those of all together.
	Limits       batcher.Limits
	SharedLimits *batcher.SharedLimits
	// Admission refuses at once a request that cannot be answered before its deadline.
	Admission bool
}

func (o *Options) rules() folder.Rules {
	return folder.Rules{Backends: o.Backends, ConfigName: o.ConfigName, Strict: o.Strict}
}

// A Repository is safe for concurrent use.
type Repository struct {
	options Options
	log     *zap.Logger
	slots   slots

	changes    chan change
	current    atomic.Pointer[snapshot]
	background sync.WaitGroup // Loads, drains and the watchers.
	waits      waitGraph

	started         atomic.Bool
	refuseSequences atomic.Bool
	// Close ends these in turn: the watchers, the wait for requests, and the owner.
	alive, patient, closed context.Context
	kill, close            context.CancelFunc
	giveUp                 context.CancelCauseFunc
}

// New returns a Repository that serves nothing until Start, and that must be closed.
func New(options Options) (*Repository, error) {
	options.Log = cmp.Or(options.Log, zap.NewNop())
	options.DrainTime = cmp.Or(options.DrainTime, 30*time.Second)
	if options.Metrics == nil {
		options.Metrics = prometheus.NewRegistry()
	}
	r := &Repository{options: options, log: options.Log, changes: make(chan change), slots: slots{count: options.Parallel}}
	if options.Parallel <= 0 {
		r.slots = slots{count: max(8, 2*runtime.GOMAXPROCS(0)), shareSlow: true}
	}
	r.current.Store(&snapshot{})
	if err := options.Metrics.Register(collector{r}); err != nil {
		return nil, err
	}
	r.alive, r.kill = context.WithCancel(context.Background())
	r.patient, r.giveUp = context.WithCancelCause(context.Background())
	r.closed, r.close = context.WithCancel(context.Background())
	go r.own()
	return r, nil
}

// ErrModelsFailed is wrapped by the error of a Start after which the other models are served.
var ErrModelsFailed = errors.New("failed to load all models")

// Start begins to watch for changes, and returns when the first models have been tried.
func (r *Repository) Start(ctx context.Context) error {
	found, err := r.list(ctx)
	if err != nil {
		return err
	}
	names := r.options.Startup
	if !r.selective() || slices.Contains(names, "*") {
		names = slices.Sorted(maps.Keys(found))
	}
	var wishes []*wish
	r.change(func(o *owner) {
		if o.stopping {
			return
		}
		for _, name := range names {
			e := o.entry(name)
			e.cause = requested
			wishes = append(wishes, o.ask(e, wish{cause: requested, found: found, retry: true}))
		}
		if r.options.PollInterval > 0 {
			o.spawn(func() { r.every(r.options.PollInterval, r.newPoller(found).poll) })
		}
		if r.options.IdleTime > 0 {
			o.spawn(func() { r.every(r.options.IdleTime/4, r.unloadIdle) })
		}
	})
	errs := make([]error, len(wishes))
	for i, w := range wishes {
		errs[i] = w.wait(ctx, names[i])
	}
	r.started.Store(true)
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("%w:\n%w", ErrModelsFailed, err)
	}
	return nil
}

// selective reports whether only the models that somebody asks for are loaded.
func (r *Repository) selective() bool { return r.options.Explicit || r.options.OnDemand }

func (r *Repository) every(interval time.Duration, do func()) {
	for r.sleep(interval) {
		do()
	}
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

// EndSequences refuses new sequences and waits for those under way.
func (r *Repository) EndSequences(ctx context.Context) {
	r.refuseSequences.Store(true)
	for _, m := range r.snapshot().models(true) {
		select {
		case <-m.batcher.SequencesEnded():
		case <-ctx.Done():
		}
	}
}

// Close ends the loads in progress, waits for the requests in flight until the context ends, and
// finalizes every model. It returns an error if it had to cut anything short.
func (r *Repository) Close(ctx context.Context) (err error) {
	defer r.close()
	r.kill()
	r.change(func(o *owner) {
		o.stopping = true
		for _, e := range o.entries {
			o.endWishes(e, errStopping)
		}
	})
	// A request that is running may still call any other model, so none is taken away before all are idle.
	for slices.ContainsFunc(r.snapshot().models(true), func(m *Model) bool { return m.borrowers.Load() > 0 }) {
		if ctx.Err() != nil {
			err = errors.New("requests were still running when the time to exit ran out")
			break
		}
		time.Sleep(5 * time.Millisecond)
	}
	r.giveUp(backend.Errorf(backend.Unavailable, "%w, and the request did not end in time", errStopping))
	r.change(func(o *owner) {
		for _, e := range o.entries {
			o.withdraw(e, false)
		}
	})
	finished := make(chan struct{})
	go func() {
		r.background.Wait()
		close(finished)
	}()
	select {
	case <-finished:
	case <-time.After(finalizeTime + 2*batchGrace):
		err = errors.Join(err, errors.New("a model did not stop loading or finalizing when it was told to"))
	}
	return err
}
