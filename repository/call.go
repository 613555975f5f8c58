package repository

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/batcher"
	"github.com/nerite-server/nerite/internal/budget"
	"github.com/nerite-server/nerite/internal/stats"
	"github.com/nerite-server/nerite/internal/tracing"
)

// A call is one request from its validation to its final response. It holds the model and the
// inputs for that long.
type call struct {
	job    batcher.Job
	model  *Model
	out    backend.Sender
	inputs []backend.Tensor
	wanted []string
	span   *tracing.Span
	waiter *waiter
	permit *budget.Permit
	index  int // In the model's callSet.

	// A drain may answer the caller before the model does. The lock keeps that answer from
	// overtaking a response that is not final.
	answered atomic.Bool
	sending  sync.Mutex

	err       error // The first.
	responses int
	previous  time.Time // Of the latest response.
	tokens    tokenProgress
}

// Infer validates a request and queues it, as backend.Host describes. The model must be borrowed.
func (m *Model) Infer(request *backend.Request) error {
	c := &call{model: m, out: request.Sender, permit: budget.From(request.Context)}
	job := &c.job
	job.Request, job.Out = *request, c
	job.ComputeStart, job.ComputeEnd = time.Time{}, time.Time{}
	var err error
	if job.Inputs, job.Rows, err = m.signature.checkInputs(request.Inputs); err != nil {
		return err
	}
	if job.Outputs, err = m.signature.checkWanted(request.Outputs); err != nil {
		return err
	}
	r := m.repository
	if request.Sequence.Start && m.Traits.Stateful && r.refuseSequences.Load() {
		return backend.Errorf(backend.Unavailable, "the server is stopping, and model '%s' starts no more sequences", m.Name)
	}
	if err := r.waits.add(c); err != nil {
		return err
	}
	c.inputs, c.wanted = job.Inputs, job.Outputs
	job.Context, c.span = tracing.Start(job.Context, m.Name, m.Version, job.ID)
	m.borrowers.Add(1)
	c.permit.Retain() // The inputs are held even after the caller has left.
	backend.Retain(c.inputs)
	m.calls.add(c)
	if err := m.batcher.Enqueue(job); err != nil {
		c.err = err
		c.record()
		c.release()
		if !c.answered.Swap(true) {
			return err
		}
	}
	return nil
}

// Send takes a response from the batcher, which sees to it that only one is final.
func (c *call) Send(response backend.Response) {
	if response.Err == nil {
		response.Outputs, response.Err = c.model.signature.checkOutputs(response.Outputs, c.wanted)
	}
	if response.Err != nil {
		if response.Outputs = nil; c.err == nil {
			c.err = response.Err
		}
	}
	c.recordTokens(response.Outputs)
	if c.model.Traits.Decoupled {
		c.recordResponse(&response)
	}
	if !response.Final {
		c.sending.Lock()
		defer c.sending.Unlock()
		if !response.Empty() && !c.answered.Load() {
			c.out.Send(response)
		}
		return
	}
	c.record() // First, so that a client who has its answer finds it in the statistics.
	if !c.answered.Swap(true) {
		c.out.Send(response)
	}
	c.release()
}

// abort answers the caller in the model's place. The inputs stay valid until the model ends the request.
func (c *call) abort(reason error) {
	c.sending.Lock()
	defer c.sending.Unlock()
	if !c.answered.Swap(true) {
		c.out.Send(backend.Response{Err: reason, Final: true})
	}
}

func (c *call) outcome(err error) stats.Outcome {
	switch code := backend.CodeOf(err); {
	case err == nil:
		return stats.Success
	case code == backend.Cancelled || code == backend.DeadlineExceeded:
		return stats.Cancelled
	case c.job.Execution != nil:
		return stats.Failed
	case code == backend.Unavailable:
		return stats.Rejected
	}
	return stats.Other
}

func (c *call) recordResponse(response *backend.Response) {
	now := time.Now()
	if c.responses == 0 {
		c.previous = c.job.Queued
	}
	c.model.stats.RecordResponse(c.responses, c.outcome(response.Err), response.Empty(), now.Sub(c.previous))
	c.responses, c.previous = c.responses+1, now
}

func (c *call) record() {
	job, now := &c.job, time.Now()
	c.model.repository.waits.remove(c)
	sample := stats.Sample{Outcome: c.outcome(c.err), Rows: job.Rows}
	sample.Times = [...]time.Time{job.Queued, job.Started, job.Started, now, now}
	if !job.ComputeStart.IsZero() && !job.ComputeEnd.IsZero() {
		sample.Times[2], sample.Times[3] = job.ComputeStart, job.ComputeEnd
	}
	batchRows := 0
	if job.Execution != nil {
		if batchRows = job.Execution.Rows; c.err == nil && !job.Execution.Counted.Swap(true) {
			sample.BatchRows = batchRows
		}
	}
	c.model.stats.Record(&sample)
	c.model.lastUsed.Store(now.UnixNano())
	if !c.model.Traits.Ensemble { // Its steps tell when it waits.
		tracing.From(job.Context).Ran(job.Queued, job.Started, now)
	}
	if c.span != nil {
		c.span.End(job.Queued, job.Started, now, batchRows, c.err)
	}
}

func (c *call) release() {
	backend.Release(c.inputs)
	c.permit.Release()
	c.model.calls.remove(c)
	c.model.Release()
}
