package repository

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/diagnostic"
	"github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/repository/internal/folder"
)

type hostedBackend struct {
	backend.Backend
	host backend.Host
}

func (b hostedBackend) Open(ctx context.Context, spec backend.Spec) (backend.Model, error) {
	spec.Host = b.host
	return b.Backend.Open(ctx, spec)
}

// checkHost answers for the models beside the one that is being checked, none of which runs.
type checkHost struct {
	*checker
	ctx      context.Context
	plan     *folder.Contents
	problems []diagnostic.Problem
}

// Config returns nil for a step that has problems of its own, and passes on their severity.
func (h *checkHost) Config(name string, version int64) (*inference.ModelConfig, error) {
	if h.root == "" {
		return nil, nil
	}
	dir, err := h.root.Fetch(h.ctx, name)
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
		return nil, err
	}
	if err = cmp.Or(folder.CheckName(name), err); err != nil {
		return nil, fmt.Errorf("%w; add that model or correct model_name", err)
	}
	step := h.folder(h.ctx, dir)
	if step == nil {
		return nil, fmt.Errorf("circular dependency between ensembles: '%s' needs '%s' in turn; take one out of the other's steps", name, h.plan.Name)
	}
	at := slices.IndexFunc(h.plan.Config.GetEnsembleScheduling().GetStep(), func(s *inference.ModelEnsembling_Step) bool { return s.GetModelName() == name })
	field := fmt.Sprintf("ensemble_scheduling.step[%d].model_name", at)
	for _, problem := range step.Problems {
		if problem.Package != "" {
			needs := h.plan.File.Problem(diagnostic.Warning, field, "the model '%s' needs the Python package %s", name, problem.Package)
			needs.Package = problem.Package
			h.problems = append(h.problems, needs)
		}
	}
	if step.versions == nil {
		h.problems = append(h.problems, h.plan.File.Problem(step.Worst(), field, "the model '%s' cannot load; mend that one first", name))
		return nil, nil
	}
	completed, served := step.versions[version]
	if !served {
		return nil, fmt.Errorf("it serves no version %d, only %v", version, slices.Sorted(maps.Keys(step.versions))[1:])
	}
	return completed, nil
}

var errNotServing = backend.Errorf(backend.Unavailable, "no model is served while a config is checked")

func (*checkHost) Infer(string, int64, *backend.Request) error          { return errNotServing }
func (*checkHost) Ready(context.Context, string, int64) bool            { return false }
func (*checkHost) Load(context.Context, string, backend.Override) error { return errNotServing }
func (*checkHost) Unload(context.Context, string, bool) error           { return errNotServing }
func (h *checkHost) Metrics() prometheus.Registerer                     { return h.options.Metrics }
