package python

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"github.com/nerite-server/nerite/backend"
)

// A blsCall is a request that a worker makes of another model. It is that request's Sender.
type blsCall struct {
	worker *worker
	id     uint64
	model  string
	flags  uint16
	// The call is cancelled when all of these requests are. There may be none.
	first, count uint64
	ctx          context.Context
	cancel       context.CancelFunc
	// unread counts the bytes of a stream that the worker has not taken yet, and credited signals
	// that it has taken some.
	unread   atomic.Int64
	credited chan struct{}
}

func (w *worker) infer(f *frame) {
	given := f.fields
	if given == nil {
		given = &fields{}
	}
	request := &backend.Request{
		ID: f.names[0], Inputs: f.tensors, Outputs: f.names[2:], Parameters: backend.Parameters(given.Parameters),
		Timeout: time.Duration(min(given.Timeout, math.MaxInt64/1000)) * time.Microsecond,
		Sequence: backend.Sequence{
			ID:    backend.SequenceID{Number: given.Sequence, Text: given.SequenceText},
			Start: f.flags&flagStart != 0, End: f.flags&flagEnd != 0,
		},
		HoldsCaller: f.flags&flagHoldsCaller != 0,
	}
	// A cancelled request must still be able to end the sequences that it has begun.
	call := w.newBLSCall(f, request.Sequence.ID == backend.SequenceID{})
	request.Context, request.Sender = call.ctx, call

	host, model, buffer := w.owner.Load().host, f.names[1], f.buffer
	submit := func() {
		defer buffer.Release()
		if err := host.Infer(model, given.version(), request); err != nil {
			request.Fail(err)
		}
	}
	switch config, err := host.Config(model, given.version()); {
	case err != nil: // Infer will either say why, or block while it loads the model on demand.
		buffer.Retain()
		w.running.Go(submit)
	case config.GetModelTransactionPolicy().GetDecoupled() && f.flags&flagStream == 0:
		request.Fail(call.refusal())
	default:
		buffer.Retain()
		submit()
	}
}

func (c *blsCall) refusal() error {
	return backend.Errorf(backend.Unsupported, "model %q is decoupled: call it with decoupled=True", c.model)
}

func (w *worker) newBLSCall(f *frame, followsRequests bool) *blsCall {
	call := &blsCall{worker: w, id: f.id, model: f.names[1], flags: f.flags}
	if followsRequests {
		call.first, call.count = f.first, f.count
	}
	if f.flags&flagStream != 0 {
		call.credited = make(chan struct{}, 1)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	// A request's context also ends when it is answered, which must not cancel what it has started.
	parent := context.Background()
	if x := w.requests[f.first]; x != nil {
		parent = context.WithoutCancel(x.request.Context)
	}
	call.ctx, call.cancel = context.WithCancel(parent)
	if w.allCancelled(call) {
		call.cancel()
	}
	w.blsCalls[f.id] = call
	return call
}

// allCancelled reports whether every request that the call serves is cancelled. The caller
// holds w.mu.
func (w *worker) allCancelled(call *blsCall) bool {
	for i := range call.count {
		if x := w.requests[call.first+i]; x == nil || !x.cancelled {
			return false
		}
	}
	return call.count > 0
}

func (w *worker) controlBLSCall(f *frame) {
	w.mu.Lock()
	call := w.blsCalls[f.id]
	w.mu.Unlock()
	switch {
	case call == nil:
	case f.kind == kindCancel:
		call.cancel()
	default:
		call.unread.Add(-int64(f.count))
		select {
		case call.credited <- struct{}{}:
		default:
		}
	}
}

func (w *worker) cancelBLSCalls() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, call := range w.blsCalls {
		call.cancel()
	}
}

func (c *blsCall) Send(response backend.Response) {
	w := c.worker
	if !response.Final && c.flags&flagStream == 0 {
		response = backend.Response{Err: c.refusal(), Final: true}
	}
	for !response.Final && c.unread.Load() > callWindow {
		select {
		case <-c.credited:
		case <-c.ctx.Done():
			return
		}
	}
	f := frame{kind: kindResponse, id: c.id, tensors: response.Outputs}
	if response.Err != nil || len(response.Parameters) > 0 {
		f.fields = &fields{Parameters: parameters(response.Parameters), Error: failureOf(response.Err)}
	}
	if response.Final {
		f.flags = flagFinal
		defer c.cancel()
		w.mu.Lock()
		_, open := w.blsCalls[c.id]
		delete(w.blsCalls, c.id)
		w.mu.Unlock()
		if !open {
			return
		}
	}
	if c.flags&flagDirect != 0 {
		w.work.answer(&f)
	} else {
		c.unread.Add(int64(w.control.post(&f) + overhead))
	}
}

// serve answers a worker's call, on a goroutine of its own as a load can take long.
func (w *worker) serve(f *frame) {
	id, given, via := f.id, f.fields, w.control
	if f.flags&flagDirect != 0 {
		via = w.work
	}
	var files map[string][]byte
	for _, file := range f.tensors {
		if files == nil {
			files = map[string][]byte{}
		}
		files[strings.TrimPrefix(file.Name, "file:")] = bytes.Clone(file.Data)
	}
	w.running.Go(func() {
		result, err := w.perform(given, files)
		via.post(&frame{kind: kindReply, id: id, fields: &fields{Result: marshal(result), Error: failureOf(err)}})
	})
}

// perform runs a worker's call. Its context ends with the worker, which is stopped when the load
// that started it is cancelled.
func (w *worker) perform(call *fields, files map[string][]byte) (any, error) {
	host, metrics := w.owner.Load().host, w.model.metrics
	switch call.Method {
	case "load":
		return nil, host.Load(w.alive, call.Model, backend.Override{Config: call.Config, Files: files})
	case "unload":
		return nil, host.Unload(w.alive, call.Model, call.Dependents)
	case "ready":
		return host.Ready(w.alive, call.Model, call.version()), nil
	case "family":
		return nil, metrics.declare(call.Name, call.Help, call.Kind)
	case "series":
		return metrics.open(call.Name, call.Labels, call.Buckets)
	case "value":
		return formatFloat(metrics.value(call.Handle)), nil
	case "trace":
		return w.traceContext(call.Handle), nil
	}
	return nil, fmt.Errorf("the server has no method %q", call.Method)
}

// traceContext returns the W3C headers of a request's span as JSON, or "" if it has none.
func (w *worker) traceContext(id uint64) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	headers := propagation.MapCarrier{}
	if x := w.requests[id]; x != nil {
		propagation.TraceContext{}.Inject(x.request.Context, headers)
	}
	if len(headers) == 0 {
		return ""
	}
	return string(marshal(headers))
}
