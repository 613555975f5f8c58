package ensemble

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/nerite-server/nerite/backend"
)

// A run is one request to the ensemble. It moves on in the goroutines of the models that answer
// its steps, so an ordinary ensemble needs none of its own.
type run struct {
	*instance
	request *backend.Request
	needed  []bool
	root    *scope
	cancel  context.CancelFunc
	sending sync.Mutex // Held while a response of a decoupled ensemble is sent.

	mu sync.Mutex // Guards the scopes and the field below.
	// ordered counts the stateful steps that the next request of the sequence has to wait for.
	ordered int
}

// A scope holds the tensors of the request or, for a stream, of one of its responses.
type scope struct {
	ctx      context.Context
	stream   *step
	parent   *scope
	children []*scope
	values   []value // By tensor.
	started  []bool  // By step.
	running  int
	params   backend.Parameters
	err      error
	ended    bool
	done     chan struct{} // Nil for the root.
}

// A value is settled when its producer is through, and present if that produced it.
type value struct {
	backend.Tensor
	settled, present bool
}

func newRun(i *instance, request *backend.Request) *run {
	r := &run{instance: i, request: request}
	r.needed = i.needed(func(output string) bool { return slices.Contains(request.Outputs, output) })
	for _, s := range i.steps {
		if s.stateful && r.needed[s.index] && request.Sequence.ID != (backend.SequenceID{}) {
			r.ordered++
		}
	}
	return r
}

func (r *run) newScope(ctx context.Context, stream *step, parent *scope) *scope {
	return &scope{ctx: ctx, stream: stream, parent: parent, values: make([]value, len(r.tensors)), started: make([]bool, len(r.steps))}
}

func (r *run) start() {
	ctx, cancel := context.WithCancel(r.request.Context)
	r.root, r.cancel = r.newScope(ctx, nil, nil), cancel
	r.update(r.root, func() {
		for _, t := range r.inputs {
			r.root.values[t.index].settled = true
			if given := r.request.Input(t.name); given != nil {
				r.root.set(t, given)
			}
		}
	})
}

func (c *scope) set(t *tensor, given *backend.Tensor) {
	given.Buffer.Retain()
	c.values[t.index].Buffer.Release()
	c.values[t.index].Tensor, c.values[t.index].present = *given, true
}

// lookup finds a tensor in this scope or one around it.
func (c *scope) lookup(t *tensor) *value {
	for stream := t.stream(); c.stream != stream; {
		c = c.parent
	}
	return &c.values[t.index]
}

func (c *scope) failed() bool { return c != nil && (c.err != nil || c.parent.failed()) }

func (c *scope) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

// update makes a change under the lock, and then starts the steps and ends the scopes that it allows.
func (r *run) update(c *scope, change func()) {
	r.mu.Lock()
	change()
	calls := r.advance(c, nil)
	failed := r.root.err != nil
	finished := r.root.ended && c == r.root
	r.mu.Unlock()

	if failed {
		r.cancel()
	}
	for _, call := range calls {
		call.step.gate.enter(call)
	}
	if finished {
		r.finish()
	}
}

func (r *run) advance(c *scope, calls []*call) []*call {
	waiting := false
	for again := true; again; {
		again, waiting = false, false
		for _, s := range r.steps {
			if s.within != c.stream || !r.needed[s.index] || c.started[s.index] || c.failed() {
				continue
			}
			inputs, ready, complete := c.gather(s)
			switch c.started[s.index] = ready; {
			case !ready:
				waiting = true
			case complete || c == r.root: // The step's model names what is missing.
				c.running++
				calls = append(calls, r.newCall(c, s, inputs))
			default: // A response of a stream need not have every output.
				c.settle(s)
				again = true
			}
		}
	}
	for _, child := range c.children {
		calls = r.advance(child, calls)
	}
	if !waiting && c.running == 0 && !c.ended {
		if c.ended = true; c.done != nil {
			close(c.done)
		}
	}
	return calls
}

// gather returns a step's inputs once they are all settled, and whether every required one is there.
func (c *scope) gather(s *step) (inputs []backend.Tensor, ready, complete bool) {
	if slices.ContainsFunc(s.inputs, func(in link) bool { return !c.lookup(in.tensor).settled }) {
		return nil, false, false
	}
	inputs, complete = make([]backend.Tensor, 0, len(s.inputs)), true
	for _, in := range s.inputs {
		if v := c.lookup(in.tensor); v.present {
			inputs = append(inputs, in.adapt(v.Tensor))
		} else if in.port == nil || !in.port.optional {
			complete = false
		}
	}
	return inputs, true, complete
}

func (c *scope) settle(s *step) {
	for _, out := range s.outputs {
		c.values[out.tensor.index].settled = true
	}
}

// keep takes the tensors of a step's response, and its parameters if it has an output of the ensemble.
func (r *run) keep(c *scope, s *step, response *backend.Response) {
	for i := range response.Outputs {
		at := slices.IndexFunc(s.outputs, func(out link) bool { return out.name == response.Outputs[i].Name })
		if at >= 0 {
			c.set(s.outputs[at].tensor, &response.Outputs[i])
		}
	}
	if len(response.Parameters) > 0 && slices.ContainsFunc(r.outputs, func(out link) bool { return out.tensor.producer == s }) {
		if c.params == nil {
			c.params = backend.Parameters{}
		}
		maps.Copy(c.params, response.Parameters)
	}
}

// response returns the wanted outputs that belong to a scope that has ended.
func (r *run) response(c *scope) backend.Response {
	response := backend.Response{Parameters: c.params}
	for _, out := range r.outputs {
		if out.tensor.stream() != c.stream || !slices.Contains(r.request.Outputs, out.name) {
			continue
		}
		if v := c.values[out.tensor.index]; v.present {
			response.Outputs = append(response.Outputs, out.adapt(v.Tensor))
		} else if !r.decoupled && out.tensor.producer != nil {
			return backend.Response{Err: fmt.Errorf("in ensemble '%s', %v returned nothing for the output '%s'", r.name, out.tensor.producer, out.name)}
		}
	}
	return response
}

func (c *scope) release() {
	for i := range c.values {
		c.values[i].Buffer.Release()
	}
}

func (r *run) finish() {
	r.passTurn(len(r.steps))
	response := backend.Response{Err: r.root.err}
	if response.Err == nil {
		response = r.response(r.root)
	}
	response.Final = true
	send := func() {
		r.request.Send(response)
		r.root.release()
		r.cancel()
	}
	if r.decoupled && !response.Empty() {
		go send() // It may block, which the model that answered last must not.
	} else {
		send()
	}
}
