package backend

import (
	"context"
	"strconv"
	"time"
)

// Parameters holds values of type bool, int64, uint64, float64 or string. Those that an MLServer
// runtime gets or returns may also be JSON.
type Parameters map[string]any

// JSON is the text of an object or a list. HTTP nests it, and gRPC sends it as a string.
type JSON string

// A Request asks one model for an inference. A model may change only its Compute times.
type Request struct {
	// Context ends when the caller has cancelled, left or run out of time. The model must end
	// the request even then.
	Context context.Context
	ID      string
	// Inputs reach a model validated against its config, in the shapes that reshape asks for,
	// and with the batch dimension if it has one. A sequence's control and state tensors follow.
	Inputs []Tensor
	// Outputs names what is wanted. A caller may leave it empty for everything; a model finds it
	// filled in, and may return more.
	Outputs []string
	// OutputParameters holds what the caller said about the outputs, by their names.
	OutputParameters map[string]Parameters
	// FromJSON is true if the inputs came as JSON, so that BYTES elements are known to be text.
	FromJSON bool
	// Parameters has none of the scheduling parameters, which are the next three fields.
	Parameters Parameters
	// Priority 1 is the most urgent, and 0 is the model's default.
	Priority uint64
	// Timeout bounds the wait in a queue whose policy allows that. Zero leaves the default.
	Timeout  time.Duration
	Sequence Sequence
	// HoldsCaller is set by an instance that cannot take another batch before this request ends.
	// The server uses it to refuse a call that could only deadlock.
	HoldsCaller bool
	// ComputeStart and ComputeEnd may be set by the model, before its final response, to tell
	// the computation from the handling of inputs and outputs in the statistics.
	ComputeStart, ComputeEnd time.Time

	Sender
}

// Input returns the named input, or nil.
func (r *Request) Input(name string) *Tensor {
	for i := range r.Inputs {
		if r.Inputs[i].Name == name {
			return &r.Inputs[i]
		}
	}
	return nil
}

// Reply ends the request with these outputs.
func (r *Request) Reply(outputs ...Tensor) {
	r.Send(Response{Outputs: outputs, Final: true})
}

// Fail ends the request with an error.
func (r *Request) Fail(err error) {
	r.Send(Response{Err: err, Final: true})
}

// Sequence places a request in a stateful sequence.
type Sequence struct {
	ID         SequenceID
	Start, End bool
}

// SequenceID is a number or a text. The zero value means no sequence.
type SequenceID struct {
	Number uint64
	Text   string
}

func (id SequenceID) String() string {
	if id.Text != "" {
		return strconv.Quote(id.Text)
	}
	return strconv.FormatUint(id.Number, 10)
}

// A Response is one answer to a request.
type Response struct {
	// The receiver may keep this slice and each Shape, so the sender must not reuse them.
	Outputs    []Tensor
	Parameters Parameters
	Err        error
	// Final ends the request. A final response with nothing else in it is a bare flag.
	Final bool
	// Reschedule, in place of Final, hands a request of an iterative sequence back to the
	// scheduler, which passes it to Execute again. The rest of the response is delivered.
	Reschedule bool
}

// Empty reports whether the response carries nothing but flags.
func (r *Response) Empty() bool {
	return len(r.Outputs) == 0 && len(r.Parameters) == 0 && r.Err == nil
}

// A Sender receives the responses of one request.
type Sender interface {
	// Send delivers a response, from any goroutine but one call at a time. For a decoupled model
	// it blocks while the reader is behind, until the request's context ends; a bare final flag,
	// or the only response of an ordinary model, never blocks. Whatever follows the final response
	// is dropped.
	Send(response Response)
}

// SenderFunc makes a Sender of a function.
type SenderFunc func(Response)

// Send calls f.
func (f SenderFunc) Send(response Response) { f(response) }
