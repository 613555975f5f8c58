package repository

import (
	"slices"
	"strings"

	"github.com/nerite-server/nerite/backend"
)

// Models form one graph. Its edges lead from an ensemble to its steps, and from a model that is
// loading to the models for whose loads it waits. An edge that would close a cycle is refused,
// so no load waits for itself and no request runs in circles.

// steps returns those of the served ensemble and those of the one that is being loaded.
func (e *entry) steps() []string {
	if e.load == nil {
		return e.files.steps()
	}
	return slices.Concat(e.files.steps(), e.load.files.steps())
}

func (e *entry) edges() []string {
	if e.load == nil {
		return e.steps()
	}
	return slices.Concat(e.steps(), e.load.waits)
}

// path returns the models on a way from one to another, with both ends, or nil if there is none.
func (t *table) path(from, to string) []string {
	seen := map[string]bool{}
	var search func(string) []string
	search = func(name string) []string {
		if name == to {
			return []string{to}
		}
		if seen[name] || t.entries[name] == nil {
			return nil
		}
		seen[name] = true
		for _, next := range t.entries[name].edges() {
			if rest := search(next); rest != nil {
				return slices.Insert(rest, 0, name)
			}
		}
		return nil
	}
	return search(from)
}

// checkEdges refuses edges that would close a cycle.
func (t *table) checkEdges(from string, to ...string) error {
	for _, name := range to {
		if back := t.path(name, from); back != nil {
			return backend.Errorf(backend.InvalidArgument, "circular dependency between ensembles: %s -> %s (circular dependency: %[1]s needs %[3]s)",
				from, strings.Join(back, " -> "), strings.Join(back, " needs "))
		}
	}
	return nil
}
