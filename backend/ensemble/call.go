package ensemble

import (
	"context"
	"fmt"
	"slices"
	"sync"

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
	// sequence is the place that an earlier step has set, or nil for that of the request.
	sequence *backend.Sequence

	// For a decoupled step: a scope for each response, in order.
	ctx       context.Context
	cancel    context.CancelFunc
	responses chan *scope
	underWay  sync.WaitGroup
}

func (c *call) submit(refusal error) {
	r, s, parent := c.run, c.step, c.run.request
	if s.decoupled {
		c.ctx, c.cancel = context.WithCancel(c.ctx)
		c.responses = make(chan *scope, window)
		go c.relay()
	}
	if refusal == nil && s.noRows != nil && len(c.inputs) > 0 && !slices.ContainsFunc(c.inputs, hasRows) {
		c.Send(backend.Response{Outputs: s.noRows, Final: true})
		return
	}
	if refusal == nil {
		refusal = r.host.Infer(s.model, s.version, &backend.Request{
			Context: c.ctx, ID: parent.ID, Inputs: c.inputs, Outputs: s.outputNames, Parameters: parent.Parameters,
			Priority: parent.Priority, Timeout: parent.Timeout, Sequence: r.sequenceOr(c.sequence),
			HoldsCaller: parent.HoldsCaller, Sender: c,
		})
	}
	if s.stateful && s.within == nil {
		r.passTurn(1)
	} else if s.stateful {
		r.update(c.scope.parent, func() { c.scope.submitted = append(c.scope.submitted, s) })
	}
	if refusal != nil {
		c.Send(backend.Response{Err: refusal, Final: true})
	}
}

func hasRows(t backend.Tensor) bool { return len(t.Shape) == 0 || t.Shape[0] != 0 }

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
		if c.scope.keep(c, &response); response.Final {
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
			child.keep(c, response)
			child.settle(c.step)
		})
		c.underWay.Add(1)
		c.responses <- child
		if !response.Final && r.permit.Overdrawn() { // The window counts responses, whatever their size.
			c.underWay.Wait()
		}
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
		failed, response := child.failed(), backend.Response{}
		if !failed {
			response = r.response(child)
		}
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
			r.release(child)
		})
		c.underWay.Done()
	}
	r.update(c.scope, func() { c.scope.running-- })
}
