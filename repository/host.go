package repository

import (
	"context"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/budget"
	"github.com/nerite-server/nerite/proto/inference"
)

const noInstance = -1

// host is the backend.Host of one model, or of one of its instances.
type host struct {
	model    *Model
	instance int
}

// A loader identifies the load that is opening a model.
type loader struct {
	name       string
	generation uint64
	// models is set for an ensemble, which is checked against the steps that were served when it began to open.
	models *snapshot
}

// loaderKey finds, in a context, the *loader that waits for the call.
type loaderKey struct{}

func loaderOf(ctx context.Context) *loader {
	by, _ := ctx.Value(loaderKey{}).(*loader)
	return by
}

// begin refuses the call of a loading model to itself, and marks its calls to others as part of its load.
func (h *host) begin(ctx context.Context, name string) (context.Context, error) {
	by := h.model.loader.Load()
	switch {
	case by == nil:
		return ctx, nil
	case name == by.name:
		return nil, backend.Errorf(backend.Unavailable, "model '%s' cannot use, load or unload itself while it is loading", name)
	}
	return context.WithValue(ctx, loaderKey{}, by), nil
}

func (h *host) Infer(name string, version int64, request *backend.Request) (err error) {
	own := *request
	if own.Context, err = h.begin(request.Context, name); err != nil {
		return err
	}
	m, err := h.model.repository.acquire(own.Context, name, versionName(version), own.Sequence, true)
	if err != nil {
		return err
	}
	defer m.Release()
	// An ensemble's steps are waited for by whoever waits for the ensemble.
	if h.model.Traits.Ensemble {
		return m.Infer(&own)
	}
	var caller *host
	if own.HoldsCaller && h.instance != noInstance {
		caller = h
	}
	own.Context = context.WithValue(own.Context, callerKey{}, caller)
	return inferCounted(m, &own)
}

// inferCounted counts the inputs that a model has made for another, until that has answered. They are
// never refused, since the request that they serve has been admitted.
func inferCounted(m *Model, request *backend.Request) error {
	permit, out := budget.From(request.Context), request.Sender
	var size int64
	for i := range request.Inputs {
		size += int64(len(request.Inputs[i].Data))
	}
	permit.Retain()
	defer permit.Release()
	permit.Charge(size)
	request.Sender = backend.SenderFunc(func(response backend.Response) {
		if response.Final {
			permit.Return(size)
		}
		out.Send(response)
	})
	err := m.Infer(request)
	if err != nil {
		permit.Return(size)
	}
	return err
}

// Config never waits, so it does not load a model on demand.
func (h *host) Config(name string, version int64) (*inference.ModelConfig, error) {
	if _, err := h.begin(context.Background(), name); err != nil {
		return nil, err
	}
	models := h.model.repository.snapshot()
	if by := h.model.loader.Load(); by != nil && by.models != nil {
		models = *by.models
	}
	m, err := models.find(name, versionName(version))
	if err != nil {
		return nil, err
	}
	return m.Config, nil
}

func (h *host) Ready(ctx context.Context, name string, version int64) bool {
	return h.model.repository.ModelReady(ctx, name, versionName(version)) == nil
}

func (h *host) Load(ctx context.Context, name string, override backend.Override) error {
	ctx, err := h.begin(ctx, name)
	if err != nil {
		return err
	}
	return h.model.repository.load(ctx, name, override, true)
}

func (h *host) Unload(ctx context.Context, name string, dependents bool) error {
	if _, err := h.begin(ctx, name); err != nil {
		return err
	}
	return h.model.repository.Unload(name, dependents)
}

func (h *host) Metrics() prometheus.Registerer { return h.model.repository.options.Metrics }

func versionName(version int64) string { return strconv.FormatInt(version, 10) }
