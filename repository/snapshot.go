package repository

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/repository/internal/folder"
)

// A snapshot is the table as everybody but its owner sees it. It never changes, so requests read
// it without a lock.
type snapshot map[string]*view

type view struct {
	served, draining []*Model // In rising order of version.
	versions         []version
	cause            cause
	loading          bool
	failure, misfit  error

	tried               folder.Fingerprint
	triedSteps          bool
	reading             bool // A load is about to take a new fingerprint.
	overridden, watched bool
	// mayMend is set for an ensemble that failed before some other model was loaded.
	mayMend bool
}

func (t *table) snapshot() *snapshot {
	var swappedAt uint64
	for _, e := range t.entries {
		if e.serves() {
			swappedAt = max(swappedAt, e.swappedAt)
		}
	}
	s := make(snapshot, len(t.entries))
	for name, e := range t.entries {
		s[name] = &view{
			served: e.models(ready), draining: e.models(draining), versions: slices.Clone(e.versions),
			cause: e.cause, loading: e.load != nil, failure: e.failure, misfit: e.misfit,
			tried: e.tried, triedSteps: e.triedSteps, reading: e.load != nil && e.load.phase == reading,
			overridden: e.overridden(), watched: e.watched(),
			mayMend: e.failure != nil && e.triedSteps && e.load == nil && swappedAt > e.failedAt,
		}
	}
	return &s
}

func (r *Repository) snapshot() snapshot { return *r.current.Load() }

// models returns every model that is served, by name and version, and with draining also those on their way out.
func (s snapshot) models(draining bool) (models []*Model) {
	for _, name := range slices.Sorted(maps.Keys(s)) {
		if models = append(models, s[name].served...); draining {
			models = append(models, s[name].draining...)
		}
	}
	return models
}

// find returns the served model for a version, where "" and "-1" stand for the highest.
func (s snapshot) find(name, version string) (*Model, error) {
	v := s[name]
	if v == nil {
		return nil, unknown(backend.NotFound, "'%s' is not found", name)
	}
	for _, m := range slices.Backward(v.served) {
		if m.is(version) {
			return m, nil
		}
	}
	switch {
	case len(v.served) > 0 && v.knows(version):
		return nil, unknown(backend.NotFound, "'%s' version %s is not at ready state; the served versions are %v", name, version, s.versions(name))
	case len(v.served) > 0:
		return nil, unknown(backend.NotFound, "'%s' version %s is not found; the served versions are %v", name, version, s.versions(name))
	case v.loading:
		return nil, unknown(backend.Unavailable, "'%s' is not at ready state: it is loading", name)
	case v.failure != nil:
		return nil, unknown(backend.Unavailable, "'%s' has no available versions: %v", name, v.failure)
	}
	return nil, unknown(backend.NotFound, "'%s' has no available versions", name)
}

// knows reports whether a version has been or is being loaded.
func (v *view) knows(name string) bool {
	return slices.ContainsFunc(v.versions, func(each version) bool { return strconv.FormatInt(each.number, 10) == name })
}

func (m *Model) is(version string) bool {
	return version == "" || version == "-1" || m.VersionName == version
}

func unknown(code backend.Code, format string, args ...any) error {
	return backend.Errorf(code, "Request for unknown model: %s", fmt.Sprintf(format, args...))
}

func (s snapshot) served(name string) []*Model {
	if v := s[name]; v != nil {
		return v.served
	}
	return nil
}

func (s snapshot) versions(name string) (names []string) {
	for _, m := range s.served(name) {
		names = append(names, m.VersionName)
	}
	return names
}
