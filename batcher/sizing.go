package batcher

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/nerite-server/nerite/internal/cost"
)

func (j *Job) size() cost.Size { return cost.Size{Rows: j.Rows, Bytes: int(j.bytes)} }

func (g *group) size() (size cost.Size) {
	for _, job := range g.jobs {
		size.Rows, size.Bytes = size.Rows+job.Rows, size.Bytes+int(job.bytes)
	}
	return size
}

// fill appends to the batch what should run, given that the config allows the first n jobs of a
// group to. The cost model may choose fewer of them, or add whole groups of other lengths.
func (q *queue) fill(batch []*Job, g *group, n int, now time.Time) []*Job {
	b, first, most := q.batcher, g.jobs[0], math.MaxInt32
	if b.options.Admission && b.options.SizeOpen {
		if deadline, ok := first.Context.Deadline(); ok {
			most = b.recent.JobsWithin(deadline.Sub(now))
		}
	}
	n = min(n, most)
	if b.costs == nil || q.policy.maxRows == 0 || len(g.jobs) == 1 && len(q.groups) == 1 {
		return q.take(batch, g, n)
	}
	advice := b.costs.Advise(first.size())
	if b.options.SizeOpen {
		advice.Rows = min(advice.Rows, b.fairShare(first.size(), advice), q.policy.maxRows, most*first.Rows)
		for i, rows := 0, 0; i < n; i++ {
			if rows += g.jobs[i].Rows; rows > advice.Rows {
				n = max(i, 1)
			}
		}
	} else {
		advice.Rows = q.policy.enough
	}
	if first.length == 0 || n < len(g.jobs) || q.ordered || slices.Contains(q.policy.preferred, int32(g.size().Rows)) {
		return q.take(batch, g, n)
	}
	for _, g := range q.paddedWith(g, advice) {
		batch = q.take(batch, g, len(g.jobs))
	}
	return batch
}

// fairShare returns the most rows that a batch can take and still leave work for the other
// instances. Clients that send again when they are answered keep arriving in the groups in which
// they ran. Without this limit, one instance could run thirty at a time for ever, and the other
// one. The share is never so small that most of the batch's time would be overhead.
func (b *Batcher) fairShare(first cost.Size, advice cost.Advice) int {
	instances := len(b.instances)
	if instances == 1 {
		return math.MaxInt32
	}
	jobs := (b.dispatched + int(b.waiting.requests) + instances) / (instances + 1) // The queue gets a share too.
	return max(jobs*first.Rows, int(min(advice.Overhead*float64(first.Rows)/float64(max(1, first.Bytes)), math.MaxInt32)))
}

// paddedWith returns the groups, this one among them, that are cheapest to run padded to one length.
func (q *queue) paddedWith(first *group, advice cost.Advice) []*group {
	similar := slices.DeleteFunc(slices.Clone(q.groups), func(g *group) bool {
		return g != first && !q.batcher.layout.Fits(first.jobs[0].Inputs, g.jobs[0].Inputs)
	})
	slices.SortFunc(similar, func(a, b *group) int { return cmp.Compare(a.jobs[0].length, b.jobs[0].length) })
	sizes := make([]cost.Size, len(similar))
	for i, g := range similar {
		sizes[i] = g.size()
	}
	from, to := cost.CheapestBatch(sizes, slices.Index(similar, first), advice)
	return similar[from:to]
}
