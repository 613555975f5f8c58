package httpapi

import (
	"net/http"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/server/internal/auth"
	"github.com/nerite-server/nerite/server/internal/openapi"
)

func (a *api) openAPI(w http.ResponseWriter, r *http.Request) error {
	var routes []openapi.Route
	for _, route := range a.routes() {
		// Without any header, only the want of a token is this kind of error.
		refusal := a.Gate.Check(route.Area, func(string) string { return "" })
		routes = append(routes, openapi.Route{
			Method: route.Method, Path: route.Path, Area: route.Area.Name, Guarded: backend.CodeOf(refusal) == backend.Unauthenticated,
		})
	}
	models, err := a.describedModels(r)
	if err != nil {
		return err
	}
	document, err := openapi.Document(routes, models)
	return writeJSON(w, document, err)
}

// describedModels names no model to a caller who may not read the index.
func (a *api) describedModels(r *http.Request) (models []openapi.Model, err error) {
	if allowed := a.Gate.Check(auth.Index, r.Header.Get) == nil; !allowed {
		return nil, nil
	}
	index, err := a.Repository.Index(r.Context(), true)
	for i, line := range index {
		if i+1 < len(index) && index[i+1].Name == line.Name {
			continue
		}
		if m, err := a.Repository.Acquire(r.Context(), line.Name, line.Version, backend.Sequence{}); err == nil { // Or it has just gone.
			models = append(models, openapi.Model{Config: m.Config, Metadata: m.Metadata()})
			m.Release()
		}
	}
	return models, err
}
