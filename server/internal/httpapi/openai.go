package httpapi

import (
	"context"
	"net/http"
	"slices"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/budget"
	"github.com/nerite-server/nerite/server/internal/openai"
	"github.com/nerite-server/nerite/server/internal/service"
)

// openAIRoutes mounts the routes of package openai.
func (a *api) openAIRoutes() (routes []Route) {
	for _, route := range openai.Routes() {
		routes = append(routes, Route{route.Method, route.Path, route.Area, func(w http.ResponseWriter, r *http.Request) error {
			t := &transport{api: a, w: w, r: r}
			defer func() { t.body.Release() }()
			return route.Handle(&openai.Exchange{Service: a.Service, Request: r, Transport: t})
		}})
	}
	return routes
}

// isOpenAI reports whether a request matched one of those routes, so that its errors take OpenAI's form.
func isOpenAI(r *http.Request) bool {
	return slices.ContainsFunc(openai.Routes(), func(route openai.Route) bool { return route.Path == r.Pattern })
}

// transport is the openai.Transport of one request.
type transport struct {
	api  *api
	w    http.ResponseWriter
	r    *http.Request
	body *backend.Buffer
}

func (t *transport) ReadBody() (body []byte, err error) {
	body, t.body, err = t.api.readBody(t.w, t.r, 0)
	if err == nil {
		err = budget.From(t.r.Context()).Reserve(service.DecodedSize(body))
	}
	return body, err
}

func (t *transport) Bind(ctx context.Context, c *service.Call) error {
	return t.api.bind(t.r.WithContext(ctx), c)
}

func (t *transport) Reply(json []byte) { t.api.reply(t.w, t.r, json, nil) }

func (t *transport) BeginEvents() {
	t.w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	t.w.Header().Set("Cache-Control", "no-cache")
	t.w.Header().Set("X-Accel-Buffering", "no") // Or nginx would hold the events back.
	t.api.limitWrite(t.w)()
}

func (t *transport) Event(data []byte) { t.api.sendEvent(t.w, data) }
