package httpapi

import (
	"context"
	"net/http"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/budget"
	"github.com/nerite-server/nerite/server/internal/service"
	"github.com/nerite-server/nerite/server/internal/v2json"
)

// eventsAhead is how far a model may run ahead of the client.
const eventsAhead = 64

// An event is one response, in JSON.
type event struct {
	json []byte
	err  error
	// taken is nil, or is closed by the reader to let the model go on.
	taken chan struct{}
}

// done follows the sending of an event.
func (e *event) done(r *http.Request) {
	if budget.From(r.Context()).Return(int64(len(e.json))); e.taken != nil {
		close(e.taken)
	}
}

// startGenerating submits the call. The channel is closed after the last event. The caller cancels
// the context when it stops reading.
func (a *api) startGenerating(ctx context.Context, w http.ResponseWriter, r *http.Request) (<-chan event, error) {
	c := &service.Call{Model: r.PathValue("model"), Version: r.PathValue("version"), Permit: budget.From(ctx)}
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
			pass(ctx, c, &response, events)
		}
		if response.Final {
			close(events)
		}
	}))
}

// pass hands a response to the reader. The model runs ahead of it only with small events.
func pass(ctx context.Context, c *service.Call, response *backend.Response, events chan<- event) {
	e := event{json: v2json.AppendGenerate(nil, c, response), err: response.Err}
	if c.Permit.Charge(int64(len(e.json))); len(e.json) > smallText && !response.Final {
		e.taken = make(chan struct{})
	}
	select {
	case events <- e:
	case <-ctx.Done():
	}
	if e.taken != nil {
		select {
		case <-e.taken:
		case <-ctx.Done():
		}
	}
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
			if only = e.json; e.taken != nil {
				close(e.taken)
			}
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
				a.sendEvent(w, v2json.AppendError(nil, e.err))
			} else {
				a.sendEvent(w, e.json)
			}
			e.done(r)
		case <-ctx.Done():
			return nil
		}
	}
}
