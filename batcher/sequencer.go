package batcher

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/proto/inference"
)

// sequencer is the strategy of stateful models. A sequence takes a slot on one instance and runs
// its jobs there one at a time; sequences that find no slot wait in the backlog.
type sequencer struct {
	name        string
	settings    *inference.ModelSequenceBatching
	policy      policy
	layout      *backend.Layout
	tensors     sequenceTensors
	maxIdle     time.Duration
	limit       int
	perInstance int
	iterative   bool
	// byPosition is true when a job's place in the batch is its slot.
	byPosition bool
	// untilFinal is true when a job holds up its sequence until its final response, and not only
	// while it is executed: then the next one depends on what it sends.
	untilFinal bool
	reject     func(*Job, error)

	known     map[backend.SequenceID]*sequence
	instances []slotTable
	backlog   []*sequence
	arrivals  uint64
	ready     []*Job // Scratch.
}

// A slotTable holds the slots of one instance. A free slot is nil, or past the end.
type slotTable struct {
	slots []*sequence
	used  int
	down  bool
}

type sequence struct {
	id   backend.SequenceID
	jobs []*Job
	// open is true while more requests may follow without a start flag.
	open           bool
	instance, slot int // The instance is -1 without a slot.
	running        *Job
	state          []backend.Tensor
	lastActive     time.Time
	// lost is why the sequence broke off. It is kept for a while, to tell the requests that follow.
	lost error
}

func newSequencer(options Options, layout *backend.Layout, reject func(*Job, error)) *sequencer {
	config := options.Config
	settings, maxRows := config.GetSequenceBatching(), config.GetMaxBatchSize()
	s := &sequencer{
		name: config.GetName(), settings: settings, layout: layout, reject: reject,
		tensors:     newSequenceTensors(config, options.InitialState),
		maxIdle:     cmp.Or(microseconds(settings.GetMaxSequenceIdleMicroseconds()), time.Second),
		limit:       options.Limits.Sequences,
		perInstance: int(cmp.Or(settings.GetOldest().GetMaxCandidateSequences(), maxRows, 1)),
		iterative:   settings.GetIterativeSequence(),
		known:       map[backend.SequenceID]*sequence{},
		instances:   make([]slotTable, options.Instances),
	}
	s.untilFinal = s.iterative || len(settings.GetState()) > 0
	if oldest := settings.GetOldest(); oldest != nil {
		s.policy = newPolicy(maxRows, oldest.GetPreferredBatchSize(), oldest.GetMaxQueueDelayMicroseconds())
		return s
	}
	s.policy = newPolicy(maxRows, nil, settings.GetDirect().GetMaxQueueDelayMicroseconds())
	s.policy.enough = int(math.Ceil(float64(settings.GetDirect().GetMinimumSlotUtilization() * float32(maxRows))))
	// Without a ready control a model could not tell a filler from a request.
	s.byPosition = s.tensors.hasReadyControl()
	return s
}

func (s *sequencer) add(job *Job, now time.Time) error {
	s.arrivals++
	job.rank.arrival = s.arrivals
	if s.iterative {
		job.Sequence = backend.Sequence{ID: cmp.Or(job.Sequence.ID, s.tensors.makeID(s.arrivals)), Start: true}
	}
	id := job.Sequence.ID
	q := s.known[id]
	if err := s.check(job, q); err != nil {
		return err
	}
	if q == nil || q.lost != nil {
		q = &sequence{id: id, instance: -1}
		s.known[id] = q
		s.backlog = append(s.backlog, q)
	}
	q.jobs, q.lastActive = append(q.jobs, job), now
	q.open = !job.Sequence.End && !s.iterative
	job.sequence = q
	s.assignSlots()
	if q.instance < 0 && job.Timeout > 0 {
		job.expires = now.Add(job.Timeout)
	}
	return nil
}

func (s *sequencer) check(job *Job, q *sequence) error {
	id, start := job.Sequence.ID, job.Sequence.Start
	switch {
	case id == backend.SequenceID{}:
		return backend.Errorf(backend.InvalidArgument, "inference request to model '%s' must specify a "+
			"non-zero or non-empty correlation ID: the model is stateful, so set sequence_id", s.name)
	case job.Rows != 1:
		return backend.Errorf(backend.InvalidArgument, "inference request to model '%s' must specify "+
			"batch-size 1 due to requirements of sequence batcher, got %d", s.name, job.Rows)
	case !start && q != nil && q.lost != nil:
		return q.lost
	case !start && (q == nil || !q.open):
		return backend.Errorf(backend.InvalidArgument, "inference request for sequence %v to model '%s' must "+
			"specify the START flag on the first request of the sequence; a sequence also ends when it "+
			"is idle for %v", id, s.name, s.maxIdle)
	case q == nil && s.limit > 0 && len(s.known) >= s.limit:
		return backend.Errorf(backend.Unavailable,
			"model '%s' cannot start sequence %v: it is past --max-sequences=%d", s.name, id, s.limit)
	}
	return s.tensors.checkID(id)
}

// assignSlots moves sequences from the backlog to the least used instances, while slots are free.
func (s *sequencer) assignSlots() {
	for len(s.backlog) > 0 {
		best := -1
		for i := range s.instances {
			if h := &s.instances[i]; !h.down && h.used < s.perInstance && (best < 0 || h.used < s.instances[best].used) {
				best = i
			}
		}
		if best < 0 {
			return
		}
		q, h := s.backlog[0], &s.instances[best]
		s.backlog[0], s.backlog = nil, s.backlog[1:]
		if q.slot = slices.Index(h.slots, nil); q.slot < 0 {
			q.slot, h.slots = len(h.slots), append(h.slots, nil)
		}
		q.instance, h.slots[q.slot] = best, q
		h.used++
	}
}

