package batcher

import (
	"cmp"
	"slices"
	"time"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/tuner"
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
	name     string
	settings *inference.ModelDynamicBatching
	policy   policy
	shapes   shapes
	tuner    *tuner.Tuner
	sizeOpen bool
	pace     *pace // Nil unless batches are cut to meet deadlines.
	crew     *crew
	reject   func(*Job, error)

	groups   []*group
	byKey    map[string]*group
	spare    *group
	sizes    map[uint64]int // By priority.
	arrivals uint64
}

type group struct {
	key  string
	jobs []*Job // In order of rank, and never empty.
	// Groups of one family differ only in a length that can be padded. Others have neither.
	family string
	length int64
}

func newQueue(options Options, pace *pace, crew *crew, reject func(*Job, error)) *queue {
	config := options.Config
	q := &queue{
		name: config.GetName(), settings: config.GetDynamicBatching(), shapes: newShapes(config),
		tuner: options.Tuner, sizeOpen: options.SizeOpen, crew: crew,
		reject: reject, byKey: map[string]*group{}, sizes: map[uint64]int{},
	}
	if options.Admission && options.SizeOpen {
		q.pace = pace
	}
	if q.settings != nil {
		q.policy = newPolicy(config.GetMaxBatchSize(), q.settings.GetPreferredBatchSize(),
			q.settings.GetMaxQueueDelayMicroseconds())
	}
	return q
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
			"Exceeds maximum queue size: model '%s' has max_queue_size %d", q.name, limit)
	}
	timeout := Microseconds(rules.GetDefaultTimeoutMicroseconds())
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
	var key []byte
	if q.policy.maxRows > 0 {
		key = q.shapes.key(job.Inputs)
	}
	if q.settings.GetPreserveOrdering() { // No job may overtake: one group, cut at the first misfit.
		job.key, key = string(key), nil
	}
	g := q.byKey[string(key)]
	if g == nil {
		if g, q.spare = q.spare, nil; g == nil || g.key != string(key) {
			g = &group{key: string(key)}
			q.relate(g, job)
		}
		q.byKey[g.key] = g
		q.groups = append(q.groups, g)
	}
	return g
}

func (q *queue) next(_ int, now time.Time, batch []*Job) ([]*Job, time.Duration) {
	for len(batch) == 0 {
		g, n, wait := q.choose(now)
		if g == nil {
			return batch, wait
		}
		var one [1]portion
		for _, p := range q.tune(one[:0], portion{g, n}, now) {
			batch = q.take(batch, p)
		}
		q.dropEmptyGroups()
	}
	return batch, 0
}

// take moves jobs from their group to the batch, but for those that nobody waits for.
func (q *queue) take(batch []*Job, p portion) []*Job {
	for _, job := range p.jobs[:p.n] {
		q.sizes[job.rank.priority]--
		if err := job.cancellation(); err != nil {
			q.reject(job, err)
		} else {
			batch = append(batch, job)
		}
	}
	clear(p.jobs[:p.n])
	if p.n < len(p.jobs) {
		p.jobs = p.jobs[p.n:]
	} else {
		p.jobs = p.jobs[:0]
	}
	return batch
}

// choose returns the group to run and how many of its jobs, or else how long to wait.
func (q *queue) choose(now time.Time) (best *group, n int, wait time.Duration) {
	for _, g := range q.groups {
		if best != nil && byRank(g.jobs[0], best.jobs[0]) > 0 {
			continue
		}
		if count, patience := cut(g.jobs, &q.policy, now); count > 0 {
			best, n = g, count
		} else if wait == 0 || patience < wait {
			wait = patience
		}
	}
	return best, n, wait
}

func (q *queue) dropEmptyGroups() {
	q.groups = slices.DeleteFunc(q.groups, func(g *group) bool {
		if len(g.jobs) == 0 {
			delete(q.byKey, g.key)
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
				q.reject(job, err)
			}
			return err != nil
		})
	}
	q.dropEmptyGroups()
}
