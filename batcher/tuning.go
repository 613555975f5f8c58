package batcher

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/nerite-server/nerite/internal/tuner"
	"github.com/nerite-server/nerite/proto/inference"
)

// LeavesSizeOpen reports whether a config, before its defaults are filled in, asks for dynamic
// batching and says nothing of how large a batch should be.
func LeavesSizeOpen(config *inference.ModelConfig) bool {
	d := config.GetDynamicBatching()
	return d != nil && d.GetMaxQueueDelayMicroseconds() == 0 && len(d.GetPreferredBatchSize()) == 0
}

func (j *Job) size() tuner.Size { return tuner.Size{Rows: j.Rows, Bytes: int(j.bytes)} }

func (g *group) size() (size tuner.Size) {
	for _, job := range g.jobs {
		size.Rows, size.Bytes = size.Rows+job.Rows, size.Bytes+int(job.bytes)
	}
	return size
}

// A crew is what the instances of a model have to do.
type crew struct {
	instances int
	// handed counts the jobs in the latest batch of every instance.
	handed  int
	waiting *usage
}

// share returns the most rows that leave work for the other instances. Callers that come back for
// more form a group at each instance and one in the queue, and the groups keep their sizes: one
// instance could run thirty at a time for ever, and the other one. No batch is cut to less than
// its overhead is worth.
func (c *crew) share(first tuner.Size, advice tuner.Advice) int {
	if c.instances == 1 {
		return math.MaxInt32
	}
	jobs := (c.handed + int(c.waiting.requests) + c.instances) / (c.instances + 1)
	return max(jobs*first.Rows, int(min(advice.Overhead*float64(first.Rows)/float64(max(1, first.Bytes)), math.MaxInt32)))
}

// A portion is the first jobs of a group.
type portion struct {
	*group
	n int
}

// tune takes the portion that the config allows to run, and appends those that make the best
// batch of it: fewer jobs, or also the groups of similar lengths.
func (q *queue) tune(portions []portion, p portion, now time.Time) []portion {
	inTime := q.pace.inTime(p.jobs[0], now)
	p.n = min(p.n, inTime)
	if q.tuner == nil || q.policy.maxRows == 0 || len(p.jobs) == 1 && len(q.groups) == 1 {
		return append(portions, p)
	}
	advice := q.tuner.Advise(p.jobs[0].size())
	if q.sizeOpen {
		advice.Rows = min(advice.Rows, q.crew.share(p.jobs[0].size(), advice))
		for i, rows := 0, 0; i < p.n; i++ {
			if rows += p.jobs[i].Rows; rows > advice.Rows {
				p.n = max(i, 1)
			}
		}
		advice.Rows = min(advice.Rows, q.policy.maxRows, inTime*p.jobs[0].Rows)
	} else {
		advice.Rows = q.policy.enough
	}
	if p.length == 0 || p.n < len(p.jobs) || slices.Contains(q.policy.preferred, int32(p.size().Rows)) {
		return append(portions, p)
	}
	for _, g := range q.similar(p.group, advice) {
		portions = append(portions, portion{g, len(g.jobs)})
	}
	return portions
}

// similar returns the groups, this one among them, that are cheapest to run padded to one length.
func (q *queue) similar(first *group, advice tuner.Advice) []*group {
	family := slices.DeleteFunc(slices.Clone(q.groups), func(g *group) bool { return g.family != first.family })
	slices.SortFunc(family, func(a, b *group) int { return cmp.Compare(a.length, b.length) })
	sizes := make([]tuner.Size, len(family))
	for i, g := range family {
		sizes[i] = g.size()
	}
	from, to := tuner.Merge(sizes, slices.Index(family, first), advice)
	return family[from:to]
}

// relate notes a new group's length and the family that it can be padded with, if it has any.
func (q *queue) relate(g *group, job *Job) {
	if q.tuner == nil || len(q.tuner.Padding) == 0 || g.key == "" {
		return
	}
	if g.length = q.tuner.Padding.Length(job.Inputs); g.length == 0 {
		return
	}
	inputs := slices.Clone(job.Inputs)
	for i, t := range inputs {
		if axis, ok := q.tuner.Padding[t.Name]; ok {
			inputs[i].Shape = slices.Delete(slices.Clone(t.Shape), axis, axis+1)
		}
	}
	g.family = string(q.shapes.key(inputs))
}
