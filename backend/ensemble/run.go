package ensemble

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/budget"
)

// A run is one request to the ensemble. It moves on in the goroutines of the models that answer
// its steps, so an ordinary ensemble needs none of its own.
type run struct {
	*instance
	request *backend.Request
	permit  *budget.Permit
	needed  []bool
	root    *scope
	cancel  context.CancelFunc
	sending sync.Mutex // Held while a response of a decoupled ensemble is sent.

	mu       sync.Mutex // Guards the scopes and the fields below.
	finished bool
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
	// submitted holds the stateful steps whose model has this scope's request.
	submitted []*step
	// carried is true once a response of a stream within this scope has had this scope's outputs.
	carried bool
	running int
	// counted is the size of what steps have made here, which is on the request's permit.
	counted int64
	params  backend.Parameters
	err     error
	ended   bool
	done    chan struct{} // Nil for the root.
}

// A value is settled when its producer is through, and present if that produced it.
type value struct {
	backend.Tensor
	settled, present bool
	// lacks is the optional input of the ensemble for want of which the value is not present, or nil.
	lacks *tensor
	// sequence is the place that a step on the way here has set, or nil for that of the request.
	sequence *backend.Sequence
}

func newRun(i *instance, request *backend.Request) *run {
	r := &run{instance: i, request: request, permit: budget.From(request.Context)}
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
			} else {
				r.root.values[t.index].lacks = t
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
	finished := r.root.ended && !r.finished
	r.finished = r.root.ended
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
			if slices.ContainsFunc(s.inputs, func(in link) bool { return !c.lookup(in.tensor).settled }) || !c.inTurn(s) {
				waiting = true
				continue
			}
			c.started[s.index] = true
			// A step is left out with the optional input that it needs, and for a response of a stream, which need
			// not have every output. Otherwise the step's model names what is missing.
			if next, complete, lacks := r.gather(c, s); complete || c == r.root && lacks == nil {
				c.running++
				calls = append(calls, next)
			} else {
				c.leaveOut(s, lacks)
				again = true
			}
		}
	}
	for _, child := range c.children {
		calls = r.advance(child, calls)
	}
	if !waiting && c.running == 0 && !c.ended && (c.failed() || !r.awaitsOutputs(c)) {
		if c.ended = true; c.done != nil {
			close(c.done)
		}
	}
	return calls
}

// gather returns the call to a step whose inputs are settled, whether it has every required one,
// and the optional input of the ensemble that is the reason if not.
func (r *run) gather(c *scope, s *step) (next *call, complete bool, lacks *tensor) {
	next, complete = &call{run: r, scope: c, step: s, inputs: make([]backend.Tensor, 0, len(s.inputs)), ctx: c.ctx}, true
	for _, in := range s.inputs {
		v := c.lookup(in.tensor)
		if next.sequence = cmp.Or(next.sequence, v.sequence); v.present {
			next.inputs = append(next.inputs, in.adaptForStep(v.Tensor))
		} else if in.port != nil && !in.port.optional {
			complete, lacks = false, cmp.Or(lacks, v.lacks)
		} else if in.port == nil { // Only the model can tell whether it does without.
			complete = false
		}
	}
	return next, complete, lacks
}

func (c *scope) settle(s *step) {
	for _, out := range s.outputs {
		c.values[out.tensor.index].settled = true
	}
}

func (c *scope) leaveOut(s *step, lacks *tensor) {
	for _, out := range s.outputs {
		c.values[out.tensor.index] = value{settled: true, lacks: lacks}
	}
}

// keep takes the tensors of a step's response, and its parameters if it has an output of the ensemble.
func (c *scope) keep(from *call, response *backend.Response) {
	r, s, sequence := from.run, from.step, from.sequence
	if len(response.Parameters) > 0 {
		after, set, err := sequenceAfter(r.sequenceOr(sequence), response.Parameters)
		if err != nil {
			c.fail(fmt.Errorf("in ensemble '%s', %v: %w", r.name, s, err))
		} else if set {
			sequence = &after
		}
	}
	for _, out := range s.outputs {
		c.values[out.tensor.index].sequence = sequence
		if at := slices.IndexFunc(response.Outputs, func(t backend.Tensor) bool { return t.Name == out.name }); at >= 0 {
			c.set(out.tensor, &response.Outputs[at])
			size := int64(len(response.Outputs[at].Data))
			c.counted += size
			r.permit.Charge(size)
		}
	}
	if len(response.Parameters) > 0 && slices.ContainsFunc(r.outputs, func(out link) bool { return out.tensor.producer == s }) {
		if c.params == nil {
			c.params = backend.Parameters{}
		}
		maps.Copy(c.params, response.Parameters)
	}
}

func (r *run) sequenceOr(set *backend.Sequence) backend.Sequence {
	return *cmp.Or(set, &r.request.Sequence)
}

func (r *run) release(c *scope) {
	r.permit.Return(c.counted)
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
		r.release(r.root)
		r.cancel()
	}
	if r.decoupled && !response.Empty() {
		go send() // It may block, which the model that answered last must not.
	} else {
		send()
	}
}
