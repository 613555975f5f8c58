package batcher

import (
	"cmp"
	"slices"
	"time"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/proto/inference"
)

// rank orders waiting jobs: by priority, then those in time before those that were delayed by a
// time-out, then by arrival.
type rank struct {
	priority uint64
	late     int
	arrival  uint64
}

func byRank(a, b *Job) int {
	return cmp.Or(cmp.Compare(a.rank.priority, b.rank.priority), a.rank.late-b.rank.late,
		cmp.Compare(a.rank.arrival, b.rank.arrival))
}

// queue is the strategy of stateless models. It keeps jobs in groups that can share a batch, and
// of the groups that are ready runs the one with the most urgent job, so no shape starves.
type queue struct {
	batcher  *Batcher
	settings *inference.ModelDynamicBatching
	policy   policy
	// ordered is true if no job may overtake another. All then wait in one group, and a batch ends
	// at the first job of another shape.
	ordered bool

	groups   []*group
	spare    *group         // An empty one, kept to save allocations.
	sizes    map[uint64]int // By priority.
	arrivals uint64
}

type group struct {
	jobs []*Job // In order of rank, and never empty.
}

func newQueue(b *Batcher) *queue {
	config := b.options.Config
	q := &queue{batcher: b, settings: config.GetDynamicBatching(), sizes: map[uint64]int{}}
	if q.settings != nil {
		q.policy = newPolicy(config.GetMaxBatchSize(), q.settings.GetPreferredBatchSize(),
			q.settings.GetMaxQueueDelayMicroseconds())
	}
	if q.ordered = q.settings.GetPreserveOrdering(); q.ordered {
		q.policy.fits = q.sameShape
	}
	return q
}

// sameShape reports whether two jobs can share a batch without padding.
func (q *queue) sameShape(a, b *Job) bool {
	return a.length == b.length && q.batcher.layout.Fits(a.Inputs, b.Inputs)
}

func (q *queue) rules(priority uint64) *inference.ModelQueuePolicy {
	if rules, ok := q.settings.GetPriorityQueuePolicy()[priority]; ok {
		return rules
	}
	return q.settings.GetDefaultQueuePolicy()
}

func (q *queue) priority(job *Job) uint64 {
	if job.Priority == 0 || job.Priority > q.settings.GetPriorityLevels() {
		return q.settings.GetDefaultPriorityLevel()
	}
	return job.Priority
}

func (q *queue) add(job *Job, now time.Time) error {
	priority := q.priority(job)
	rules := q.rules(priority)
	if limit := int(rules.GetMaxQueueSize()); limit > 0 && q.sizes[priority] >= limit {
		return backend.Errorf(backend.Unavailable,
			"Exceeds maximum queue size: model '%s' has max_queue_size %d", q.batcher.options.Config.GetName(), limit)
	}
	timeout := microseconds(rules.GetDefaultTimeoutMicroseconds())
	if rules.GetAllowTimeoutOverride() && job.Timeout > 0 && (timeout == 0 || job.Timeout < timeout) {
		timeout = job.Timeout
	}
	if timeout > 0 {
		job.expires = now.Add(timeout)
	}
	q.arrivals++
	q.sizes[priority]++
	job.rank = rank{priority: priority, arrival: q.arrivals}

	g := q.groupOf(job)
	at := len(g.jobs)
	if at > 0 && byRank(job, g.jobs[at-1]) < 0 {
		at, _ = slices.BinarySearchFunc(g.jobs, job, byRank)
	}
	g.jobs = slices.Insert(g.jobs, at, job)
	return nil
}

func (q *queue) groupOf(job *Job) *group {
	job.length = q.batcher.layout.Length(job.Inputs)
	for _, g := range q.groups {
		if q.policy.maxRows == 0 || q.ordered || q.sameShape(g.jobs[0], job) {
			return g
		}
	}
	g := q.spare
	if g == nil {
		g = &group{}
	}
	q.groups, q.spare = append(q.groups, g), nil
	return g
}

func (q *queue) next(_ int, now time.Time, batch []*Job) ([]*Job, time.Duration) {
	for len(batch) == 0 {
		g, n, wait := q.choose(now)
		if g == nil {
			return batch, wait
		}
		batch = q.fill(batch, g, n, now)
		q.dropEmptyGroups()
	}
	return batch, 0
}

// take moves the first n jobs of a group to the batch, and rejects those that were cancelled.
func (q *queue) take(batch []*Job, g *group, n int) []*Job {
	for _, job := range g.jobs[:n] {
		q.sizes[job.rank.priority]--
		if err := job.cancellation(); err != nil {
			q.batcher.reject(job, err)
		} else {
			batch = append(batch, job)
		}
	}
	clear(g.jobs[:n])
	if n < len(g.jobs) {
		g.jobs = g.jobs[n:]
	} else {
		g.jobs = g.jobs[:0]
	}
	return batch
}

// choose returns the group to run and how many of its jobs, or else how long to wait.
func (q *queue) choose(now time.Time) (best *group, n int, wait time.Duration) {
	for _, g := range q.groups {
		if best != nil && byRank(g.jobs[0], best.jobs[0]) > 0 {
			continue
		}
		if count, delay := cut(g.jobs, &q.policy, now); count > 0 {
			best, n = g, count
		} else if wait == 0 || delay < wait {
			wait = delay
		}
	}
	return best, n, wait
}

func (q *queue) dropEmptyGroups() {
	q.groups = slices.DeleteFunc(q.groups, func(g *group) bool {
		if len(g.jobs) == 0 {
			q.spare = g
		}
		return len(g.jobs) == 0
	})
}

func (q *queue) sweep(now time.Time) (next time.Time) {
	delayed := false
	q.drop(func(job *Job) error {
		switch {
		case job.expires.IsZero():
		case now.Before(job.expires):
			if next.IsZero() || job.expires.Before(next) {
				next = job.expires
			}
		case q.rules(job.rank.priority).GetTimeoutAction() == inference.ModelQueuePolicy_REJECT:
			return job.expiry()
		default:
			job.rank.late, job.expires, delayed = 1, time.Time{}, true
		}
		return job.cancellation()
	})
	if delayed {
		for _, g := range q.groups {
			slices.SortFunc(g.jobs, byRank)
		}
	}
	return next
}

func (q *queue) setHealth(int, error) {}

func (q *queue) flush(reason error) {
	q.drop(func(*Job) error { return reason })
}

// drop rejects the jobs for which there is a reason.
func (q *queue) drop(reason func(*Job) error) {
	for _, g := range q.groups {
		g.jobs = slices.DeleteFunc(g.jobs, func(job *Job) bool {
			err := reason(job)
			if err != nil {
				q.sizes[job.rank.priority]--
				q.batcher.reject(job, err)
			}
			return err != nil
		})
	}
	q.dropEmptyGroups()
}
