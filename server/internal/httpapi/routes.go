// Package httpapi serves the v2 protocol over HTTP.
package httpapi

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/server/internal/auth"
	"github.com/nerite-server/nerite/server/internal/connections"
	"github.com/nerite-server/nerite/server/internal/console"
	"github.com/nerite-server/nerite/server/internal/openai"
	"github.com/nerite-server/nerite/server/internal/service"
	"github.com/nerite-server/nerite/server/internal/v2json"
)

// A handler writes the response, or returns an error before it has written anything.
type handler func(http.ResponseWriter, *http.Request) error

// A Route is one method on one path.
type Route struct {
	Method, Path string
	Area         auth.Area
	Handle       handler
}

type api struct {
	*service.Endpoint
	origins []string
}

// New returns the handler of the protocol's routes. Web pages of the origins may call them, and "*"
// stands for all.
func New(endpoint *service.Endpoint, origins []string) http.Handler {
	a := &api{endpoint, origins}
	return a.serve(a.routes())
}

// NewCustom returns a handler of other routes, under the same guards.
func NewCustom(endpoint *service.Endpoint, origins []string, routes []Route) http.Handler {
	return (&api{endpoint, origins}).serve(routes)
}

// Routes lists what New serves. The handlers must not be called.
func Routes() []Route { return (&api{}).routes() }

func (a *api) routes() []Route {
	const get, post = http.MethodGet, http.MethodPost
	routes := []Route{
		{get, "/v2", auth.Metadata, a.serverMetadata},
		{get, "/v2/{$}", auth.Metadata, a.serverMetadata},
		{get, "/v2/health/live", auth.Health, a.serverLive},
		{get, "/v2/health/ready", auth.Health, a.serverReady},
		{get, "/v2/models/stats", auth.Statistics, a.statistics},
		{post, "/v2/repository/index", auth.Index, a.index},
		{post, "/v2/repository/models/{model}/load", auth.Repository, a.load},
		{post, "/v2/repository/models/{model}/unload", auth.Repository, a.unload},
		{get, "/openapi.json", auth.Metadata, a.openAPI},
		{get, "/ui", auth.Public, console.Serve},
		{get, "/ui/state", auth.Statistics, a.consoleState},
		{get, "/ui/{file}", auth.Public, console.Serve},
		{get, "/ui/{$}", auth.Public, console.Redirect},
	}
	for _, model := range []string{"/v2/models/{model}", "/v2/models/{model}/versions/{version}"} {
		routes = append(routes,
			Route{get, model, auth.Metadata, a.modelMetadata},
			Route{get, model + "/ready", auth.Health, a.modelReady},
			Route{get, model + "/config", auth.Config, a.modelConfig},
			Route{get, model + "/stats", auth.Statistics, a.statistics},
			Route{post, model + "/infer", auth.Inference, a.infer},
			Route{post, model + "/generate", auth.Inference, a.generate},
			Route{post, model + "/generate_stream", auth.Inference, a.generateStream})
	}
	for _, method := range []string{get, post} {
		routes = append(routes,
			Route{method, "/v2/logging", auth.Logging, a.logSettings},
			Route{method, "/v2/trace/setting", auth.Trace, a.traceSettings},
			Route{method, "/v2/models/{model}/trace/setting", auth.Trace, a.traceSettings})
	}
	for _, region := range []string{"", "/region/{region}"} {
		routes = append(routes,
			Route{get, "/v2/systemsharedmemory" + region + "/status", auth.SharedMemory, a.regionStatus},
			Route{post, "/v2/systemsharedmemory" + region + "/unregister", auth.SharedMemory, a.unregisterRegion},
			Route{get, "/v2/cudasharedmemory" + region + "/status", auth.SharedMemory, a.cudaStatus},
			Route{post, "/v2/cudasharedmemory" + region + "/unregister", auth.SharedMemory, a.unregisterCuda})
	}
	return append(append(routes, a.openAIRoutes()...),
		Route{post, "/v2/systemsharedmemory/region/{region}/register", auth.SharedMemory, a.registerRegion},
		Route{post, "/v2/cudasharedmemory/region/{region}/register", auth.SharedMemory, a.registerCuda})
}

// serve matches methods itself, so that every error is JSON.
func (a *api) serve(routes []Route) http.Handler {
	byPath := map[string]map[string]Route{}
	for _, route := range routes {
		if byPath[route.Path] == nil {
			byPath[route.Path] = map[string]Route{}
		}
		byPath[route.Path][route.Method] = route
	}
	mux := http.NewServeMux()
	for path, methods := range byPath {
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) { a.dispatch(w.(*recorder), r, methods) })
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		writeError(w, r, backend.Errorf(backend.NotFound, "Not Found: there is no route %.200q", r.URL.Path))
	})
	return a.record(mux)
}

func (a *api) dispatch(w *recorder, r *http.Request, methods map[string]Route) {
	if a.Stopping.Load() { // A load balancer can only steer new connections away.
		w.Header().Set("Connection", "close")
	}
	answered, err := a.crossOrigin(w, r)
	route, ok := methods[r.Method]
	if r.Method == http.MethodHead {
		route, ok = methods[http.MethodGet]
	}
	switch {
	case answered:
	case err != nil:
	case !ok:
		allowed := strings.Join(slices.Sorted(maps.Keys(methods)), ", ")
		w.Header().Set("Allow", allowed)
		writeStatus(w, r, http.StatusMethodNotAllowed, fmt.Errorf("Method Not Allowed: this route takes %s", allowed)) //nolint:staticcheck // Triton's phrase.
	default:
		if err = a.Gate.Check(route.Area, r.Header.Get); err == nil {
			err = a.handle(w, r, route)
		}
	}
	if err == nil {
		return
	}
	if route.Area == auth.Inference {
		a.CountRefusal(cmp.Or(r.PathValue("model"), w.request.Model()), err)
	}
	a.refuse(w, r, err)
}

// handle runs a route. A request that may have a body gets a permit, which travels in its context.
func (a *api) handle(w *recorder, r *http.Request, route Route) error {
	if conn := connections.From(r.Context()); route.Area == auth.Health || route.Area == auth.Metrics {
		conn.Touch()
	} else if err := conn.Begin(); err != nil {
		w.Header().Set("Connection", "close")
		return err
	} else {
		defer conn.End()
	}
	if r.Method == http.MethodGet || r.Method == http.MethodHead {
		return route.Handle(w, r)
	}
	permit := a.Memory.For(route.Area, r.ContentLength, encodingOf(r) != "").NewPermit(w.request)
	defer permit.Release()
	return route.Handle(w, r.WithContext(permit))
}

func writeError(w http.ResponseWriter, r *http.Request, err error) {
	status, _ := service.Status(err)
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	writeStatus(w, r, status, err)
}

func writeStatus(w http.ResponseWriter, r *http.Request, status int, err error) {
	w.Header()["Content-Type"] = jsonType
	w.Header().Set("X-Content-Type-Options", "nosniff")
	body := v2json.AppendError(nil, err)
	if isOpenAI(r) {
		body = openai.EncodeError(status, err)
	}
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	writeAll(w, body, nil)
}
