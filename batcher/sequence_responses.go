package batcher

import (
	"slices"
	"time"

	"github.com/nerite-server/nerite/backend"
)

// sendInSequence keeps the state that a response carries, passes the rest on, and lets the
// sequence go on if the job is through.
func (b *Batcher) sendInSequence(job *Job, response backend.Response) {
	s := b.sequences
	state, response := s.tensors.split(job, response)
	reschedule := response.Reschedule
	response.Reschedule = false

	if len(state) > 0 {
		b.mu.Lock()
		if q := job.sequence; q.running == job {
			q.keep(state)
		}
		b.unlock()
	}
	added := job.Inputs[job.own:]
	job.deliver(response)
	if !response.Final && !reschedule {
		return
	}
	backend.Release(added)
	if !s.untilFinal {
		return
	}

	b.mu.Lock()
	defer b.unlock()
	now := time.Now()
	if reschedule {
		b.count(job, 1)
		s.reschedule(job)
	} else {
		s.advance(job, now)
	}
	b.dispatch(now)
}

// keep replaces the states of the same names.
func (q *sequence) keep(state []backend.Tensor) {
	backend.Retain(state)
	for _, tensor := range state {
		i := slices.IndexFunc(q.state, func(old backend.Tensor) bool { return old.Name == tensor.Name })
		q.state[i].Buffer.Release()
		q.state[i] = tensor
	}
}

// reschedule makes the job the next of its sequence again, behind the other sequences.
func (s *sequencer) reschedule(job *Job) {
	q := job.sequence
	if q.running != job {
		s.reject(job, q.lost)
		return
	}
	s.arrivals++
	job.rank.arrival = s.arrivals
	job.Inputs, job.Sequence.Start = job.Inputs[:job.own:job.own], false
	job.setPlace(Waiting)
	q.running, q.jobs = nil, slices.Insert(q.jobs, 0, job)
}

// Holds reports whether the sequence is under way here and expects more requests.
func (b *Batcher) Holds(id backend.SequenceID) bool {
	if b.sequences == nil {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	q := b.sequences.known[id]
	return q != nil && q.open && q.lost == nil
}

// SequencesEnded returns a channel that is closed as soon as no sequence is under way.
func (b *Batcher) SequencesEnded() <-chan struct{} {
	if b.sequences == nil {
		ended := make(chan struct{})
		close(ended)
		return ended
	}
	b.mu.Lock()
	defer b.unlock()
	if b.noneOpen == nil {
		b.noneOpen = make(chan struct{})
	}
	return b.noneOpen
}
