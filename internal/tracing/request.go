package tracing

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// longestID bounds an id that a client chooses.
	longestID = 128
	// mostRuns bounds the periods that a Request remembers apart.
	mostRuns = 64
)

// A Request is what the server notes about each call of a client, traced or not: its id, and where
// its time went. It is also the call's context, which is how it reaches every model that takes part.
// A nil Request notes nothing.
type Request struct {
	context.Context

	mu     sync.Mutex // Guards the fields below.
	id     string
	model  string
	queued time.Time // When the first model got it.
	// runs are the periods, from that time, in which some model worked on it. They are in order and do not overlap.
	runs  []period
	first [1]period
}

type period struct{ from, to time.Duration }

// NewRequest returns a Request with the id that its client chose, if that is fit for a header and a log.
func NewRequest(ctx context.Context, id string) *Request {
	r := &Request{Context: ctx}
	if r.runs = r.first[:0]; fitID(id) {
		r.id = id
	}
	return r
}

func fitID(id string) bool {
	return id != "" && len(id) <= longestID && !strings.ContainsFunc(id, func(c rune) bool { return c <= ' ' || c > '~' })
}

type requestKey struct{}

// Value implements context.Context.
func (r *Request) Value(key any) any {
	if key == (requestKey{}) {
		return r
	}
	return r.Context.Value(key)
}

// From returns the Request that a context belongs to, or nil if no client sent it.
func From(ctx context.Context) *Request {
	r, _ := ctx.Value(requestKey{}).(*Request)
	return r
}

// Describe notes the model that was asked for, and takes the id in the message if there is none yet.
func (r *Request) Describe(model, id string) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.model = model; r.id == "" && fitID(id) {
		r.id = id
	}
}

// Model returns what Describe noted.
func (r *Request) Model() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.model
}

// ID returns the id, and makes one up if the client has given none so far.
func (r *Request) ID() string {
	if r == nil {
		return ""
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.id == "" {
		var bits [8]byte
		binary.BigEndian.PutUint64(bits[:], rand.Uint64())
		r.id = hex.EncodeToString(bits[:])
	}
	return r.id
}

// Ran notes a model's part in the request, as it ends. One that never started has only waited.
func (r *Request) Ran(queued, started, ended time.Time) {
	if r == nil {
		return
	}
	if started.IsZero() {
		started = ended
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.queued.IsZero() {
		r.queued = queued
	}
	if earlier := r.queued.Sub(queued); earlier > 0 {
		for i := range r.runs {
			r.runs[i] = period{r.runs[i].from + earlier, r.runs[i].to + earlier}
		}
		r.queued = queued
	}
	run := period{started.Sub(r.queued), ended.Sub(r.queued)}
	for n := len(r.runs); n > 0 && r.runs[n-1].to >= run.from; n-- {
		run, r.runs = period{min(run.from, r.runs[n-1].from), max(run.to, r.runs[n-1].to)}, r.runs[:n-1]
	}
	if r.runs = append(r.runs, run); len(r.runs) > mostRuns { // Joining the oldest two keeps the sum.
		r.runs[1].from -= r.runs[0].to - r.runs[0].from
		r.runs = slices.Delete(r.runs, 0, 1)
	}
}

// Times divides the time from the first queue to the end of the last model: compute is when any
// model worked on the request, and queue is the rest. It reports false until a model has ended.
func (r *Request) Times() (queue, compute time.Duration, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, run := range r.runs {
		compute += run.to - run.from
		queue = run.to - compute
	}
	return queue, compute, len(r.runs) > 0
}
