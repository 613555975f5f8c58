package ensemble

import (
	"context"
	"fmt"
	"slices"

	"github.com/nerite-server/nerite/backend"
)

// window is how many responses of a decoupled step may be on their way through the steps after it.
const window = 64

// A call is one request to a step's model.
type call struct {
	run    *run
	scope  *scope
	step   *step
	inputs []backend.Tensor

	// For a decoupled step: a scope for each response, in order.
	ctx       context.Context
	cancel    context.CancelFunc
	responses chan *scope
}

func (r *run) newCall(c *scope, s *step, inputs []backend.Tensor) *call {
	return &call{run: r, scope: c, step: s, inputs: inputs, ctx: c.ctx}
}

func (c *call) submit(refusal error) {
	r, s, parent := c.run, c.step, c.run.request
	if s.decoupled {
		c.ctx, c.cancel = context.WithCancel(c.ctx)
		c.responses = make(chan *scope, window)
		go c.relay()
	}
	if refusal == nil {
		refusal = r.host.Infer(s.model, s.version, &backend.Request{
			Context: c.ctx, ID: parent.ID, Inputs: c.inputs, Outputs: s.outputNames, Parameters: parent.Parameters,
			Priority: parent.Priority, Timeout: parent.Timeout, Sequence: parent.Sequence,
			HoldsCaller: parent.HoldsCaller, Sender: c,
		})
	}
	if s.stateful && s.within == nil {
		r.passTurn(1)
	}
	if refusal != nil {
		c.Send(backend.Response{Err: refusal, Final: true})
	}
}

func (c *call) Send(response backend.Response) {
	r, s := c.run, c.step
	// The step was reloaded as decoupled since the ensemble was checked, and only one response has a place.
	if !s.decoupled && !response.Final {
		response = backend.Response{Err: backend.Errorf(backend.Unavailable,
			"its model is now decoupled, and the ensemble was loaded for one that is not; the index says if it no longer fits")}
	}
	if response.Final {
		s.gate.leave()
	}
	if response.Err != nil {
		response.Err = fmt.Errorf("in ensemble '%s', %v: %w", r.name, s, response.Err)
	}
	if s.decoupled {
		c.stream(&response)
		return
	}
	r.update(c.scope, func() {
		c.scope.fail(response.Err)
		if r.keep(c.scope, s, &response); response.Final {
			c.scope.settle(s)
			c.scope.running--
		}
	})
}

// stream starts the steps that follow a response, and blocks while too many are under way.
func (c *call) stream(response *backend.Response) {
	r := c.run
	if !response.Empty() {
		child := r.newScope(c.ctx, c.step, c.scope)
		child.done = make(chan struct{})
		r.update(child, func() {
			c.scope.children = append(c.scope.children, child)
			child.fail(response.Err)
			r.keep(child, c.step, response)
			child.settle(c.step)
		})
		c.responses <- child
	}
	if response.Final {
		close(c.responses)
	}
}

// relay sends the outputs of each response in order, and ends with the step. A failure is passed
// up only after the responses before it.
func (c *call) relay() {
	r := c.run
	defer c.cancel()
	for child := range c.responses {
		<-child.done
		r.mu.Lock()
		failed, response := child.failed(), r.response(child)
		r.mu.Unlock()
		if failed {
			c.cancel()
		} else if !response.Empty() {
			r.sending.Lock()
			r.request.Send(response)
			r.sending.Unlock()
		}
		r.update(c.scope, func() {
			c.scope.fail(child.err)
			c.scope.children = slices.DeleteFunc(c.scope.children, func(other *scope) bool { return other == child })
			child.release()
		})
	}
	r.update(c.scope, func() { c.scope.running-- })
}
