package batcher

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/budget"
)

// Where a job is, unless it is being executed by the instance of that index.
const (
	Waiting  = -1
	Executed = -2
)

// An Execution is shared by the jobs of one batch.
type Execution struct {
	Rows int
	// Counted is for the owner of the jobs, to count the batch once.
	Counted atomic.Bool
}

// A Job is a request on its way through a Batcher. It stands between the model and Out, and
// makes sure that the request ends exactly once.
type Job struct {
	// Request is what the model sees. The Batcher sets its Sender.
	backend.Request
	// Rows is the size of the batch dimension, or 1 where there is none.
	Rows int
	Out  backend.Sender

	// The Batcher sets these. The last two stay zero for a job that never ran.
	Queued, Started time.Time
	Execution       *Execution

	batcher *Batcher
	permit  *budget.Permit
	bytes   int64
	rank    rank
	expires time.Time
	length  int64 // Along the axis that can be padded, or zero.
	turn    *turn
	place   atomic.Int32 // Place plus one, so that a new job is Waiting.
	ended   atomic.Bool

	sequence *sequence
	own      int  // How many of the inputs are the caller's, once the sequencer has added others.
	filler   bool // Holds the place of an idle sequence in a batch, and has no caller.
}

func (j *Job) prepare(b *Batcher, now time.Time) {
	j.Sender, j.batcher, j.Queued, j.own = j, b, now, len(j.Inputs)
	j.permit = budget.From(j.Context)
	for i := range j.Inputs {
		j.bytes += int64(len(j.Inputs[i].Data))
	}
}

func (j *Job) start(instance int, execution *Execution, now time.Time) {
	if j.Started.IsZero() {
		j.Started = now
	}
	j.Execution = execution
	j.setPlace(instance)
}

// Place returns Waiting, Executed, or the instance that is executing the job.
func (j *Job) Place() int { return int(j.place.Load()) - 1 }

func (j *Job) setPlace(place int) { j.place.Store(int32(place) + 1) }

// Send takes a response from the model.
func (j *Job) Send(response backend.Response) {
	b := j.batcher
	if j.filler {
		return
	}
	if response.Reschedule && (b.sequences == nil || !b.sequences.iterative) {
		response = backend.Response{Final: true, Err: backend.Errorf(backend.InvalidArgument,
			"Request is released with TRITONSERVER_REQUEST_RELEASE_RESCHEDULE: the model rescheduled a request, which needs sequence_batching { iterative_sequence: true }")}
	}
	if !b.traits.Decoupled && (!response.Reschedule || !response.Empty()) {
		response.Final = true
	}
	if response.Final {
		response.Reschedule = false
		if j.ended.Swap(true) {
			return
		}
	} else if j.ended.Load() {
		return
	}
	if j.sequence != nil {
		b.sendInSequence(j, response)
	} else {
		j.deliver(response)
	}
}

func (j *Job) deliver(response backend.Response) {
	switch {
	case response.Empty() && !response.Final:
	case j.turn != nil:
		j.turn.send(j, response)
	default:
		j.Out.Send(response)
	}
}

// abandon ends a job that no instance holds.
func (j *Job) abandon(err error) {
	if !j.ended.Swap(true) {
		j.deliver(backend.Response{Err: err, Final: true})
	}
}

// cancellation returns the error that ends a job whose caller is gone, or nil.
func (j *Job) cancellation() error {
	switch err := j.Context.Err(); {
	case err == nil:
		return nil
	case errors.Is(err, context.DeadlineExceeded):
		return backend.Errorf(backend.DeadlineExceeded, "the request's deadline passed while it was queued")
	}
	return backend.Errorf(backend.Cancelled, "the request was cancelled while it was queued")
}

func (j *Job) expiry() error {
	phrase := "Request timeout expired"
	if j.sequence != nil {
		phrase = "timeout of the corresponding sequence has been expired. " + phrase
	}
	return backend.Errorf(backend.Unavailable, "%s: model '%s' did not start it within %v",
		phrase, j.batcher.options.Config.GetName(), j.expires.Sub(j.Queued))
}
