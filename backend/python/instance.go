package python

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/nerite-server/nerite/backend"
)

const (
	minBackoff = 100 * time.Millisecond
	maxBackoff = 10 * time.Second
	// A worker that has lived this long is restarted as if it were the first to die.
	stableUptime = 30 * time.Second
	probeLimit   = 5 * time.Second
)

// An instance keeps one initialized worker running.
type instance struct {
	model *model
	spec  backend.InstanceSpec
	log   *zap.Logger
	// stopSupervisor ends the goroutine that restarts the worker, which then closes supervisorDone.
	stopSupervisor context.CancelFunc
	supervisorDone chan struct{}

	health sync.Mutex // Orders the calls of SetHealth.

	mu       sync.Mutex // Guards the fields below.
	worker   *worker
	down     error // Why the worker is not serving.
	hasProbe bool  // The model has an is_ready method.
	probing  *probe
}

// A probe is one call of is_ready, shared by all who ask meanwhile.
type probe struct {
	done chan struct{}
	err  error
}

func newInstance(ctx context.Context, m *model, spec backend.InstanceSpec) (*instance, error) {
	i := &instance{model: m, spec: spec, log: m.spec.Log.With(zap.String("instance", spec.Name)), supervisorDone: make(chan struct{})}
	w, err := i.start(ctx)
	if err != nil {
		return nil, err
	}
	ctx, i.stopSupervisor = context.WithCancel(context.Background())
	go i.supervise(ctx, w)
	return i, nil
}

// start initializes a worker and puts it into service.
func (i *instance) start(ctx context.Context) (*worker, error) {
	w, err := i.model.takeWorker(ctx)
	if err != nil {
		return nil, err
	}
	exited := make(chan error, 1)
	w.owner.Store(&owner{host: i.spec.Host, log: i.log, onExit: func(err error) {
		exited <- err
		i.markDown(w, err)
	}})
	var hasProbe bool
	if err := w.call(ctx, w.work, "initialize", i.model.initializeArgument(i.spec), &hasProbe); err != nil {
		w.stop()
		return nil, err
	}

	i.health.Lock()
	if len(exited) > 0 {
		i.health.Unlock()
		w.stop()
		return nil, <-exited
	}
	defer i.health.Unlock()
	i.mu.Lock()
	wasDown := i.down != nil
	i.worker, i.down, i.hasProbe = w, nil, hasProbe
	i.mu.Unlock()
	if wasDown {
		i.spec.SetHealth(nil)
	}
	return w, nil
}

// markDown takes the instance out of service, if w is the worker that serves it.
func (i *instance) markDown(w *worker, cause error) {
	i.health.Lock()
	defer i.health.Unlock()
	down := backend.Errorf(backend.Unavailable, "%w, and is being restarted", cause)
	i.mu.Lock()
	serving := i.worker == w && i.down == nil
	if serving {
		i.down = down
	}
	i.mu.Unlock()
	if serving {
		i.log.Error(down.Error())
		i.spec.SetHealth(down)
	}
}

func nextBackoff(previous, lived time.Duration) time.Duration {
	if lived >= stableUptime {
		return minBackoff
	}
	return min(max(2*previous, minBackoff), maxBackoff)
}

func (i *instance) supervise(ctx context.Context, w *worker) {
	defer close(i.supervisorDone)
	var backoff time.Duration
	for {
		var lived time.Duration
		if w != nil {
			started := time.Now()
			select {
			case <-w.gone:
			case <-ctx.Done():
				return
			}
			lived = time.Since(started)
		}
		backoff = nextBackoff(backoff, lived)
		select {
		case <-time.After(backoff):
		case <-ctx.Done():
			return
		}
		i.model.restarts.Inc()
		var err error
		if w, err = i.start(ctx); err == nil {
			i.log.Info("the Python worker has restarted")
		} else if ctx.Err() == nil {
			i.log.Error("restarting the Python worker failed: " + err.Error())
		}
	}
}

func (i *instance) currentWorker() *worker {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.worker
}

func (i *instance) Execute(batch []*backend.Request) { i.currentWorker().execute(batch) }

func (i *instance) Ready(ctx context.Context) error {
	i.mu.Lock()
	if i.down != nil || !i.hasProbe {
		defer i.mu.Unlock()
		return i.down
	}
	if i.probing == nil {
		i.probing = &probe{done: make(chan struct{})}
		go i.runProbe(i.worker, i.probing) // It returns when the worker answers or ends.
	}
	p := i.probing
	i.mu.Unlock()
	var late <-chan time.Time
	if !i.model.debug {
		late = time.After(probeLimit)
	}
	select {
	case <-p.done:
		return p.err
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-late:
		return backend.Errorf(backend.Unavailable, "is_ready did not return within %v", probeLimit)
	}
}

func (i *instance) runProbe(w *worker, p *probe) {
	defer close(p.done)
	var ready bool
	if err := w.call(context.Background(), w.control, "ready", nil, &ready); err != nil {
		i.log.Warn("is_ready failed: " + err.Error())
		p.err = backend.Errorf(backend.Unavailable, "is_ready failed: %w", err)
	} else if !ready {
		p.err = backend.Errorf(backend.Unavailable, "the model says that it is not ready")
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	i.probing = nil
}

func (i *instance) Finalize(ctx context.Context) error {
	i.stopSupervisor()
	<-i.supervisorDone
	i.mu.Lock()
	w, serving := i.worker, i.down == nil
	i.down = backend.Errorf(backend.Unavailable, "the model is unloaded")
	i.mu.Unlock()
	if !serving {
		w.stop()
		return nil
	}
	return w.finalize(ctx)
}
