package service

import (
	"context"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/budget"
	"github.com/nerite-server/nerite/internal/tracing"
	"github.com/nerite-server/nerite/repository"
	"github.com/nerite-server/nerite/server/internal/shm"
)

// A Call is one client's inference request. A front end decodes into it, and then calls Bind,
// Submit or Await, and in any case Close. The Call holds its inputs until it is submitted.
type Call struct {
	Model, Version string
	backend.Request
	// The parameters that shape the response.
	BinaryOutput, EmptyFinal bool
	// Bound is the model, once Bind has found it.
	Bound *repository.Model
	// Permit counts the call's memory. A front end sets it before it decodes, or else Bind takes that of the context.
	Permit *budget.Permit

	unreserved int // What Reserve has yet to put on the permit.
	borrowed   bool
	windows    map[string]shm.Window
	classes    map[string]uint64
	waiting    atomic.Bool
	answer     chan backend.Response
}

// Want adds a requested output.
func (c *Call) Want(name string, parameters backend.Parameters) {
	c.Outputs = append(c.Outputs, name)
	if len(parameters) > 0 {
		if c.OutputParameters == nil {
			c.OutputParameters = map[string]backend.Parameters{}
		}
		c.OutputParameters[name] = parameters
	}
}

// SetParameter adds a request parameter.
func (c *Call) SetParameter(key string, value any) {
	if c.Parameters == nil {
		c.Parameters = backend.Parameters{}
	}
	c.Parameters[key] = value
}

// Bind interprets the call's parameters and borrows its model.
func (s *Service) Bind(ctx context.Context, c *Call, header func(string) string) (err error) {
	if c.Permit == nil {
		c.Permit = budget.From(ctx)
	}
	tracing.From(ctx).Describe(c.Model, c.ID)
	if c.Context = ctx; s.Tracer.Active() {
		c.Context = s.Tracer.Begin(ctx, c.Model, header("traceparent"), header("tracestate"))
	}
	if err := c.takeParameters(); err != nil {
		return err
	}
	if c.Bound, err = s.Repository.Acquire(ctx, c.Model, c.Version, c.Sequence); err != nil {
		return err
	}
	c.borrowed, c.Version = true, c.Bound.VersionName
	for i := range c.Inputs {
		if InSharedMemory(c.Inputs[i].Parameters) {
			if err := s.readInput(c, &c.Inputs[i]); err != nil {
				return err
			}
		}
		if err := c.reserveStrings(&c.Inputs[i]); err != nil {
			return err
		}
	}
	for name, parameters := range c.OutputParameters {
		if err := s.prepareOutput(c, name, parameters); err != nil {
			return err
		}
	}
	return nil
}

func unsigned(value any) (uint64, bool) {
	if signed, ok := value.(int64); ok {
		return uint64(signed), signed >= 0
	}
	number, ok := value.(uint64)
	return number, ok
}

// takeParameters moves the parameters that are meant for the server out of the model's.
func (c *Call) takeParameters() error {
	for key, value := range c.Parameters {
		ok, expected := false, "true or false"
		switch key {
		case "sequence_start":
			c.Sequence.Start, ok = value.(bool)
		case "sequence_end":
			c.Sequence.End, ok = value.(bool)
		case "binary_data_output":
			c.BinaryOutput, ok = value.(bool)
		case "triton_enable_empty_final_response":
			c.EmptyFinal, ok = value.(bool)
		case "sequence_id":
			if c.Sequence.ID.Text, ok = value.(string); !ok {
				c.Sequence.ID.Number, ok = unsigned(value)
			}
			expected = "a string or a whole number from 0"
		case "priority":
			c.Priority, ok = unsigned(value)
			expected = "a whole number from 0"
		case "timeout":
			var microseconds uint64
			microseconds, ok = unsigned(value)
			c.Timeout = time.Duration(min(microseconds, math.MaxInt64/2000)) * time.Microsecond // The largest number means never.
			expected = "a whole number of microseconds"
		default:
			if strings.HasPrefix(key, "triton_") {
				return invalid("parameter keys starting with 'triton_' are reserved for Triton usage, and %q is not one that is known", key)
			}
			continue
		}
		if !ok {
			return invalid("invalid value type for '%s' parameter: it is %#v; expected %s", key, value, expected)
		}
		delete(c.Parameters, key)
	}
	return nil
}

