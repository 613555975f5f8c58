package batcher

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/nerite-server/nerite/backend"
)

// Limits bounds what waits for one model. Zero means no bound.
type Limits struct {
	Requests, Bytes int64
	// Sequences counts those in a slot and those in the backlog.
	Sequences int
}

// SharedLimits bounds what waits for all models together. Zero means no bound.
type SharedLimits struct {
	MaxRequests, MaxBytes int64
	requests, bytes       atomic.Int64
}

type usage struct{ requests, bytes int64 }

// count adds a job to what is waiting, or with a sign of -1 takes it off.
func (b *Batcher) count(job *Job, sign int64) {
	b.waiting.requests += sign
	b.waiting.bytes += sign * job.bytes
	if shared := b.options.Shared; shared != nil {
		shared.requests.Add(sign)
		shared.bytes.Add(sign * job.bytes)
	}
}

func (b *Batcher) admit(job *Job, now time.Time) error {
	if err := b.health(); err != nil {
		return err
	}
	// A model with nothing to do takes any request, whatever the others have piled up.
	if b.waiting.requests == 0 && len(b.idle) > 0 {
		return nil
	}
	limits, shared := b.options.Limits, b.options.Shared
	switch {
	case exceeds(b.waiting.requests+1, limits.Requests):
		return b.overLimit("--max-queued-requests-per-model", limits.Requests)
	case exceeds(b.waiting.bytes+job.bytes, limits.Bytes):
		return b.overLimit("--max-queued-bytes-per-model", limits.Bytes)
	case shared != nil && exceeds(shared.requests.Load()+1, shared.MaxRequests):
		return b.overLimit("--max-queued-requests", shared.MaxRequests)
	case shared != nil && exceeds(shared.bytes.Load()+job.bytes, shared.MaxBytes):
		return b.overLimit("--max-queued-bytes", shared.MaxBytes)
	}
	if !b.options.Admission || b.sequences != nil || len(b.idle) > 0 {
		return nil
	}
	deadline, ok := job.Context.Deadline()
	if !ok {
		return nil
	}
	if need := b.recent.Forecast(b.ahead(job), len(b.instances)); need > deadline.Sub(now) {
		return backend.Errorf(backend.Unavailable, "model '%s' is too busy to answer before the request's "+
			"deadline: it needs about %v and %v are left", b.options.Config.GetName(),
			need.Round(time.Microsecond), deadline.Sub(now).Round(time.Microsecond))
	}
	return nil
}

// ahead returns how many waiting jobs would run before this one.
func (b *Batcher) ahead(job *Job) (count int) {
	q := b.strategy.(*queue)
	for priority, size := range q.sizes {
		if priority <= q.priority(job) {
			count += size
		}
	}
	return count
}

func exceeds(value, limit int64) bool { return limit > 0 && value > limit }

func (b *Batcher) overLimit(flag string, limit int64) error {
	return backend.Errorf(backend.Unavailable, "Exceeds maximum queue size: the request for model '%s' is past %s=%d",
		b.options.Config.GetName(), flag, limit)
}

// overdue reports whether every job is past its deadline.
func overdue(batch []*Job, now time.Time) bool {
	return !slices.ContainsFunc(batch, func(job *Job) bool {
		deadline, ok := job.Context.Deadline()
		return !ok || deadline.After(now)
	})
}