// freeSlot takes the sequence off its instance and drops its state. The caller calls assignSlots.
func (s *sequencer) freeSlot(q *sequence) {
	if q.instance >= 0 {
		s.instances[q.instance].slots[q.slot] = nil
		s.instances[q.instance].used--
	}
	backend.Release(q.state)
	q.instance, q.state, q.running = -1, nil, nil
}

func (s *sequencer) next(instance int, now time.Time, batch []*Job) ([]*Job, time.Duration) {
	s.ready = s.ready[:0]
	for _, q := range s.instances[instance].slots {
		if q != nil && q.running == nil && len(q.jobs) > 0 {
			s.ready = append(s.ready, q.jobs[0])
		}
	}
	slices.SortFunc(s.ready, byRank)
	chosen, wait := s.choose(s.ready, now)
	for _, job := range chosen {
		q := job.sequence
		q.running, q.jobs[0], q.jobs = job, nil, q.jobs[1:]
		s.tensors.attach(job)
		batch = append(batch, job)
	}
	clear(s.ready)
	if s.byPosition && len(batch) > 0 {
		batch = s.bySlot(batch)
	}
	return batch, wait
}

// choose returns the jobs to run now or, if none, how long to wait. Jobs share a batch only if
// their inputs and states fit, so sequences whose states grow form several groups. The oldest
// group that is ready runs, and one that waits for more jobs holds up no other.
func (s *sequencer) choose(ready []*Job, now time.Time) (chosen []*Job, wait time.Duration) {
	for len(ready) > 0 {
		first, size := ready[0], 1
		for i := 1; i < len(ready); i++ {
			job := ready[i]
			if s.layout.Fits(first.Inputs, job.Inputs) && s.layout.Fits(s.tensors.stateFor(first), s.tensors.stateFor(job)) {
				copy(ready[size+1:i+1], ready[size:i]) // The others stay in order behind the group.
				ready[size] = job
				size++
			}
		}
		n, delay := cut(ready[:size], &s.policy, now)
		if n > 0 {
			return ready[:n], 0
		}
		if ready = ready[size:]; wait == 0 || delay < wait {
			wait = delay
		}
	}
	return nil, wait
}

// bySlot puts each job at the index of its slot, and fillers in the gaps.
func (s *sequencer) bySlot(jobs []*Job) []*Job {
	slices.SortFunc(jobs, func(a, b *Job) int { return a.sequence.slot - b.sequence.slot })
	batch := make([]*Job, 0, jobs[len(jobs)-1].sequence.slot+1)
	for _, job := range jobs {
		for len(batch) < job.sequence.slot {
			batch = append(batch, s.tensors.filler(job))
		}
		batch = append(batch, job)
	}
	return batch
}

func (s *sequencer) executed(batch []*Job, now time.Time) {
	for _, job := range batch {
		if !s.untilFinal && !job.filler {
			s.advance(job, now)
		}
	}
}

// advance lets the sequence go on after a job.
func (s *sequencer) advance(job *Job, now time.Time) {
	q := job.sequence
	if q.running != job {
		return // The sequence broke off meanwhile.
	}
	q.running, q.lastActive = nil, now
	if !job.Sequence.End && !s.iterative {
		return
	}
	s.freeSlot(q)
	if len(q.jobs) > 0 { // The id is in use again, and takes its turn like any other.
		s.backlog = append(s.backlog, q)
	} else {
		delete(s.known, q.id)
	}
	s.assignSlots()
}

// abort fails a sequence and its waiting jobs. The caller calls prune.
func (s *sequencer) abort(q *sequence, cause error) {
	q.lost = backend.Errorf(backend.Unavailable,
		"sequence %v of model '%s' lost its state and must start again: %w", q.id, s.name, cause)
	q.lastActive = time.Now()
	for _, job := range q.jobs {
		s.reject(job, cmp.Or(job.cancellation(), q.lost))
	}
	q.jobs = nil
	s.freeSlot(q)
	if !q.open {
		delete(s.known, q.id)
	}
}

func (s *sequencer) prune() {
	s.backlog = slices.DeleteFunc(s.backlog, func(q *sequence) bool { return q.lost != nil })
	s.assignSlots()
}

func (s *sequencer) sweep(now time.Time) time.Time {
	for _, q := range s.known {
		if len(q.jobs) == 0 && q.running == nil && now.Sub(q.lastActive) >= s.maxIdle {
			s.freeSlot(q)
			delete(s.known, q.id)
		}
		// A sequence cannot go on with one of its requests missing.
		for _, job := range q.jobs {
			err := job.cancellation()
			if err == nil && q.instance < 0 && !job.expires.IsZero() && !now.Before(job.expires) {
				err = job.expiry()
			}
			if err != nil {
				s.abort(q, err)
				break
			}
		}
	}
	s.prune()
	return time.Time{}
}

func (s *sequencer) setHealth(instance int, reason error) {
	h := &s.instances[instance]
	if h.down = reason != nil; h.down {
		for _, q := range h.slots {
			if q != nil {
				s.abort(q, reason)
			}
		}
	}
	s.prune()
}

func (s *sequencer) flush(reason error) {
	for _, q := range s.known {
		if q.lost == nil {
			s.abort(q, reason)
		}
	}
	s.prune()
}

// open returns the number of sequences that are under way.
func (s *sequencer) open() int {
	count := len(s.backlog)
	for i := range s.instances {
		count += s.instances[i].used
	}
	return count
}