func (s *Service) prepareOutput(c *Call, name string, parameters backend.Parameters) error {
	if value, ok := parameters[classificationParameter]; ok {
		count, ok := unsigned(value)
		if !ok {
			return invalid("the classification of output '%s' is %#v; expected the number of classes", name, value)
		}
		if c.classes == nil {
			c.classes = map[string]uint64{}
		}
		c.classes[name] = count
	}
	if !InSharedMemory(parameters) {
		return nil
	}
	if c.classes[name] > 0 {
		return invalid("Output can't set both 'shared_memory_region' and 'classification', as '%s' does", name)
	}
	window, err := s.window(name, parameters)
	if err != nil {
		return err
	}
	if c.windows == nil {
		c.windows = map[string]shm.Window{}
	}
	c.windows[name] = window
	return nil
}

// Submit queues a bound call. Unless it fails, the sender gets responses up to a final one, and
// passes each through Finish.
func (c *Call) Submit(sender backend.Sender) error {
	// The final response may come, and Close be called, before Infer returns.
	request := c.Request
	request.Sender, c.Inputs, c.borrowed = sender, nil, false
	defer c.Bound.Release()
	defer backend.Release(request.Inputs)
	return c.Bound.Infer(&request)
}

// Finish applies classification and shared memory to a response. What it returns borrows from
// the original.
func (c *Call) Finish(response backend.Response) backend.Response {
	if response.Err != nil || c.classes == nil && c.windows == nil {
		return response
	}
	outputs := slices.Clone(response.Outputs)
	for i, t := range outputs {
		if count := c.classes[t.Name]; count > 0 && response.Err == nil {
			outputs[i], response.Err = classify(c.Permit, &t, count, c.Bound.Traits.Batched, c.Bound.Labels(t.Name))
		}
	}
	if response.Err == nil {
		response.Err = c.writeOutputs(outputs)
	}
	if response.Outputs = outputs; response.Err != nil {
		response.Outputs = nil
	}
	return response
}

type onlyResponse struct{ *Call }

func (o onlyResponse) Send(response backend.Response) {
	if o.waiting.Swap(false) {
		backend.Retain(response.Outputs)
		o.Permit.Charge(SizeOf(response.Outputs))
		o.answer <- response
	}
}

// Await submits a bound call and hands its only response to use, which may not keep the tensors.
func (c *Call) Await(use func(*backend.Response) error) error {
	if c.Bound.Traits.Decoupled {
		return backend.Errorf(backend.Unsupported, "this call doesn't support models with decoupled transaction policy, "+
			"such as '%s'; use a gRPC stream or generate_stream", c.Model)
	}
	c.answer = make(chan backend.Response, 1)
	c.waiting.Store(true)
	if err := c.Submit(onlyResponse{c}); err != nil {
		return err
	}
	var response backend.Response
	select {
	case response = <-c.answer:
	case <-c.Context.Done():
		if c.waiting.Swap(false) {
			return c.Context.Err()
		}
		response = <-c.answer
	}
	defer backend.Release(response.Outputs)
	defer c.Permit.Return(SizeOf(response.Outputs))
	if response = c.Finish(response); response.Err != nil {
		return response.Err
	}
	return use(&response)
}

// Close gives back whatever the call still holds.
func (c *Call) Close() {
	backend.Release(c.Inputs)
	if c.Inputs = nil; c.borrowed {
		c.borrowed = false
		c.Bound.Release()
	}
	for _, window := range c.windows {
		window.Close()
	}
	c.windows = nil
}
