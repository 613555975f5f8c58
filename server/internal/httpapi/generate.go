package httpapi

import (
	"context"
	"net/http"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/server/internal/service"
	"github.com/nerite-server/nerite/server/internal/v2json"
)

// eventsAhead is how far a model may run ahead of the client.
const eventsAhead = 64

// An event is one response, in JSON.
type event struct {
	json []byte
	err  error
}

// startGenerating submits the call. The channel is closed after the last event. The caller cancels
// the context when it stops reading.
func (a *api) startGenerating(ctx context.Context, w http.ResponseWriter, r *http.Request) (<-chan event, error) {
	c := &service.Call{Model: r.PathValue("model"), Version: r.PathValue("version")}
	defer c.Close()
	config, err := a.configOf(r)
	if err != nil {
		return nil, err
	}
	body, owner, err := a.readBody(w, r, 0)
	if err != nil {
		return nil, err
	}
	defer owner.Release()
	if err := v2json.DecodeGenerate(c, body, config, &a.Limits); err != nil {
		return nil, err
	}
	if err := a.bind(r.WithContext(ctx), c); err != nil {
		return nil, err
	}
	events := make(chan event, eventsAhead)
	return events, c.Submit(backend.SenderFunc(func(response backend.Response) {
		if !response.Empty() {
			select {
			case events <- event{v2json.AppendGenerate(nil, c, &response), response.Err}:
			case <-ctx.Done():
			}
		}
		if response.Final {
			close(events)
		}
	}))
}

func (a *api) generate(w http.ResponseWriter, r *http.Request) error {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	events, err := a.startGenerating(ctx, w, r)
	if err != nil {
		return err
	}
	var only []byte
	for {
		select {
		case e, more := <-events:
			switch {
			case e.err != nil:
				return e.err
			case !more && only != nil:
				a.reply(w, r, only, nil)
				return nil
			case !more:
				return invalid("generate expects model to produce exactly 1 response, and '%s' produced none", r.PathValue("model"))
			case only != nil:
				return invalid("generate expects model to produce exactly 1 response, and '%s' produced more; use generate_stream", r.PathValue("model"))
			}
			only = e.json
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (a *api) generateStream(w http.ResponseWriter, r *http.Request) error {
	if err := a.OpenStream(); err != nil {
		return err
	}
	defer a.CloseStream()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	events, err := a.startGenerating(ctx, w, r)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("X-Accel-Buffering", "no") // Or nginx would hold the events back.
	a.limitWrite(w)()
	for {
		select {
		case e, more := <-events:
			if !more {
				return nil
			}
			if e.err != nil {
				e.json = v2json.AppendError(nil, e.err)
			}
			flush := a.limitWrite(w)
			writeAll(w, []byte("data: "), [][]byte{e.json, []byte("\n\n")})
			flush()
		case <-ctx.Done():
			return nil
		}
	}
}
