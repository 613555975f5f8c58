package python

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nerite-server/nerite/backend"
)

// An exchange is a request that a worker has not ended yet.
type exchange struct {
	id, batch uint64
	request   *backend.Request
	unwatch   func() bool
	// cancelled is guarded by the worker's mu.
	cancelled bool

	// The responses of a decoupled model wait here, so that a slow client holds up nobody else.
	mu         sync.Mutex // Guards the fields below.
	queue      []delivery
	delivering bool

	unsentCredit int // Credit that is not sent yet. Only the delivering goroutine uses it.
}

type delivery struct {
	response backend.Response
	buffer   *backend.Buffer
	cost     int
}

// execute sends a batch, and returns when the worker can take the next.
func (w *worker) execute(batch []*backend.Request) {
	p := packets.Get().(*packet)
	defer packets.Put(p)
	if !w.register(p, batch) {
		<-w.alive.Done()
		for _, request := range batch {
			request.Fail(backend.Errorf(backend.Unavailable, "%w", context.Cause(w.alive)))
		}
		return
	}
	ahead := !slices.ContainsFunc(batch, func(r *backend.Request) bool { return r.HoldsCaller })
	w.work.write(p)
	w.awaitRoom(ahead)
}

// register encodes the requests and records them as pending. It returns false if the worker has ended.
func (w *worker) register(p *packet, batch []*backend.Request) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.exited {
		return false
	}
	exchanges, now := make([]exchange, len(batch)), time.Now()
	w.beginBatch(now)
	var names [8]string
	for i, request := range batch {
		w.lastID++
		x := &exchanges[i]
		x.id, x.batch, x.request, request.ComputeStart = w.lastID, w.pipeline.sent, request, now
		f := frame{
			kind: kindRequest, id: x.id, tensors: request.Inputs, fields: requestFields(request),
			names: append(append(names[:0], request.ID, ""), request.Outputs...),
			flags: flagIf(flagStart, request.Sequence.Start) | flagIf(flagEnd, request.Sequence.End) |
				flagIf(flagMore, i < len(batch)-1) | flagIf(flagJSON, request.FromJSON),
		}
		p.add(&f)
		w.requests[x.id] = x
		x.unwatch = context.AfterFunc(request.Context, func() { w.cancel(x) })
	}
	return true
}

func flagIf(flag uint16, set bool) uint16 {
	if set {
		return flag
	}
	return 0
}

func requestFields(r *backend.Request) *fields {
	if len(r.Parameters)+len(r.OutputParameters) == 0 && r.Timeout == 0 && r.Sequence.ID == (backend.SequenceID{}) {
		return nil
	}
	return &fields{
		Parameters: parameters(r.Parameters), Timeout: uint64(r.Timeout.Microseconds()),
		OutputParameters: r.OutputParameters, Sequence: r.Sequence.ID.Number, SequenceText: r.Sequence.ID.Text,
	}
}

// cancel tells the worker that a request's caller has left, and cancels the calls made for it.
func (w *worker) cancel(x *exchange) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.requests[x.id] != x {
		return
	}
	x.cancelled = true
	w.control.post(&frame{kind: kindCancel, id: x.id})
	for _, call := range w.blsCalls {
		if w.allCancelled(call) {
			call.cancel()
		}
	}
}

func responseOf(f *frame) backend.Response {
	response := backend.Response{
		Outputs: f.tensors, Final: f.flags&flagFinal != 0, Reschedule: f.flags&flagReschedule != 0,
	}
	if f.fields != nil {
		response.Parameters, response.Err = backend.Parameters(f.fields.Parameters), f.fields.Error.err()
	}
	return response
}

var errNotIterative = errors.New("the model rescheduled a request, which needs " +
	"sequence_batching { iterative_sequence: true } in its config")

func (w *worker) respond(f *frame) {
	response := responseOf(f)
	if response.Reschedule && !w.model.spec.Config.GetSequenceBatching().GetIterativeSequence() {
		response = backend.Response{Err: errNotIterative, Final: true}
	}
	w.mu.Lock()
	x := w.requests[f.id]
	if response.Final || response.Reschedule {
		delete(w.requests, f.id)
	}
	if x != nil && w.model.inFlight == 1 && x.batch == w.pipeline.done+1 {
		x.request.ComputeStart = w.pipeline.since // A batch that was sent ahead started later than it was sent.
	}
	w.mu.Unlock()
	if x != nil {
		w.deliver(x, delivery{response, f.buffer, f.size + overhead})
	}
}

// deliver passes a response on without blocking.
func (w *worker) deliver(x *exchange, d delivery) {
	if d.response.Final || d.response.Reschedule {
		x.unwatch()
		x.request.ComputeEnd = time.Now()
	}
	if !w.model.traits().Decoupled {
		x.request.Send(d.response)
		return
	}
	d.buffer.Retain()
	x.mu.Lock()
	defer x.mu.Unlock()
	x.queue = append(x.queue, d)
	if !x.delivering {
		x.delivering = true
		// A slow client must not delay a restart, so the worker does not wait for this goroutine.
		// It returns at the latest when the request's context ends.
		go w.drain(x)
	}
}

func (w *worker) drain(x *exchange) {
	var taken []delivery
	for {
		x.mu.Lock()
		taken, x.queue = x.queue, taken[:0]
		x.delivering = len(taken) > 0
		x.mu.Unlock()
		if len(taken) == 0 {
			return
		}
		for _, d := range taken {
			x.request.Send(d.response)
			d.buffer.Release()
			if x.unsentCredit += d.cost; x.unsentCredit >= responseWindow/2 {
				w.control.post(&frame{kind: kindCredit, id: x.id, count: uint64(x.unsentCredit)})
				x.unsentCredit = 0
			}
		}
		clear(taken)
	}
}
