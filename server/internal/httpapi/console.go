package httpapi

import (
	"net/http"
	"slices"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/server/internal/openai"
)

// consoleState sends what the console shows and the protocol has no field for. It loads no model.
// The route belongs to the page, and changes with it.
func (a *api) consoleState(w http.ResponseWriter, r *http.Request) error {
	type model struct {
		Name     string `json:"name"`
		Version  string `json:"version"`
		Device   string `json:"device"`
		Outdated bool   `json:"outdated"`
		Task     string `json:"task,omitempty"`
	}
	index, err := a.Repository.Index(r.Context(), true)
	models := make([]model, len(index))
	for i, line := range index {
		models[i] = model{Name: line.Name, Version: line.Version, Device: line.Device, Outdated: line.Outdated}
		// The task routes take the highest version.
		versions := a.Repository.Versions(line.Name)
		if line.Name != r.FormValue("model") || slices.Index(versions, line.Version) != max(len(versions)-1, 0) {
			continue
		}
		if m, err := a.Repository.Acquire(r.Context(), line.Name, line.Version, backend.Sequence{}); err == nil { // Or it has just gone.
			models[i].Task = openai.TaskOf(m)
			m.Release()
		}
	}
	memory := a.Memory.Requests
	return writeJSON(w, map[string]any{
		"models": models, "refusals": a.Refusals.List(), "memory": map[string]int64{"used": memory.Used(), "limit": memory.Limit()},
	}, err)
}
