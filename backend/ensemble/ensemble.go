// Package ensemble runs a graph of other models. It computes nothing and copies no tensor: each
// step goes through its own model's queue as soon as its inputs exist.
package ensemble

import (
	"context"
	"errors"
	"slices"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/proto/inference"
)

// New returns the backend of the platform "ensemble".
func New() backend.Backend { return ensemble{} }

type ensemble struct{}

func (ensemble) Info() backend.Info { return backend.Info{Name: "ensemble", Platform: "ensemble"} }

func (ensemble) Dependencies(config *inference.ModelConfig) (names []string) {
	for _, step := range config.GetEnsembleScheduling().GetStep() {
		if !slices.Contains(names, step.GetModelName()) {
			names = append(names, step.GetModelName())
		}
	}
	return names
}

func (ensemble) Open(_ context.Context, spec backend.Spec) (backend.Model, error) {
	g, errs := newGraph(spec.Config, spec.Host.Config)
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	declared := spec.Config.GetModelTransactionPolicy().GetDecoupled()
	g.decoupled = declared || slices.ContainsFunc(g.steps, func(s *step) bool { return s.decoupled })
	if g.decoupled {
		spec.Config.ModelTransactionPolicy = &inference.ModelTransactionPolicy{Decoupled: true}
	}
	return g, nil
}

func (g *graph) Initialize(_ context.Context, spec backend.InstanceSpec) (backend.Instance, error) {
	return &instance{graph: g, host: spec.Host}, nil
}

func (g *graph) Close() error { return nil }

// An instance finds its steps by name for every request, and so follows their reloads.
type instance struct {
	*graph
	host  backend.Host
	turns turns
}

// Execute never waits, and may be called concurrently.
func (i *instance) Execute(batch []*backend.Request) {
	for _, request := range batch {
		r := newRun(i, request)
		if r.ordered > 0 {
			i.turns.take(r)
		} else {
			r.start()
		}
	}
}

func (i *instance) Ready(ctx context.Context) error {
	for _, s := range i.steps {
		if !i.host.Ready(ctx, s.model, s.version) {
			return backend.Errorf(backend.Unavailable, "%v of ensemble '%s' is not ready", s, i.name)
		}
	}
	return nil
}

func (i *instance) Finalize(context.Context) error { return nil }
