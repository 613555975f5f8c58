package repository

import (
	"context"
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/proto/inference"
)

const noInstance = -1

// host is the backend.Host of one model, or of one of its instances.
type host struct {
	model    *Model
	instance int
}

func (h *host) Infer(name string, version int64, request *backend.Request) error {
	if err := h.checkNotSelf(name); err != nil {
		return err
	}
	m, err := h.model.repository.Acquire(request.Context, name, versionName(version), request.Sequence)
	if err != nil {
		return err
	}
	defer m.Release()
	// An ensemble's steps are waited for by whoever waits for the ensemble.
	if h.model.Config.GetEnsembleScheduling() != nil {
		return m.Infer(request)
	}
	var caller *host
	if request.HoldsCaller && h.instance != noInstance {
		caller = h
	}
	own := *request
	own.Context = context.WithValue(request.Context, callerKey{}, caller)
	return m.Infer(&own)
}

// checkNotSelf stops a model that is loading from waiting for its own load.
func (h *host) checkNotSelf(name string) error {
	if name != h.model.Name {
		return nil
	}
	r := h.model.repository
	r.mu.RLock()
	defer r.mu.RUnlock()
	if e := r.entries[name]; e != nil && !slices.Contains(e.served, h.model) && !slices.Contains(e.draining, h.model) {
		return backend.Errorf(backend.Unavailable, "model '%s' cannot use, load or unload itself while it is loading", name)
	}
	return nil
}

func (h *host) Config(name string, version int64) (*inference.ModelConfig, error) {
	if err := h.checkNotSelf(name); err != nil {
		return nil, err
	}
	m, err := h.model.repository.Acquire(context.Background(), name, versionName(version), backend.Sequence{})
	if err != nil {
		return nil, err
	}
	defer m.Release()
	return m.Config, nil
}

func (h *host) Ready(ctx context.Context, name string, version int64) bool {
	return h.model.repository.ModelReady(ctx, name, versionName(version)) == nil
}

func (h *host) Load(ctx context.Context, name string, override backend.Override) error {
	if err := h.checkNotSelf(name); err != nil {
		return err
	}
	return h.model.repository.load(ctx, name, override, true)
}

func (h *host) Unload(ctx context.Context, name string, dependents bool) error {
	if err := h.checkNotSelf(name); err != nil {
		return err
	}
	return h.model.repository.Unload(ctx, name, dependents)
}

func (h *host) Metrics() prometheus.Registerer { return h.model.repository.options.Metrics }

func versionName(version int64) string { return strconv.FormatInt(version, 10) }
